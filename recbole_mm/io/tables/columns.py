"""What all tables share, whatever their format: columns found by name, cells as text, and errors that name a line."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TextIO

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.tables.cells import CellError, parse_numbers, parse_times
from recbole_mm.io.tables.compression import open_bytes

ENCODING = "utf-8-sig"
PADDING = "[PAD]"

MAX_ROWS = 100_000_000
MAX_LINE = 1 << 24
MAX_ID = 1000

ALL_NAMES = 300  # a message that lists a table's columns stops only here
RECIPES = "docs/exports.md"  # the page for tables that need a join, a pivot or a database first

_LABELLED = re.compile(r"(?i)[^:]+:\s+(?!(?:(?:token|float)(?:[\s_]seq)?|\d*)\s*$).*")


def plain(name: str) -> str:
    """The form in which column names are compared: `userID`, `User Id` and `user_id` are one name."""
    return re.sub(r"[\s_-]", "", name).casefold()


def normal_type(cell: str) -> str:
    """The type in a cell of an atomic header, or nothing."""
    return "_".join(cell.partition(":")[2].lower().split())


class EncodingError(UserError):
    """A file's bytes are not text in the encoding that it was opened with."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class NoHeader(UserError):
    """No row of a table has the columns that are needed. `cells` are those of the likeliest row."""

    def __init__(self, message: str, cells: list[str]) -> None:
        super().__init__(message)
        self.cells = cells


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a text file, which is compressed if its name says so."""
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding or ENCODING) as text:
            yield text
    except UnicodeError as error:
        message = f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its --encoding."
        raise EncodingError(message, path) from error


def read_line(file: TextIO, path: Path) -> str:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise UserError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters.")
    return line


@dataclass(frozen=True)
class Columns(ABC):
    """A file of rows with named columns."""

    path: Path
    header: list[str]

    unit: ClassVar[str] = "line"  # what the index of a chunk counts

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield the named columns in pieces of bounded size, indexed by line number, without empty rows."""

    @property
    def names(self) -> list[str]:
        """The column names, without the types of an atomic header. A name such as `Meta: colour` stays whole."""
        return [(cell if _LABELLED.fullmatch(cell) else cell.partition(":")[0]).strip() for cell in self.header]

    def type_of(self, name: str) -> str:
        return normal_type(self.header[self.position(name)])

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(plain(name), []).append(position)
        return positions

    @property
    def usable_names(self) -> list[str]:
        """The names that one column alone has, but for those that pandas gives its index."""
        names = [name for name in self.names if name not in ("", "Unnamed", "__index_level_0__")]
        return [name for name in names if len(self._positions[plain(name)]) == 1]

    def __contains__(self, name: str) -> bool:
        return plain(name) in self._positions

    def position(self, name: str) -> int:
        found = self._positions.get(plain(name), [])
        if len(found) > 1:
            raise UserError(f"{self.path} has two columns named {name!r}.")
        if not found:
            names = listing(self.names, ALL_NAMES)
            raise UserError(f"{self.path} has no column {name!r}.{suggestion(name, self.names)} It has: {names}.")
        return found[0]

    def read(self, names: Sequence[str]) -> pd.DataFrame:
        chunks, rows = [], 0
        for chunk in self.chunks(names):
            chunks.append(chunk)
            rows += len(chunk)
            self.limit_rows(rows)
        if not rows:
            raise UserError(f"{self.path} has no rows.")
        return pd.concat(chunks)

    def limit_rows(self, rows: int) -> None:
        if rows > MAX_ROWS:
            raise UserError(f"{self.path} has more rows than the limit of {MAX_ROWS:,}.")

    def refuse(self, wrong: pd.Series, cause: str, cells: pd.Series | None = None) -> None:
        """Raise for the first line at which `wrong` holds, quoting its cell."""
        if wrong.any():
            first = int(wrong.to_numpy(bool).argmax())
            value = "" if cells is None else f": {str(cells.iloc[first])[:60]!r}"
            raise UserError(f"{self.path}, {self.unit} {wrong.index[first]}: {cause}{value}.")

    @contextmanager
    def naming_cells(self) -> Iterator[None]:
        """Turn a `CellError` into a message with this file's name."""
        try:
            yield
        except CellError as error:
            self.refuse(pd.Series(True, error.cells.index), f"{error.cells.name} {error}", error.cells)
            raise

    def ids(self, cells: pd.Series) -> pd.Series:
        """Check a column of ids, which are opaque text."""
        self.refuse(cells == "", f"{cells.name} is empty")
        self.refuse(cells == PADDING, "RecBole reserves this id for padding", cells)
        self.refuse(cells.str.contains(r"[\x00-\x1f]"), "an id holds a tab, a line break or a control character", cells)
        self.refuse(cells.str.len() > MAX_ID, f"an id is longer than the limit of {MAX_ID:,} characters", cells)
        return cells

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """Read a whole column of finite numbers."""
        with self.naming_cells():
            return parse_numbers(cells)

    def times(self, cells: pd.Series, time_format: str | None = None) -> np.ndarray:
        """Read a whole column of timestamps or dates."""
        with self.naming_cells():
            return parse_times(cells, time_format)
