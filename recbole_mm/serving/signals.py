"""What the second stage knows of the items, in memory that is linear in their number."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from recbole_mm.serving import item_tables
from recbole_mm.serving.clock import ages_on, clock_of, recent_popularity
from recbole_mm.serving.events import Events, Pairs

TABLES = ("ease", "together", "alike", "two_hops", "following")
CROSSING = ("together", "alike", "two_hops")
MOMENT = 0.01  # ages that differ by less belong to one visit

_CSR = ("data", "indices", "indptr")
_HALF_LIVES = (1 / 64, 1 / 16, 1 / 4, 1, 4)
_LONGEST_HISTORY = 200  # only a user's latest items occur together, so the work stays linear in the events


def log_age(ages: np.ndarray) -> np.ndarray:
    return np.log(ages + MOMENT)


def _relative(amounts: np.ndarray) -> np.ndarray:
    return np.log(amounts / (amounts.mean() or 1) + 0.1)


def _item_columns(pairs: Pairs, n_items: int, timed: bool) -> dict[str, np.ndarray]:
    counts = np.bincount(pairs.items, minlength=n_items)
    columns = {"popularity": _relative(counts)}
    if timed:
        for half_life in _HALF_LIVES:
            columns[f"recent_{half_life:.2g}"] = _relative(
                recent_popularity(pairs.items, pairs.last, half_life, n_items)
            )
        oldest, again = np.zeros(n_items), pairs.first - pairs.last > MOMENT
        np.maximum.at(oldest, pairs.items, pairs.first)
        columns |= {
            "discovered": _relative(recent_popularity(pairs.items, pairs.first, 1 / 4, n_items)),
            "age": log_age(oldest),
            "mean_age": log_age(np.bincount(pairs.items, pairs.first, n_items) / np.maximum(counts, 1)),
            "repeated": (np.bincount(pairs.items, again, n_items) + 5 * again.mean()) / (counts + 5),
        }
    return columns


@dataclass(frozen=True, eq=False)
class Signals:
    names: tuple[str, ...]  # of the rows of `items`
    items: np.ndarray  # [names, I + 1]; the last column, of medians, stands for any item that is added later
    tables: csr_array  # [TABLES x I, I], each scaled to a mean entry of 1
    clock: np.ndarray  # quantiles of the events' times, or empty
    mean_weight: float
    crossing: csr_array | None = None  # [CROSSING x the other domain's items, I]

    @classmethod
    def build(
        cls, events: Events, n_items: int, neighbours: Mapping[str, np.ndarray], shares: Mapping[str, float]
    ) -> Self:
        """`neighbours` has each modality's lists [I, k], nearest first and padded with -1. `shares` weighs them."""
        timed = events.times is not None
        clock = clock_of(events)
        ages = ages_on(clock, events)
        pairs = Pairs.of(events, ages)
        columns = _item_columns(pairs, n_items, timed)

        def taken(kept: np.ndarray) -> csr_array:
            entries = pairs.users[kept].astype(np.int32), pairs.items[kept].astype(np.int32)
            return csr_array((np.ones(kept.sum(), np.float32), entries), (len(events), n_items))

        together = item_tables.together(taken(pairs.places < _LONGEST_HISTORY))
        alike = item_tables.alike(((lists, shares[name]) for name, lists in neighbours.items()), n_items)
        hop = _hop(together, alike)
        tables = (
            item_tables.ease(taken(pairs.places >= 0), columns["recent_1" if timed else "popularity"]),
            together,
            alike,
            item_tables.product(hop, hop),
            item_tables.following(events, np.exp2(-ages / 4), n_items)
            if timed
            else csr_array(alike.shape, dtype=np.float32),
        )
        items = np.array([np.append(column, np.median(column)) for column in columns.values()], np.float32)
        return cls(tuple(columns), items, _stacked(tables), clock, float(events.weights.mean()))

    def with_crossing(
        self, taken: csr_array, neighbours: Mapping[str, np.ndarray], shares: Mapping[str, float]
    ) -> Self:
        """Add what the other domain's items speak for here. All arguments number those items after this domain's."""
        size = taken.shape[1]
        own = diags_array(np.arange(size) < self.n_items, format="csr", dtype=np.float32)
        together = item_tables.together(taken[np.diff(taken.indptr) <= 2 * _LONGEST_HISTORY])
        alike = item_tables.alike(((lists, shares[name]) for name, lists in neighbours.items()), size)
        hop = _hop(together, alike)
        tables = together, alike, item_tables.product(hop, hop @ own)
        return replace(self, crossing=_stacked(table[self.n_items :, : self.n_items] for table in tables))

    @property
    def n_items(self) -> int:
        return self.tables.shape[1]

    @property
    def timed(self) -> bool:
        return len(self.clock) > 0

    def to_arrays(self) -> dict[str, np.ndarray]:
        plain = {name: np.asarray(getattr(self, name)) for name in ("names", "items", "clock", "mean_weight")}
        tables = {"": self.tables} | ({} if self.crossing is None else {"crossing_": self.crossing})
        return plain | {at + name: getattr(table, name) for at, table in tables.items() for name in _CSR}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Raises a ValueError if the tables do not fit the items."""
        items = arrays["items"]
        n_items = items.shape[1] - 1

        def table(at: str, n_rows: int) -> csr_array:
            found = csr_array(tuple(arrays[at + name] for name in _CSR), (n_rows, n_items))
            found.check_format()
            return found

        crossing = table("crossing_", len(arrays["crossing_indptr"]) - 1) if "crossing_data" in arrays else None
        names, tables = tuple(arrays["names"].tolist()), table("", len(TABLES) * n_items)
        return cls(names, items, tables, arrays["clock"], float(arrays["mean_weight"]), crossing)


def _hop(together: csr_array, alike: csr_array) -> csr_array:
    return _unit(item_tables.strongest(together, 20)) + _unit(item_tables.strongest(alike, 20))


def _stacked(tables: Iterable[csr_array]) -> csr_array:
    stacked = vstack([_unit(table) for table in tables], format="csr", dtype=np.float32)
    stacked.indices, stacked.indptr = (np.asarray(part, np.int32) for part in (stacked.indices, stacked.indptr))
    return stacked


def _unit(table: csr_array) -> csr_array:
    """Scale it in place."""
    table.eliminate_zeros()
    table.data /= np.abs(table.data).mean() if table.nnz else 1
    return table
