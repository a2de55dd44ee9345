"""Cells that stand once for a group of rows, such as an order's status or a product's title."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from recbole_mm.io.kinds import words

_GROUP_NAME = re.compile(
    r"order|invoice|receipt|transaction|basket|handle|parent|group|slug|^name$|^(?:product |style )?id$"
)
_NEARLY_ALL = 0.9
# A pattern in fewer groups of several rows could be chance, unless the column is named like a group's id.
_MIN_GROUPS = 10
_MIN_NAMED_GROUPS = 2
_MIN_CONTINUED_ROWS = 3


def is_filled(cells: pd.Series) -> np.ndarray:
    return (cells != "").to_numpy(bool)


def is_group_name(name: str) -> bool:
    return bool(_GROUP_NAME.search(words(name)))


class Groups:
    """The rows that share a value in one column."""

    def __init__(self, keys: pd.Series) -> None:
        self.name = str(keys.name)
        self._codes = pd.factorize(keys)[0]
        self._has_key = is_filled(keys)
        self._have_several = np.bincount(self._codes, self._has_key) > 1

    def _filled_cells(self, filled: np.ndarray) -> np.ndarray:
        """How many cells are filled in each group of several rows."""
        return np.bincount(self._codes, filled)[self._have_several]

    def fill_once_at_most(self, filled: np.ndarray) -> bool:
        """Whether the groups that have a cell of a column have just one."""
        counts = self._filled_cells(filled)
        return bool(counts.any() and np.mean(counts[counts > 0] == 1) >= _NEARLY_ALL)

    def each_fill_once(self, filled: np.ndarray) -> bool:
        """Whether all groups have just one cell of a column, which shows that the table is written by groups."""
        counts = self._filled_cells(filled)
        enough = _MIN_NAMED_GROUPS if is_group_name(self.name) else _MIN_GROUPS
        return bool(len(counts) >= enough and np.mean(counts == 1) >= _NEARLY_ALL)

    def fill_first_rows_only(self, filled: np.ndarray) -> bool:
        return not (filled & pd.Series(self._codes).duplicated().to_numpy() & self._has_key).any()

    def spread(self, cells: pd.Series) -> pd.Series:
        """Give each empty cell the first one that its group has."""
        filled = is_filled(cells)
        donors = np.flatnonzero(filled & self._has_key)[::-1]
        donor_of = np.full(len(self._have_several), -1)
        donor_of[self._codes[donors]] = donors
        source = donor_of[self._codes]
        return _taken(cells, np.where(filled | (source < 0), np.arange(len(cells)), source))


def _taken(cells: pd.Series, rows: np.ndarray) -> pd.Series:
    return pd.Series(cells.array.take(rows), cells.index, name=cells.name)


def with_gaps(cells: pd.DataFrame, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Those columns that are filled in part, each with a mark on its filled cells."""
    marks = {name: is_filled(cells[name]) for name in names}
    return {name: filled for name, filled in marks.items() if filled.any() and not filled.all()}


def group_columns(head: pd.DataFrame, keys: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """From the first rows, the columns that must be read to tell if some of the `wanted` stand once for a group."""
    gaps = with_gaps(head, head.columns)
    wanted_gaps = [gaps[name] for name in wanted if name in gaps]
    needed = []
    for key in keys if gaps else ():
        if is_filled(head[key]).mean() >= _NEARLY_ALL:
            groups = Groups(head[key])
            witnesses = [name for name, filled in gaps.items() if groups.each_fill_once(filled)]
            # In a long file that was sorted anew, the first rows hold only a part of each group.
            if witnesses or (is_group_name(key) and any(map(groups.fill_once_at_most, wanted_gaps))):
                needed += [key, *witnesses[:1]]
    return list(dict.fromkeys(needed))


def find_groups(cells: pd.DataFrame, keys: Iterable[str]) -> Groups | None:
    """The groups of the likeliest of the `keys` in which some column is filled just once."""
    keys = sorted(keys, key=lambda key: not is_group_name(key))
    gaps = with_gaps(cells, cells.columns if keys else ())
    for key in keys if gaps else ():
        if is_filled(cells[key]).mean() >= _NEARLY_ALL:
            groups = Groups(cells[key])
            if any(map(groups.each_fill_once, gaps.values())):
                return groups
    return None


def continued_groups(cells: pd.DataFrame, headings: Sequence[str]) -> Groups | None:
    """The groups of a table in which all `headings` are empty on the rows that continue the row above."""
    starts = is_filled(cells[headings[0]])
    if not starts[0] or np.count_nonzero(~starts) < _MIN_CONTINUED_ROWS:
        return None
    if any((is_filled(cells[name]) & ~starts).any() for name in headings[1:]):
        return None
    return Groups(pd.Series(starts.cumsum(), name=headings[0]))
