"""RecBole's atomic files: tables whose header gives each column a type."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mm.data.cache import Arrays, cached
from recbole_mm.data.tables import Table, plain
from recbole_mm.errors import UserError, suggestion

TYPES = ("token", "token_seq", "float", "float_seq")


@dataclass(frozen=True)
class Dialect:
    """The RecBole settings that say how a dataset's files are written."""

    user: str = "user_id"
    item: str = "item_id"
    field_separator: str = "\t"
    seq_separator: str = " "
    encoding: str | None = None

    def open(self, path: Path, *required: str) -> Table:
        """Open a table whose header, typed or not, has the required columns."""

        def is_header(cells: list[str]) -> bool:
            return {plain(name) for name in required} <= {plain(cell.partition(":")[0]) for cell in cells}

        expected = f"a header with {' and '.join(f'{name}:token' for name in required)}"
        table = Table.open(path, is_header, expected, self.field_separator, self.encoding)
        for cell in table.header:
            kind = cell.partition(":")[2].strip().lower()
            if kind and kind not in TYPES:
                raise UserError(f"{path}: the column {cell!r} has an unknown type.{suggestion(kind, TYPES)}")
        return table

    def split(self, cells: pd.Series) -> pd.Series:
        """One row for each element of a column of sequences, indexed by its line."""
        text = pa.array(cells)
        lists = (
            pc.ascii_split_whitespace(text) if self.seq_separator == " " else pc.split_pattern(text, self.seq_separator)
        )
        elements = pc.list_flatten(lists)
        if self.seq_separator != " ":
            elements = pc.ascii_trim_whitespace(elements)
        lines = cells.index.to_numpy().repeat(pc.list_value_length(lists).to_numpy())
        result = pd.Series(pd.arrays.ArrowExtensionArray(elements), lines, name=cells.name)
        filled = result != ""
        return result if filled.all() else result[filled]


def read_columns(table: Table, ids: Sequence[str], others: Sequence[str]) -> pd.DataFrame:
    """Read id columns, and other columns as numbers unless they are typed as tokens."""
    frame = table.read([*ids, *others])
    for name in ids:
        table.ids(frame[name])
    for name in others:
        if not table.type_of(name).startswith("token"):
            frame[name] = table.numbers(frame[name])
    return frame


def first_of_each_id(path: Path, ids: pd.Series, values: np.ndarray) -> np.ndarray:
    """Mark the first row of each id. An id may repeat only with equal values. `ids` is indexed by line."""
    codes, _ = pd.factorize(ids)
    _, firsts = np.unique(codes, return_index=True)
    repeated = ids.duplicated().to_numpy()
    for row in np.flatnonzero(repeated):
        first = firsts[codes[row]]
        if not np.array_equal(values[row], values[first]):
            raise UserError(
                f"{path}, line {ids.index[row]}: item {ids.iloc[row]!r} has other values on line {ids.index[first]}."
            )
    return ~repeated


def read_cells(table: Table, column: str, dialect: Dialect) -> tuple[pd.Series, pd.Series]:
    """Return the item ids and their cells in one column, without repeated rows."""
    frame = table.read([dialect.item, column])
    frame = frame[first_of_each_id(table.path, table.ids(frame[dialect.item]), frame[column].to_numpy())]
    return frame[dialect.item], frame[column]


def read_vectors(table: Table, column: str, dialect: Dialect) -> tuple[list[str], np.ndarray]:
    """Return the item ids and vectors of a `float_seq` column. An empty cell is an item with no vector."""

    def parse() -> Arrays:
        ids, blocks, width = [], [], 0
        for chunk in table.chunks([dialect.item, column]):
            elements = dialect.split(chunk[column])
            if elements.empty:
                continue
            starts = elements.index.to_numpy().searchsorted(chunk.index)
            lengths = pd.Series(np.diff(starts, append=len(elements)), chunk.index)
            lengths = lengths[lengths > 0]
            values = table.numbers(elements, np.float32)
            width = width or int(lengths.iloc[0])
            table.refuse(lengths != width, f"{column} needs {width} numbers, as the first vector has")
            ids.append(table.ids(chunk[dialect.item])[lengths.index])
            blocks.append(values.reshape(-1, width))
        if not blocks:
            raise UserError(f"{table.path} has no vector in its column {column!r}.")
        all_ids, vectors = pd.concat(ids), np.concatenate(blocks)
        firsts = first_of_each_id(table.path, all_ids, vectors)
        return {"ids": all_ids[firsts].to_numpy(str), "vectors": vectors if firsts.all() else vectors[firsts]}

    arrays = cached("vectors", (table.path, column, dialect), parse)
    return arrays["ids"].tolist(), arrays["vectors"]
