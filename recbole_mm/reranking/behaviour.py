"""The histories of a batch of users, summed up for each item that they took."""

from functools import cached_property

import numpy as np

from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.reranking.signals import Signals

_LATELY_HALF_LIFE = 4  # in the clock's ages


class Behaviour:
    """Arrays here have one value for each pair of a user and one of their items. A user's latest pair comes first."""

    def __init__(self, signals: Signals, histories: Histories, other_items: Ragged) -> None:
        self.signals, self.histories, self.other_items = signals, histories, other_items
        self.pairs = histories.pairs()
        self.own = self.pairs.lists
        self.users, self.items, self.places = self.own.owners, self.own.items, self.pairs.places

        ages, weights = signals.clock.ages(histories), histories.weights / signals.mean_weight
        self.first_ages, self.last_ages = ages[self.pairs.first_events], ages[self.pairs.last_events]
        self.amounts = self.pairs.sums(weights)
        self.amounts_lately = self.pairs.sums(weights * np.exp2(-ages / _LATELY_HALF_LIFE))

    def per_user(self, values: np.ndarray | None = None) -> np.ndarray:
        """[users]: the sum of `values` over each user's pairs, or else their number."""
        return np.bincount(self.users, values, self.own.n_lists)

    def _at_unit_length(self, weights: np.ndarray) -> Table:
        return Table.weighing(self.own, weights / np.sqrt(self.per_user(weights**2))[self.users])

    @cached_property
    def whole(self) -> Table:
        """Each user's items, weighted by how much they took of each."""
        return self._at_unit_length(np.log1p(self.amounts))

    @cached_property
    def lately(self) -> Table:
        """The same, divided by 1 + the item's place. The items of one basket share the mean of their places."""
        places = self.places.astype(float)
        if self.signals.clock.has_times:
            starts_basket = (self.places == 0) | (np.diff(self.last_ages, prepend=0) > 0)
            baskets = starts_basket.cumsum() - 1
            places = (np.bincount(baskets, places) / np.bincount(baskets))[baskets]
        return self._at_unit_length(self.whole.values / (1 + places))

    @cached_property
    def last(self) -> Table:
        """Each user's last item alone."""
        return Table.weighing(self.own, np.ones(len(self.items))).where(self.places == 0)

    @cached_property
    def rest(self) -> Table:
        """Each user's items before the last, weighted by 1 / their place."""
        return Table.weighing(self.own, 1 / self.places.clip(min=1)).where(self.places > 0)
