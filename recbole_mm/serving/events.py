"""What users did, and when."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Events:
    """User r has the events `offsets[r]:offsets[r + 1]`, oldest first. An item may repeat."""

    offsets: np.ndarray  # [users + 1]
    items: np.ndarray
    times: np.ndarray | None  # float64, in any unit
    weights: np.ndarray  # positive

    @classmethod
    def of(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        n_users: int,
        times: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Build from events in any order."""
        order = np.lexsort((users,) if times is None else (times, users))
        offsets = np.searchsorted(users[order], np.arange(n_users + 1))
        weights = np.ones(len(order), np.float32) if weights is None else weights[order]
        return cls(offsets, items[order], None if times is None else times[order], weights)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"offsets": self.offsets, "items": self.items.astype(np.int32), "weights": self.weights}
        return arrays | ({} if self.times is None else {"times": self.times})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["offsets"], arrays["items"], arrays.get("times"), arrays["weights"])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def users(self) -> np.ndarray:
        return np.arange(len(self)).repeat(np.diff(self.offsets))

    def joined(self, other: Self, first: int) -> Self:
        """With the events of `other`, whose users are numbered from `first` here. Both have times."""
        assert self.times is not None and other.times is not None
        pairs = (self.users, other.users + first), (self.items, other.items), (self.times, other.times)
        users, items, times = map(np.concatenate, pairs)
        return self.of(users, items, len(self), times, np.concatenate([self.weights, other.weights]))

    def take(self, users: np.ndarray) -> Self:
        starts = self.offsets[users]
        lengths = self.offsets[users + 1] - starts
        offsets = np.concatenate([[0], lengths.cumsum()])
        kept = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        return type(self)(
            offsets, self.items[kept], None if self.times is None else self.times[kept], self.weights[kept]
        )


@dataclass(frozen=True, eq=False)
class Pairs:
    """The distinct (user, item) pairs of some events: by user, and then latest first."""

    users: np.ndarray
    items: np.ndarray
    places: np.ndarray  # 0 for a user's latest pair
    first: np.ndarray  # the age of the pair's first event
    last: np.ndarray
    of_event: np.ndarray  # [events], the number of each event's pair

    @classmethod
    def of(cls, events: Events, ages: np.ndarray) -> Self:
        keys = events.users << 32 | events.items
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        last = ages[firsts]
        np.minimum.at(last, numbers, ages)
        order = np.lexsort((last, events.users[firsts]))
        firsts = firsts[order]
        users = events.users[firsts]
        places = np.arange(len(users)) - np.searchsorted(users, users)
        return cls(users, events.items[firsts], places, ages[firsts], last[order], order.argsort()[numbers])
