"""Time by a log's own clock: an event's age is 1 if a tenth of the log came after it, and 10 at the log's start.

So the same half-lives serve news and furniture, and what was chosen on a part of a log suits the whole.
"""

import numpy as np

from recbole_mm.serving.events import Events, Pairs

HALF_LIFE = 0.25  # of the popularity by which a user without a history is served

_KNOTS = 4097


def clock_of(events: Events) -> np.ndarray:
    """Quantiles of the events' times, or nothing if they have none."""
    return np.empty(0) if events.times is None else np.quantile(np.sort(events.times), np.linspace(0, 1, _KNOTS))


def ages_on(clock: np.ndarray, events: Events) -> np.ndarray:
    """An event without a time is new. For a user with events after the clock's end, now is their latest one."""
    if events.times is None or not len(clock):
        return np.zeros(len(events.items))
    tenth = clock[-1] - clock[len(clock) * 9 // 10] or (clock[-1] - clock[0]) / 10 or 1
    ages = np.interp(events.times, clock, np.linspace(10, 0, len(clock)))
    ages -= np.maximum(events.times - clock[-1], 0) / tenth
    return ages - np.minimum(ages[events.offsets[events.users + 1] - 1], 0)


def decayed(events: Events, half_life: float | None) -> np.ndarray:
    """Each event's weight, halved for each `half_life` of its age."""
    return events.weights * np.exp2(-ages_on(clock_of(events), events) / (half_life or np.inf))


def recent_popularity(items: np.ndarray, ages: np.ndarray, half_life: float, n_items: int) -> np.ndarray:
    """[I]: the sum of 2^(-age / half_life) over each item's entries."""
    return np.bincount(items, np.exp2(-ages / half_life), n_items)


def popularity(events: Events, n_items: int, half_life: float | None = HALF_LIFE) -> np.ndarray:
    """[I], at most 1: how many users have taken each item, each counted by the age of their latest event with it."""
    pairs = Pairs.of(events, ages_on(clock_of(events), events))
    amounts = recent_popularity(pairs.items, pairs.last, half_life or np.inf, n_items)
    return (amounts / amounts.max()).astype(np.float32)
