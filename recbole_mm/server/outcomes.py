"""Joining the answers of a trace with later events, to count how often listed items were taken.

One user's answers are not independent, so every interval is computed from sums by user.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

ALL_BASES = "all"

_Z = 1.96  # for intervals of 95%


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Group:
    """The answers of one run that have one basis, or `ALL_BASES`."""

    run: str
    basis: str
    users: int
    answers: int
    hit_rate: Estimate  # the share of the answers of which the user then took an item
    item_rate: Estimate  # the share of the listed items that the user then took


class Takings:
    """When each user took each item. `events` has the columns `user`, `item` and `time`."""

    def __init__(self, events: pd.DataFrame) -> None:
        events = events.sort_values("time")
        self._items, self._times = events["item"].to_numpy(object), events["time"].to_numpy()
        self._rows_of = events.groupby("user", observed=True).indices
        self._by_user: dict[str, dict[str, list[float]]] = {}

    def _times_by_item(self, user: str) -> dict[str, list[float]]:
        """Made when a user is first met, since most users of a long export are not in the trace."""
        if user not in self._by_user:
            times = self._by_user[user] = defaultdict(list)
            for row in self._rows_of.get(user, ()):
                times[self._items[row]].append(self._times[row])
        return self._by_user[user]

    def count(self, user: str, items: list[str], start: float, end: float) -> int:
        """How many of `items` the user took from `start` to `end`."""
        own, n_taken = self._times_by_item(user), 0
        for item in items:
            if times := own.get(item):
                first = bisect_left(times, start)
                if first < len(times) and times[first] <= end:
                    n_taken += 1
        return n_taken


def groups_of(answers: pd.DataFrame) -> list[Group]:
    """`answers` has the columns `run`, `basis`, `user`, and the numbers of items `listed` and `taken`."""
    groups = []
    for run, of_run in answers.groupby("run", sort=False):
        groups.append(_group(run, ALL_BASES, of_run))
        groups += [_group(run, basis, part) for basis, part in of_run.groupby("basis")]
    return groups


def difference_of(first: pd.DataFrame, second: pd.DataFrame) -> Estimate:
    """The hit rate of the `second` answers minus that of the `first`, by Newcombe's method.

    A user may be among both, so the correlation of the two rates is measured.
    """
    sums = [_sums_by_user(answers) for answers in (first, second)]
    before, after = (_share(part["hits"], part["answers"]) for part in sums)
    first_pulls, second_pulls = (_pulls(part["hits"], part["answers"]) for part in sums)
    spread = math.sqrt((first_pulls**2).sum() * (second_pulls**2).sum())
    correlation = (first_pulls * second_pulls).sum() / spread if spread else 0.0

    def combined(one: float, other: float) -> float:
        return math.sqrt(max(0.0, one**2 + other**2 - 2 * correlation * one * other))

    value = after.value - before.value
    below = combined(after.value - after.low, before.high - before.value)
    above = combined(after.high - after.value, before.value - before.low)
    return Estimate(value, value - below, value + above)


def _sums_by_user(answers: pd.DataFrame) -> pd.DataFrame:
    counts = answers.assign(answers=1, hits=answers["taken"] > 0)
    return counts.groupby("user")[["answers", "hits", "listed", "taken"]].sum()


def _group(run: str, basis: str, answers: pd.DataFrame) -> Group:
    sums = _sums_by_user(answers)
    hit_rate, item_rate = _share(sums["hits"], sums["answers"]), _share(sums["taken"], sums["listed"])
    return Group(run, basis, len(sums), len(answers), hit_rate, item_rate)


def _pulls(successes: pd.Series, trials: pd.Series) -> pd.Series:
    """How far each user pulls the share of successes. The squares add up to the share's variance."""
    share = successes.sum() / trials.sum()
    return (successes - share * trials) / trials.sum()


def _share(successes: pd.Series, trials: pd.Series) -> Estimate:
    """Wilson's interval, for the number of independent trials that would give the variance seen among the users."""
    if trials.sum() == 0:
        return Estimate(0.0, 0.0, 1.0)
    share = float(successes.sum() / trials.sum())
    variance = float((_pulls(successes, trials) ** 2).sum())
    n = float(len(trials))  # if the users do not differ, as when nothing was taken, each counts once
    if variance > 0:
        n = min(share * (1 - share) / variance, float(trials.sum()))
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half_width = _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Estimate(share, max(0.0, centre - half_width), min(1.0, centre + half_width))
