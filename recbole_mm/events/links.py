"""The sparse part of a score, which some models add to their dot product."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table


def shares_by_place(histories: Histories, power: float) -> Table:
    """Each distinct item has the share (1 + the number of other items that were taken since)^-power."""
    pairs = histories.pairs()
    return Table.weighing(pairs.lists, (1.0 + pairs.places) ** -power)


@dataclass(frozen=True, eq=False)
class Links:
    """score(u, i) = the sum over u's items j of share(u, j) * table(j, i).

    Each of a user's n items has the share n^-power, unless the model has shares of its own. With a `place_power`,
    the shares follow the order of the history. For a model of joined domains, the rows of the table are this domain's
    items and then the other's.
    """

    shares: Table  # [users, rows]
    table: Table  # [rows, I]
    power: float
    place_power: float | None = None

    def fits(self, n_users: int, n_items: int) -> bool:
        n_rows = self.table.n_lists
        is_finite = np.isfinite(self.table.values).all() and np.isfinite(self.shares.values).all()
        return bool(self.shares.fits(n_users, n_rows) and self.table.fits(n_rows, n_items) and is_finite)

    def of_users(self, users: np.ndarray) -> Self:
        """The links of some users, who are then numbered in that order. A negative number is one without a history."""
        return replace(self, shares=self.shares.take(users))

    def with_items(self, fresh: Ragged) -> Self:
        """With further items for each user, which take their shares from the earlier ones."""
        before = self.shares.lengths
        after = (before + fresh.lengths).clip(min=1)
        earlier = self.shares.scaled(((before / after) ** self.power)[self.shares.owners])
        added = Table.weighing(fresh, ((1 / after) ** self.power)[fresh.owners])
        return replace(self, shares=earlier.followed_by(added))

    def with_histories(self, histories: Histories) -> Self:
        """With the shares that the order of these histories gives."""
        assert self.place_power is not None
        return replace(self, shares=shares_by_place(histories, self.place_power))

    def add_to(self, scores: np.ndarray) -> None:
        """Add to `scores` [users, I]."""
        self.shares.add_product(self.table, scores)

    def pair_scores(self, users: np.ndarray, items: np.ndarray, n_items: int) -> np.ndarray:
        return self.shares.take(users).product_at(self.table, items.astype(np.int32)[:, None], n_items)[:, 0]
