"""How often two items are taken together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table

LATEST_ITEMS = 200  # only so many of a user's items occur together, which keeps the work linear in the events


def latest_items(histories: Histories) -> Ragged:
    """The items of each user that count as taken together."""
    pairs = histories.pairs()
    return pairs.lists.where(pairs.places < LATEST_ITEMS)


@dataclass(frozen=True, eq=False)
class Cooccurrence:
    """C_ji = a_j * b_i * the sum, over the groups that hold both j and i, of (the group's size)^-1/2.

    A group is a user's items, or a basket. The scales a and b keep popular items from going with everything.
    It is held as two factors, C = groups_of_items @ items_of_groups, since C itself would be nearly dense.
    """

    groups_of_items: Table
    items_of_groups: Table

    @classmethod
    def of(cls, groups: Ragged, row_scales: np.ndarray, column_scales: np.ndarray) -> Self:
        group_weights = groups.lengths[groups.owners].astype(np.float32) ** -0.5
        return cls(
            Table.weighing(groups, row_scales[groups.items]).transposed(len(row_scales)),
            Table.weighing(groups, group_weights * column_scales[groups.items]),
        )

    def strongest(self, k: int) -> Table:
        """For each item, the k others with the largest C."""
        return self.groups_of_items.strongest_of_product(self.items_of_groups, k)

    def add_rows(self, rows: Table, out: np.ndarray) -> None:
        """Add `rows @ C` to the dense `out`. An item that C has no row for adds nothing."""
        groups = self.groups_of_items.take(np.where(rows.items < self.groups_of_items.n_lists, rows.items, -1))
        weights = groups.values * rows.values[groups.owners]
        Table(groups.offsets[rows.offsets], groups.items, weights).add_product(self.items_of_groups, out)


def inverse_popularity(groups: Ragged, n_items: int, power: float) -> np.ndarray:
    """[I]: (the number of groups that hold the item)^-power."""
    return np.bincount(groups.items, minlength=n_items).clip(min=1).astype(np.float32) ** -power
