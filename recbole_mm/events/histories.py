"""What users did, in order."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recbole_mm.events.compiled import compiled
from recbole_mm.events.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Histories(Ragged):
    """List r has the events of user r, oldest first. An item may repeat."""

    times: np.ndarray | None  # float64, in the log's own unit
    weights: np.ndarray  # float32, positive
    kinds: np.ndarray  # int16, positions in the log's list of kinds; 0 if it has none

    @classmethod
    def of(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        n_users: int,
        times: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        kinds: np.ndarray | None = None,
    ) -> Self:
        """From events in any order. Those of one user at one time, or without times, keep the order that they have."""
        by_time = np.arange(len(users)) if times is None else times.argsort(stable=True)
        return cls.grouped(
            users[by_time],
            items[by_time],
            n_users,
            times=None if times is None else times[by_time].astype(np.float64),
            weights=np.ones(len(users), np.float32) if weights is None else weights[by_time].astype(np.float32),
            kinds=np.zeros(len(users), np.int16) if kinds is None else kinds[by_time].astype(np.int16),
        )

    def merged(self, fresh: Self) -> Self:
        """With further events, each put at its time, or at the end if there are no times."""
        both = self.followed_by(fresh)
        if both.times is None or both is self:
            return both
        return both.rearranged(both.offsets, np.lexsort((both.times, both.owners)))

    def moment_starts(self) -> np.ndarray:
        """For each event, the position of its user's first event at the same time, as in one basket or on one day."""
        positions = np.arange(len(self.items))
        if self.times is None:
            return positions
        is_first = (positions == self.offsets[self.owners]) | (np.diff(self.times, prepend=np.nan) != 0)
        return np.maximum.accumulate(np.where(is_first, positions, 0))

    def pairs(self) -> "Pairs":
        offsets, last_events, first_events, of_event = _pairs(self.offsets, self.items)
        return Pairs(Ragged(offsets, self.items[last_events]), first_events, last_events, of_event)


class Pairs(NamedTuple):
    """The distinct (user, item) pairs of some histories."""

    lists: Ragged  # each user's items, the latest first
    first_events: np.ndarray  # for each pair, the position of its first event in the histories
    last_events: np.ndarray
    of_event: np.ndarray  # for each event, the position of its pair

    @property
    def places(self) -> np.ndarray:
        """For each pair, the number of other items that its user has taken since."""
        return np.arange(len(self.lists.items)) - self.lists.offsets[self.lists.owners]

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """For each pair, the sum of `values` over its events, or else their number."""
        return np.bincount(self.of_event, values, len(self.lists.items))


@compiled
def _pairs(offsets: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    pair_offsets = np.zeros(len(offsets), np.int64)
    last_events, first_events = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    of_event = np.empty(len(items), np.int64)
    pair_of_item = np.full(items.max() + 1 if len(items) else 0, -1, np.int64)
    n_pairs = 0
    for user in range(len(offsets) - 1):
        for event in range(offsets[user + 1] - 1, offsets[user] - 1, -1):
            item = items[event]
            is_new_pair = pair_of_item[item] < pair_offsets[user]  # any lower number is an earlier user's pair
            if is_new_pair:
                pair_of_item[item] = n_pairs
                last_events[n_pairs] = event
                n_pairs += 1
            of_event[event] = pair_of_item[item]
            first_events[pair_of_item[item]] = event
        pair_offsets[user + 1] = n_pairs
    return pair_offsets, last_events[:n_pairs], first_events[:n_pairs], of_event
