"""A sheet of a workbook as a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from recbole_mm.errors import UserError, listing
from recbole_mm.io.tables.columns import NoHeader
from recbole_mm.io.tables.compression import is_compressed, zip_members
from recbole_mm.io.tables.delimited import HEAD_LINES, Grid, header_of

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_EXACT = 1e15  # a spreadsheet keeps 15 digits of a number
_CHUNK_ROWS = 1 << 14


def _text(value: Any) -> str:
    """A longer number is spelt 1.2e+18, which is refused as an id. Dates are spelt as in ISO 8601."""
    if isinstance(value, int | float) and abs(value) >= _EXACT:
        return np.format_float_scientific(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    if is_compressed(path):
        raise UserError(f"{path} holds a workbook. Unpack it.")
    if path.suffix.lower() != ".xls":
        zip_members(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            return {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except (CalamineError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}") from error


@dataclass(frozen=True)
class Sheet(Grid):
    rows: list[list[Any]]

    unit = "row"

    @classmethod
    def open(
        cls, path: Path, is_header: Callable[[list[str]], bool], expected: str, names: Sequence[str] | None
    ) -> "Sheet":
        """Open the only sheet with a row that `is_header` accepts. The arguments are those of `Table.open`."""
        sheets, found = _sheets(path), {}
        for name, rows in sheets.items():
            for number, row in enumerate(rows[:HEAD_LINES], 1):
                if len(cells := header_of(map(_text, row))) > 1 and is_header(cells):
                    header = [*names, *map(str, range(len(names), len(cells)))] if names else cells
                    found[name] = cls(path, header, number if names else number + 1, rows)
                    break
        if not found:
            heads = (header_of(map(_text, row)) for rows in sheets.values() for row in rows[:HEAD_LINES])
            widest = max(heads, key=len, default=[])
            raise NoHeader(f"{path} needs a sheet with {expected}. Its sheets are: {listing(sheets)}.", widest)
        if len(found) > 1:
            raise UserError(f"{path}: the sheets {listing(found)} all fit. Save the right one as a file of its own.")
        return found.popitem()[1]

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        positions = {name: self.position(name) for name in names}
        for start in range(self.first_line - 1, len(self.rows), _CHUNK_ROWS):
            rows = [list(map(_text, row[: len(self.header)])) for row in self.rows[start : start + _CHUNK_ROWS]]
            cells = pa.array(rows, pa.list_(pa.large_string()))
            yield self._columns(cells, start + 1 + np.arange(len(rows)), positions)
