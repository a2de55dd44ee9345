"""RecBole's atomic files: tables whose header gives each column a type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mm.data.cache import Arrays, cached
from recbole_mm.data.cells import parse_plain_numbers
from recbole_mm.data.columns import Columns, plain
from recbole_mm.data.tables import Table
from recbole_mm.errors import UserError, suggestion

TYPES = ("token", "token_seq", "float", "float_seq")
MAX_WIDTH = 100_000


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
        lists = pa.array(cells)
        if is_text := not pa.types.is_list(lists.type):
            by_space = self.seq_separator == " "
            lists = pc.ascii_split_whitespace(lists) if by_space else pc.split_pattern(lists, self.seq_separator)
        elements = pc.list_flatten(lists)
        if is_text and not by_space:
            elements = pc.ascii_trim_whitespace(elements)
        lines = cells.index.to_numpy().repeat(pc.list_value_length(lists).fill_null(0).to_numpy())
        result = pd.Series(pd.arrays.ArrowExtensionArray(elements), lines, name=cells.name)
        has_gaps = is_text and pc.min(pc.binary_length(elements)).as_py() == 0
        return result[result != ""] if has_gaps else result


def read_columns(table: Table, ids: Sequence[str], others: Sequence[str]) -> pd.DataFrame:
    """Read id columns, and other columns as numbers unless they are typed as tokens."""
    frame = table.read([*ids, *others])
    for name in ids:
        table.ids(frame[name])
    for name in others:
        if not table.type_of(name).startswith("token"):
            is_time = any(word in plain(name) for word in ("time", "date"))
            frame[name] = table.times(frame[name]).astype(float) if is_time else table.numbers(frame[name])
    return frame


def first_of_each_id(path: Path, ids: pd.Series, values: np.ndarray, unit: str = "line") -> np.ndarray:
    """Mark the first row of each id. An id may repeat only with equal values. `ids` is indexed by line."""
    codes, _ = pd.factorize(ids)
    _, firsts = np.unique(codes, return_index=True)
    repeated = ids.duplicated().to_numpy()
    for row in np.flatnonzero(repeated):
        first = firsts[codes[row]]
        if not np.array_equal(values[row], values[first], equal_nan=values.dtype.kind == "f"):
            raise UserError(
                f"{path}, {unit} {ids.index[row]}: item {ids.iloc[row]!r} differs from {unit} {ids.index[first]}."
            )
    return ~repeated


def read_cells(table: Table, column: str, dialect: Dialect) -> tuple[pd.Series, pd.Series]:
    """Return the item ids and their cells in one column, without repeated rows."""
    frame = table.read([dialect.item, column])
    frame = frame[first_of_each_id(table.path, table.ids(frame[dialect.item]), frame[column].to_numpy())]
    return frame[dialect.item], frame[column]


def parse_vectors(
    table: Columns, key: str, column: str, split: Callable[[pd.Series], pd.Series]
) -> tuple[list[str], np.ndarray]:
    """Return the ids in `key` and the vectors in `column`. An empty cell is an item with no vector."""
    ids, blocks, width = [], [], 0
    for chunk in table.chunks([key, column]):
        elements = split(chunk[column])
        if elements.empty:
            continue
        starts = elements.index.to_numpy().searchsorted(chunk.index)
        lengths = pd.Series(np.diff(starts, append=len(elements)), chunk.index)
        lengths = lengths[lengths > 0]
        with table.naming_cells():
            values = parse_plain_numbers(elements, np.float32)
        width = width or int(lengths.iloc[0])
        table.refuse(lengths > MAX_WIDTH, f"{column} has more numbers than the limit of {MAX_WIDTH:,}")
        table.refuse(lengths != width, f"{column} needs {width} numbers, as the first vector has")
        ids.append(chunk[key][lengths.index])
        blocks.append(values.reshape(-1, width))
    if not blocks:
        raise UserError(f"{table.path} has no vector in its column {column!r}.")
    all_ids, vectors = table.ids(pd.concat(ids)), np.concatenate(blocks)
    firsts = first_of_each_id(table.path, all_ids, vectors, table.unit)
    return all_ids[firsts].tolist(), vectors if firsts.all() else vectors[firsts]


def read_vectors(table: Table, column: str, dialect: Dialect) -> tuple[list[str], np.ndarray]:
    """Return the item ids and vectors of a `float_seq` column, through the cache."""

    def parse() -> Arrays:
        ids, vectors = parse_vectors(table, dialect.item, column, dialect.split)
        return {"ids": np.array(ids), "vectors": vectors}

    arrays = cached("vectors", (table.path, column, dialect), parse)
    return arrays["ids"].tolist(), arrays["vectors"]
