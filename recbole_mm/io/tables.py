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
from recbole_mm.io.columns import MAX_LINE, Columns, open_text, read_line

SEPARATORS = ("\t", ",", ";", "|", "::")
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
    line = line.lstrip("\ufeff")
    if len(separator) > 1:
        return header_of(line.split(separator))
    return header_of(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


@dataclass(frozen=True)
class Grid(Columns):
    """Rows of cells below a header."""

    first_line: int  # the number of the first line after the header

    def _columns(self, rows: pa.Array, lines: np.ndarray, positions: dict[str, int]) -> pd.DataFrame:
        cells, bounds, width = pc.utf8_trim_whitespace(rows.values), rows.offsets.to_numpy(), len(self.header)
        starts, ends = bounds[:-1], bounds[1:]
        filled = np.concatenate([[0], (pc.binary_length(cells).to_numpy() > 0).cumsum()])
        used = filled[ends] > filled[starts]
        starts, ends, index = starts[used], ends[used], pd.Index(lines[used])
        self.refuse(pd.Series(ends - starts < width, index), f"fewer cells than the {width} of the header")
        self.refuse(
            pd.Series(filled[ends] > filled[starts + width], index), f"more cells than the {width} of the header"
        )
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
        start = ""
        with open_text(path, encoding) as file:
            for number in range(1, HEAD_LINES + 1):
                line = read_line(file, path).rstrip("\n")
                start = start or line
                for candidate in (separator, *SEPARATORS):
                    cells = _header_cells(line, candidate)
                    if len(cells) > 1 and is_header(cells):
                        quoted = len(candidate) == 1 and (candidate != "\t" or line.startswith('"'))
                        header = [*names, *map(str, range(len(names), len(cells)))] if names else cells
                        return cls(path, header, number if names else number + 1, candidate, quoted, encoding)
        found = f"It starts with {start[:200]!r}." if start else "It is empty."
        raise UserError(f"{path} needs {expected}. {found}")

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
                    rows = pc.split_pattern(
                        pa.array(text.removesuffix("\n").split("\n"), pa.large_string()), self.separator
                    )
                    offsets = np.arange(len(rows) + 1)
                yield self._unescaped(self._columns(rows, line + offsets[:-1], positions))
                line += offsets[-1]
                self.limit_rows(line - self.first_line)

    def _split_quoted(self, text: str, rest: TextIO, first_line: int) -> tuple[pa.Array, np.ndarray]:
        """Return the rows of `text`, and the lines read before and after each. The last may go on in `rest`."""
        lines = io.StringIO(text).readlines()
        source = chain(lines, iter(lambda: read_line(rest, self.path), ""))
        reader = csv.reader(source, delimiter=self.separator, skipinitialspace=True, strict=True)
        cells, ends, offsets = [], [0], [0]
        try:
            while reader.line_num < len(lines):
                cells += next(reader) or [""]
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
