"""The one reader of delimited text. Every cell stays text, and every row knows its line."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mm.errors import UserError
from recbole_mm.io.tables.columns import MAX_LINE, Columns, NoHeader, open_text, read_line

SEPARATORS = ("\t", ",", ";", "|", "::")
SPACE = " "  # the separator of last resort, since titles and cells hold spaces too
HEAD_LINES = 30

_ESCAPED = r'"[^"]*(?:""[^"]*)+"'
_CHUNK_CHARACTERS = 1 << 22

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


def header_of(cells: Iterable[str]) -> list[str]:
    """The cells without the space around them, and without empty ones at the end."""
    header = [cell.strip() for cell in cells]
    while header and not header[-1]:
        header.pop()
    return header


def _header_cells(line: str, separator: str) -> list[str]:
    line = line.lstrip("\ufeff").strip(SPACE)
    if len(separator) > 1:
        return header_of(line.split(separator))
    return header_of(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


def _candidates(lines: Iterable[str], first_choice: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number and text, with each separator that it may have, the likeliest first."""
    head = []
    for number, line in enumerate(lines, 1):
        head.append((number, line))
        yield from ((number, line, separator) for separator in (first_choice, *SEPARATORS))
    filled = [(number, line) for number, line in head if line.strip()]
    if not any(all(separator in line for _, line in filled) for separator in SEPARATORS):
        yield from ((number, line, SPACE) for number, line in filled)


@dataclass(frozen=True)
class Grid(Columns):
    """Rows of cells below a header."""

    first_line: int  # the number of the first line after the header

    @property
    def _advice_on_long_rows(self) -> str:
        return ""

    def _columns(self, rows: pa.Array, lines: np.ndarray, positions: dict[str, int]) -> pd.DataFrame:
        cells, bounds, width = pc.utf8_trim_whitespace(rows.values), rows.offsets.to_numpy(), len(self.header)
        starts, ends = bounds[:-1], bounds[1:]
        filled = np.concatenate([[0], (pc.binary_length(cells).to_numpy() > 0).cumsum()])
        used = filled[ends] > filled[starts]
        starts, ends, index = starts[used], ends[used], pd.Index(lines[used])
        self.refuse(pd.Series(ends - starts < width, index), f"fewer cells than the {width} of the header")
        is_too_long = pd.Series(filled[ends] > filled[starts + width], index)
        self.refuse(is_too_long, f"more cells than the {width} of the header{self._advice_on_long_rows}")
        frame = pd.DataFrame(
            {
                name: pd.Series(pd.arrays.ArrowStringArray(cells.take(starts + position)), index)
                for name, position in positions.items()
            }
        )
        # Files that were joined end to end repeat their header.
        repeats = np.logical_and.reduce([frame[name] == self.header[position] for name, position in positions.items()])
        return frame[~repeats].copy() if repeats.any() else frame


@dataclass(frozen=True)
class Table(Grid):
    """A delimited file whose header has been found."""

    separator: str
    quoted: bool
    encoding: str | None
    unescapes: bool = False  # though not `quoted`, read "say ""yes""" as the writers of CSV mean it
    ends_in_list: bool = False  # the last column takes the rest of the line, as in `user item item ...`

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
        with open_text(path, encoding) as file:
            lines = (read_line(file, path).rstrip("\n") for _ in range(HEAD_LINES))
            start, widest = "", list[str]()
            for number, line, candidate in _candidates(lines, separator):
                start = start or line
                cells = _header_cells(line, candidate)
                if len(cells) > len(widest) and (candidate != SPACE or len(widest) < 2):
                    widest = cells
                if len(cells) > 1 and is_header(cells):
                    quoted = len(candidate) == 1 and (candidate != "\t" or line.startswith('"'))
                    if not names:
                        return cls(path, cells, number + 1, candidate, quoted, encoding)
                    # Further cells are further columns, but between spaces they may be the rest of a cell.
                    unnamed = () if candidate == SPACE != separator else map(str, range(len(names), len(cells)))
                    return cls(path, [*names, *unnamed], number, candidate, quoted, encoding)
        found = f"It starts with {start[:200]!r}." if start else "It is empty."
        raise NoHeader(f"{path} needs {expected}. {found}", widest)

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        positions = {name: self.position(name) for name in names}
        with open_text(self.path, self.encoding) as file:
            for _ in range(self.first_line - 1):
                file.readline()
            line = self.first_line
            while text := file.read(_CHUNK_CHARACTERS) + read_line(file, self.path):
                if self.quoted and '"' in text:
                    rows, offsets = self._split_quoted(text, file, line)
                else:
                    rows = self._split_plain(text)
                    offsets = np.arange(len(rows) + 1)
                yield self._unescaped(self._columns(rows, line + offsets[:-1], positions))
                line += offsets[-1]
                self.limit_rows(line - self.first_line)

    @property
    def _advice_on_long_rows(self) -> str:
        return (
            "; `prepare` reads a user and a list of items with --item_separator=' '" if self.separator == SPACE else ""
        )

    def _split_plain(self, text: str) -> pa.Array:
        lines = pc.split_pattern(pa.array([text.removesuffix("\n")], pa.large_string()), "\n").values
        if self.separator == SPACE:
            lines = pc.ascii_trim_whitespace(lines)
            if "  " in text or "\t" in text:
                lines = pc.replace_substring_regex(lines, r"[ \t]+", SPACE)
        if not self.ends_in_list:
            return pc.split_pattern(lines, self.separator)
        nothing, separator = pa.scalar("", pa.large_string()), pa.scalar(self.separator, pa.large_string())
        lines = pc.binary_join_element_wise(lines, nothing, separator)  # so that an empty list has a cell too
        return pc.split_pattern(lines, self.separator, max_splits=len(self.header) - 1)

    def _split_quoted(self, text: str, rest: TextIO, first_line: int) -> tuple[pa.Array, np.ndarray]:
        """Return the rows of `text`, and the lines read before and after each. The last may go on in `rest`."""
        lines = io.StringIO(text).readlines()
        source = chain(lines, iter(lambda: read_line(rest, self.path), ""))
        reader = csv.reader(source, delimiter=self.separator, skipinitialspace=True, strict=True)
        cells, ends, offsets = [], [0], [0]
        try:
            while reader.line_num < len(lines):
                row = next(reader) or [""]
                if self.ends_in_list:
                    last = len(self.header) - 1
                    row = [*row[:last], self.separator.join(row[last:])]
                cells += row
                ends.append(len(cells))
                offsets.append(reader.line_num)
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {first_line + offsets[-1]}: a stray quote ({error}). "
                'A cell that starts with a quote must end with one, and doubles those inside: "say ""yes""".'
            ) from error
        return pa.ListArray.from_arrays(ends, pa.array(cells, pa.large_string())), np.array(offsets)

    def _unescaped(self, frame: pd.DataFrame) -> pd.DataFrame:
        for name in frame.columns if self.unescapes else ():
            if (escaped := frame[name].str.startswith('"')).any():
                escaped &= frame[name].str.fullmatch(_ESCAPED)
                frame[name] = frame[name].mask(escaped, frame[name].str[1:-1].str.replace('""', '"'))
        return frame
