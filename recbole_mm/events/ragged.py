"""Lists of items that differ in length."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.events.compiled import compiled


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each list starts if they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def pair_keys(owners: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One number for each (owner, item) pair, so that pairs can be compared and sorted."""
    return owners.astype(np.int64) * 2**32 + items


@dataclass(frozen=True, eq=False)
class Ragged:
    """List r is `items[offsets[r]:offsets[r + 1]]`. A subclass adds further arrays with one value for each entry."""

    offsets: np.ndarray  # [lists + 1]
    items: np.ndarray  # [entries]

    def __post_init__(self) -> None:
        # Compiled functions are compiled again for each new combination of types.
        object.__setattr__(self, "offsets", np.asarray(self.offsets, np.int64))
        object.__setattr__(self, "items", np.asarray(self.items, np.int32))

    @classmethod
    def grouped(cls, owners: np.ndarray, items: np.ndarray, n_lists: int, **further: np.ndarray | None) -> Self:
        """Put each entry into the list of its owner. The entries of one list keep their order."""
        order = owners.argsort(stable=True)
        columns = {name: None if column is None else column[order] for name, column in further.items()}
        return cls(offsets_of(np.bincount(owners, minlength=n_lists)), items[order], **columns)

    @staticmethod
    def empty(n_lists: int) -> "Ragged":
        return Ragged(np.zeros(n_lists + 1, np.int64), np.zeros(0, np.int32))

    @property
    def n_lists(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> np.ndarray:
        """[entries]: the list that each entry is in."""
        return np.arange(self.n_lists).repeat(self.lengths)

    @property
    def keys(self) -> np.ndarray:
        return pair_keys(self.owners, self.items)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The arrays that have one value for each entry, by name."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: array for name, array in arrays.items() if array is not None}

    def __getitem__(self, row: int | np.integer) -> np.ndarray:
        return self.items[self.offsets[row] : self.offsets[row + 1]]

    def fits(self, n_lists: int, n_items: int) -> bool:
        """Whether it is well formed. Compiled functions check no index, so all that is read from a file must pass."""
        return bool(
            self.offsets.shape == (n_lists + 1,)
            and self.offsets[0] == 0
            and (self.lengths >= 0).all()
            and all(column.shape == (self.offsets[-1],) for column in self.columns.values())
            and 0 <= self.items.min(initial=0) <= self.items.max(initial=0) < n_items
        )

    def renumbered(self, items: np.ndarray) -> Self:
        """The same entries, with other numbers for their items."""
        return replace(self, items=items)

    def rearranged(self, offsets: np.ndarray, entries: np.ndarray) -> Self:
        """New lists, made of the given `entries` of these."""
        return replace(self, offsets=offsets, **{name: column[entries] for name, column in self.columns.items()})

    def spans(self, starts: np.ndarray, stops: np.ndarray) -> Self:
        """New lists, of which list r has the entries from `starts[r]` up to `stops[r]`."""
        lengths = stops - starts
        offsets = offsets_of(lengths)
        return self.rearranged(offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths))

    def take(self, rows: np.ndarray) -> Self:
        """The lists `rows`. A negative number stands for an empty list."""
        known = rows.clip(min=0)
        return self.spans(self.offsets[known], self.offsets[known + (rows >= 0)])

    def latest(self, count: int) -> Self:
        """The last `count` entries of each list."""
        if self.lengths.max(initial=0) <= count:
            return self
        return self.spans(np.maximum(self.offsets[:-1], self.offsets[1:] - count), self.offsets[1:])

    def where(self, kept: np.ndarray) -> Self:
        """The entries that `kept` marks."""
        return self.rearranged(offsets_of(kept)[self.offsets], np.flatnonzero(kept))

    def followed_by(self, other: Self) -> Self:
        """Each list, and then the same list of `other`."""
        if not len(other.items):
            return self
        columns = {name: np.concatenate([column, other.columns[name]]) for name, column in self.columns.items()}
        order = np.concatenate([self.owners, other.owners]).argsort(stable=True)
        return replace(self, offsets=self.offsets + other.offsets, **{n: c[order] for n, c in columns.items()})

    def distinct(self) -> "Ragged":
        """Each list's items once, in ascending order."""
        owners, items = np.divmod(np.unique(self.keys), 2**32)
        return Ragged.grouped(owners, items, self.n_lists)

    def without(self, other: "Ragged") -> Self:
        """The entries whose item is not in the same list of `other`."""
        return self.where(~np.isin(self.keys, other.keys)) if len(other.items) else self

    def positions_of(self, items: np.ndarray) -> np.ndarray:
        """For `items` [lists, n]: the position of each among the entries of its row's list, or -1 if it has none."""
        return _positions_of(self.offsets, self.items, np.ascontiguousarray(items, np.int32))


@compiled
def _positions_of(offsets: np.ndarray, entries: np.ndarray, items: np.ndarray) -> np.ndarray:
    result = np.full(items.shape, -1, np.int64)
    position_of_item = np.full(entries.max() + 1 if len(entries) else 0, -1, np.int64)
    for row in range(len(items)):
        for entry in range(offsets[row], offsets[row + 1]):
            position_of_item[entries[entry]] = entry
        for place, item in enumerate(items[row]):
            # Any position before the row's first is left over from an earlier row.
            if 0 <= item < len(position_of_item) and position_of_item[item] >= offsets[row]:
                result[row, place] = position_of_item[item]
    return result
