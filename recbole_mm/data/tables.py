"""The one reader of delimited text. Every cell stays text, and every row knows its line."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mm.errors import UserError, listing, suggestion

SEPARATORS = ("\t", ",", ";", "|")
ENCODING = "utf-8-sig"

_HEAD_LINES = 30
_CHUNK_CHARACTERS = 1 << 24
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def plain(name: str) -> str:
    """The form in which column names are compared: `userID`, `User Id` and `user_id` are one name."""
    return re.sub(r"[\s_-]", "", name).casefold()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8, or name its encoding with `encoding`.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        line = re.search(r"in line (\d+), saw", str(error))
        cause = f", line {line[1]}: more cells than the header has." if line else f": {str(error).strip()}"
        raise UserError(f"{path}{cause}") from error


def _cells(line: str, separator: str) -> list[str]:
    cells = [cell.strip().strip('"') for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass(frozen=True)
class Table:
    """A delimited file whose header has been found."""

    path: Path
    header: list[str]
    separator: str
    first_line: int  # the number of the first line after the header
    quoted: bool
    encoding: str
    head: list[str]

    @classmethod
    def open(
        cls,
        path: Path,
        is_header: Callable[[list[str]], bool],
        expected: str,
        separator: str = "\t",
        encoding: str | None = None,
        names: Sequence[str] | None = None,
    ) -> "Table":
        """Find the first line and the separator for which `is_header` accepts the cells.

        With `names` the file has no header, and the accepted line is its first row. Quotes are ordinary characters in
        a tab-separated file, unless its header is quoted.
        """
        encoding = encoding or ENCODING
        with _reading(path), path.open(encoding=encoding) as file:
            head = [line.rstrip("\n") for line in islice(file, _HEAD_LINES)]
        for number, line in enumerate(head, 1):
            for candidate in (separator, *SEPARATORS):
                cells = _cells(line, candidate)
                if len(cells) > 1 and is_header(cells):
                    quoted = candidate != "\t" or line.startswith('"')
                    first = number if names else number + 1
                    header = [*names, *map(str, range(len(names), len(cells)))] if names else cells
                    return cls(path, header, candidate, first, quoted, encoding, head[first - 1 :])
        found = f"It starts with {head[0][:80]!r}." if head else "It is empty."
        raise UserError(f"{path} needs {expected}. {found}")

    @property
    def names(self) -> list[str]:
        """The column names, without the types of an atomic header."""
        return [cell.partition(":")[0].strip() for cell in self.header]

    def type_of(self, name: str) -> str:
        return self.header[self.position(name)].partition(":")[2].strip().lower()

    def __contains__(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def position(self, name: str) -> int:
        found = [position for position, candidate in enumerate(self.names) if plain(candidate) == plain(name)]
        if len(found) > 1:
            raise UserError(f"{self.path} has two columns named {name!r}.")
        if not found:
            raise UserError(
                f"{self.path} has no column {name!r}.{suggestion(name, self.names)} It has: {listing(self.names)}."
            )
        return found[0]

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield the named columns in pieces of bounded size, indexed by line number, without empty rows."""
        positions = [self.position(name) for name in names]
        # One spare column takes a trailing separator, which pandas would otherwise answer by shifting the row.
        width = max([len(self.header), *(line.count(self.separator) + 1 for line in self.head[:1])]) + 1
        line_length = max([32, *map(len, self.head)])
        with _reading(self.path), self.path.open(encoding=self.encoding) as file:
            for _ in range(self.first_line - 1):
                file.readline()
            try:
                reader = pd.read_csv(
                    file,
                    sep=self.separator,
                    names=range(width),
                    index_col=False,
                    dtype=object,
                    na_filter=False,
                    skip_blank_lines=False,
                    quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
                    chunksize=max(1, _CHUNK_CHARACTERS // line_length),
                    low_memory=False,
                )
                for chunk in reader:
                    yield self._tidy(chunk)[positions].set_axis(list(names), axis=1)
            except pd.errors.ParserError as error:
                shifted = re.sub(r"(?<=in line )\d+", lambda n: str(int(n[0]) + self.first_line - 1), str(error))
                raise pd.errors.ParserError(shifted) from error

    def _tidy(self, chunk: pd.DataFrame) -> pd.DataFrame:
        chunk.index += self.first_line
        spare = chunk.iloc[:, len(self.header) :].to_numpy() != ""
        self.refuse(pd.Series(spare.any(axis=1), chunk.index), "more cells than the header has")
        chunk = chunk.iloc[:, : len(self.header)].astype("string[pyarrow]").apply(lambda cells: cells.str.strip())
        return chunk[(chunk != "").any(axis=1)]

    def read(self, names: Sequence[str]) -> pd.DataFrame:
        chunks = [chunk for chunk in self.chunks(names) if len(chunk)]
        if not chunks:
            raise UserError(f"{self.path} has no rows.")
        return pd.concat(chunks)

    def refuse(self, wrong: pd.Series, cause: str, cells: pd.Series | None = None) -> None:
        """Raise for the first line at which `wrong` holds, quoting its cell."""
        if wrong.any():
            first = int(wrong.to_numpy(bool).argmax())
            value = "" if cells is None else f": {cells.iloc[first][:60]!r}"
            raise UserError(f"{self.path}, line {wrong.index[first]}: {cause}{value}.")

    def ids(self, cells: pd.Series) -> pd.Series:
        """Check a column of ids, which are opaque text."""
        self.refuse(cells == "", f"{cells.name} is empty")
        self.refuse(cells == "[PAD]", "RecBole reserves this id for padding", cells)
        if self.quoted:
            self.refuse(cells.str.contains("\n", regex=False), "a stray quote joins several lines", cells)
        return cells

    def numbers(self, cells: pd.Series, dtype: type = np.float64) -> np.ndarray:
        """Read a column of finite numbers."""
        try:
            with np.errstate(over="ignore"):
                values = pc.cast(pa.array(cells), pa.float64()).to_numpy().astype(dtype)
            wrong = pd.Series(~np.isfinite(values), cells.index)
        except pa.ArrowInvalid:
            wrong = ~cells.str.match(_NUMBER)
        self.refuse(wrong, f"{cells.name} needs a finite number", cells)
        return values
