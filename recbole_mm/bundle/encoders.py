"""The ways in which a history becomes a vector, whose dot products with the items' vectors are its scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_mm.bundle.history_map import mapped_rows
from recbole_mm.bundle.people import People
from recbole_mm.events.compiled import compiled
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.reranking.signals import unit


@dataclass(frozen=True, eq=False)
class SumEncoder:
    """The vector of n distinct items is the sum of their `rows` over n^power. Their order does not count.

    Fresh items join the stored vector of a known user as if that were such a sum.
    """

    items: np.ndarray  # [I, d]
    trained: Ragged  # each user's distinct training items
    history_map: np.ndarray  # see `history_map`
    exact_rows: np.ndarray | None = None  # of the trained items, if the model itself is such a sum, over sqrt(n)
    other_rows: np.ndarray | None = None  # of the other domain's items

    @property
    def power(self) -> float:
        return 1.0 if self.exact_rows is None else 0.5

    @cached_property
    def rows(self) -> np.ndarray:
        if self.exact_rows is not None and len(self.exact_rows) == len(self.items):
            return self.exact_rows
        rows = np.ascontiguousarray(mapped_rows(self.items, self.trained, self.history_map), np.float32)
        if self.exact_rows is not None:
            rows[: len(self.exact_rows)] = self.exact_rows
        return rows

    def __call__(self, people: People, stored: np.ndarray) -> np.ndarray:
        fresh, fresh_other = people.fresh_items, people.fresh_other_items
        added = Table.weighing(fresh, np.ones(len(fresh.items))).times(self.rows)
        if self.other_rows is not None:
            added += Table.weighing(fresh_other, np.ones(len(fresh_other.items))).times(self.other_rows)
        users = np.where(people.numbers < self.trained.n_lists, people.numbers, -1)
        before = self.trained.lengths[users] * (users >= 0) + people.other_items.lengths - fresh_other.lengths
        before = np.maximum(before, people.numbers >= 0)  # a stored vector without any item counts as one
        after = np.maximum(before + fresh.lengths + fresh_other.lengths, 1)
        return ((before[:, None] ** self.power * stored + added) / after[:, None] ** self.power).astype(np.float32)


@dataclass(frozen=True, eq=False)
class SequenceEncoder:
    """z = unit(the sum over the latest events of places_p * items_i), with p = 0 for the last event.

    The vector is scale * unit(z + max(z @ inner + inner_bias, 0) @ outer).
    """

    items: np.ndarray  # [I, d]
    places: np.ndarray  # [the number of events that count, d]
    inner: np.ndarray  # [d, hidden]
    inner_bias: np.ndarray
    outer: np.ndarray  # [hidden, d]
    scale: np.ndarray  # one number

    def of_histories(self, histories: Ragged) -> np.ndarray:
        summed = unit(_sum_by_place(histories.offsets, histories.items, self.items, self.places))
        return self.scale * unit(summed + np.maximum(summed @ self.inner + self.inner_bias, 0) @ self.outer)

    def __call__(self, people: People, stored: np.ndarray) -> np.ndarray:
        return self.of_histories(people.histories)


@compiled
def _sum_by_place(offsets: np.ndarray, events: np.ndarray, items: np.ndarray, places: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(offsets) - 1, items.shape[1]), np.float32)
    for user in range(len(sums)):
        for place in range(min(offsets[user + 1] - offsets[user], len(places))):
            total, item, weights = sums[user], items[events[offsets[user + 1] - 1 - place]], places[place]
            for axis in range(len(total)):
                total[axis] += weights[axis] * item[axis]
    return sums


@dataclass(frozen=True, eq=False)
class ModelEncoder:
    """The model's own network, which needs torch. So it is there while the model is evaluated, and is not stored."""

    items: np.ndarray  # [I, d]
    network: Callable[[Histories, np.ndarray], np.ndarray] | None = None  # of histories, and their users' numbers

    def __call__(self, people: People, stored: np.ndarray) -> np.ndarray:
        assert self.network is not None
        return self.network(people.histories, people.numbers)


Encoder = SumEncoder | SequenceEncoder | ModelEncoder
