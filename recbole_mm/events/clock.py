"""Time by a log's own clock: an event's age is 1 if a tenth of the log came after it, and 10 at the log's start.

So the same half-lives serve news and furniture, and what was chosen on a part of a log suits the whole.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.events.histories import Histories

HALF_LIFE = 0.25  # of the popularity by which a user without a history is served

_OLDEST = 10
_KNOTS = 4097


@dataclass(frozen=True, eq=False)
class Clock:
    knots: np.ndarray  # evenly spaced quantiles of the events' times, or empty if they have none

    @classmethod
    def of(cls, histories: Histories) -> Self:
        """A stray date, further past the log than the log is long, does not count as its end."""
        if histories.times is None:
            return cls(np.empty(0))
        times = np.sort(histories.times)
        early, late = np.quantile(times, [0.01, 0.99])
        if late > early:
            times = times[times <= late + (late - early)]
        return cls(np.quantile(times, np.linspace(0, 1, _KNOTS)))

    @property
    def has_times(self) -> bool:
        return len(self.knots) > 0

    @property
    def end(self) -> float:
        return float(self.knots[-1])

    @cached_property
    def tenth(self) -> float:
        """The time that one unit of age takes after the log's end: as long as the log's last tenth took."""
        last_tenth = self.end - self.knots[len(self.knots) * 9 // 10]
        if last_tenth > 0:
            return float(last_tenth)
        whole = self.end - self.knots[0]
        if whole > 0:
            return float(whole / 10)
        return 1.0

    @cached_property
    def _ages_of_knots(self) -> np.ndarray:
        return np.linspace(_OLDEST, 0, len(self.knots))

    def age_of(self, times: np.ndarray) -> np.ndarray:
        """The ages at the log's end. They are negative for later times."""
        return np.interp(times, self.knots, self._ages_of_knots) - np.maximum(times - self.end, 0) / self.tenth

    def ages(self, histories: Histories) -> np.ndarray:
        """Each event's age now: at the log's end, or at its user's latest event if that is later. Without times, 0."""
        if histories.times is None or not self.has_times:
            return np.zeros(len(histories.items))
        ages = self.age_of(histories.times)
        age_of_latest = ages[histories.offsets[histories.owners + 1] - 1]
        return ages - np.minimum(age_of_latest, 0)


def decayed(histories: Histories, half_life: float | None) -> np.ndarray:
    """Each event's weight, halved for each `half_life` of its age."""
    return histories.weights * np.exp2(-Clock.of(histories).ages(histories) / (half_life or np.inf))


def recent_counts(items: np.ndarray, ages: np.ndarray, half_life: float, n_items: int) -> np.ndarray:
    """[I]: the number of each item's entries, each halved for each `half_life` of its age."""
    return np.bincount(items, np.exp2(-ages / half_life), n_items)


def popularity(histories: Histories, n_items: int, half_life: float | None = HALF_LIFE) -> np.ndarray:
    """[I], at most 1: how many users have taken each item, each counted by the age of their latest event with it."""
    pairs, ages = histories.pairs(), Clock.of(histories).ages(histories)
    counts = recent_counts(pairs.lists.items, ages[pairs.last_events], half_life or np.inf, n_items)
    return (counts / counts.max()).astype(np.float32)
