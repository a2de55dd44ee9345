"""What the second stage knows of the items, in memory that is linear in their number."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.events.clock import Clock
from recbole_mm.events.table import Table
from recbole_mm.events.top_k import largest
from recbole_mm.io.arrays import Arrays, as_array, from_array, grouped, in_group, subgroups

ONE_VISIT = 0.01  # ages that differ by less belong to one visit, and a second event within it is no repeat

# How likely an item without events is to be a new one. Without a date of listing, it may also be dead stock.
STALE, UNDATED, NEW = range(3)

_SAMPLED_ITEMS = 512  # a user's first-stage scores are standardised over about so many
_POPULAR_ITEMS = 2000  # no other item can become a candidate by its trend, if an index has missed it


def log_age(ages: np.ndarray) -> np.ndarray:
    return np.log(ages + ONE_VISIT)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(np.float32).tiny)


@dataclass(frozen=True, eq=False)
class Signals:
    """Statistics of the training events. `training.signals` says how each is computed."""

    columns: Mapping[str, np.ndarray]  # each [I + 1]; the last value stands for any item without events
    tables: Mapping[str, Table]  # item to item, each scaled to a mean entry of 1
    other_tables: Mapping[str, Table]  # the same from the other domain's items to this one's
    clock: Clock
    is_ordered: bool  # whether the order of a history means something, as it always does if there are times
    mean_weight: float  # of an event
    kinds: tuple[str, ...] = ()  # the names of `Histories.kinds`

    @property
    def n_items(self) -> int:
        return len(self.columns["popularity"]) - 1

    def to_arrays(self) -> Arrays:
        about = {"is_ordered": self.is_ordered, "mean_weight": self.mean_weight, "kinds": self.kinds}
        arrays = {"about": as_array(about), "clock": self.clock.knots} | grouped("columns", self.columns)
        for group, tables in (("tables", self.tables), ("other_tables", self.other_tables)):
            for name, table in tables.items():
                arrays |= grouped(f"{group}/{name}", {"offsets": table.offsets, **table.columns})
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Raises a ValueError if the parts do not fit each other."""
        tables, other_tables = (
            {name: Table(**parts) for name, parts in subgroups(arrays, group).items()}
            for group in ("tables", "other_tables")
        )
        about = from_array(arrays["about"])
        signals = cls(
            in_group(arrays, "columns"),
            tables,
            other_tables,
            Clock(arrays["clock"]),
            about["is_ordered"],
            about["mean_weight"],
            tuple(about["kinds"]),
        )
        if not all(table.fits(table.n_lists, signals.n_items) for table in (*tables.values(), *other_tables.values())):
            raise ValueError("its tables do not fit its items")
        return signals


@dataclass(frozen=True, eq=False)
class ItemFacts:
    """The signals, with what follows from the first stage's item vectors.

    The vectors past `signals.n_items` are those of unsold items, which training saw no event of.
    """

    signals: Signals
    vectors: np.ndarray  # [I, d]
    newness: np.ndarray  # for each unsold item: STALE, UNDATED or NEW

    @property
    def n_sold(self) -> int:
        return self.signals.n_items

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors, whitened so that the few axes which all items share do not decide their cosines."""
        centred = unit(self.vectors)
        centred -= centred[: self.n_sold].mean(axis=0)
        sold = centred[: self.n_sold]
        variances, axes = np.linalg.eigh((sold.T @ sold).astype(np.float64))
        floor = 0.01 * variances.mean() + 1e-12  # or an axis of pure noise would count as much as any other
        return unit(centred @ (axes / np.sqrt(variances + floor)).astype(np.float32))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The features [I] that depend on the item alone."""
        items = np.arange(len(self.vectors))
        columns = {name: column[items.clip(max=self.n_sold)] for name, column in self.signals.columns.items()}
        norms = np.linalg.norm(self.vectors, axis=1)
        columns["norm"] = norms / (norms[: self.n_sold].mean() or 1)
        columns["unsold"] = (items >= self.n_sold).astype(np.float32)
        return columns

    @cached_property
    def trend(self) -> np.ndarray:
        """[I]: the logarithm of recent popularity, or without times of popularity."""
        if self.signals.clock.has_times:
            return self.columns["recent_0.062"] + self.columns["recent_0.25"]
        return self.columns["popularity"]

    @cached_property
    def by_trend(self) -> np.ndarray:
        """The items that trend most, in that order."""
        return largest(self.trend[: self.n_sold], _POPULAR_ITEMS)

    @cached_property
    def sample(self) -> np.ndarray:
        return np.arange(0, self.n_sold, max(1, self.n_sold // _SAMPLED_ITEMS))

    @cached_property
    def always_scored(self) -> np.ndarray:
        """The items whose first-stage scores matter whatever an index finds."""
        return np.concatenate([self.sample, self.by_trend])
