"""RecBole's atomic files: tables whose header gives each column a type."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.io.parsers.readers import STR_NA_VALUES

from recbole_mm.errors import UserError, suggestion
from recbole_mm.io.cache import Arrays, cached
from recbole_mm.io.tables.cells import parse_plain_numbers
from recbole_mm.io.tables.columns import PADDING, Columns, normal_type, plain
from recbole_mm.io.tables.delimited import Table
from recbole_mm.io.tables.matching import has_finite_length, match_ids, positions_in

TYPES = ("token", "token_seq", "float", "float_seq")
MAX_WIDTH = 100_000

T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dialect:
    """The RecBole settings that say how a dataset's files are written."""

    user: str = "user_id"
    item: str = "item_id"
    field_separator: str = "\t"
    seq_separator: str = " "
    encoding: str | None = None
    inter_file: str | None = None
    split_label: str = "x_label"

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        names = ["USER_ID_FIELD", "ITEM_ID_FIELD", "field_separator", "seq_separator", "encoding"]
        names += ["inter_file_name", "inter_splitting_label"]
        given = zip(cls.__dataclass_fields__, map(settings.get, names), strict=True)
        return cls(**{field: str(value) for field, value in given if value})

    def open(self, path: Path, *required: str) -> Table:
        """Open a table whose header, typed or not, has the required columns."""

        def is_header(cells: list[str]) -> bool:
            return {plain(name) for name in required} <= {plain(cell.partition(":")[0]) for cell in cells}

        expected = f"a header with {' and '.join(f'{name}:token' for name in required)}"
        table = Table.open(path, is_header, expected, self.field_separator, self.encoding)
        for cell in table.header:
            kind = normal_type(cell)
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
    """Read id columns, and other columns as numbers unless they are typed as tokens.

    As in RecBole, a row without an id is left out, and a missing number is NaN.
    """
    names = [*ids, *others]
    has_rows = any(map(len, table.chunks(names)))
    frame = table.read(names) if has_rows else pd.DataFrame(columns=names, dtype="string[pyarrow]")
    if (no_id := (frame[list(ids)] == "").any(axis=1)).any():
        logger.warning("%s: left out %d rows that lack an id, as on line %d.", table.path, no_id.sum(), no_id.idxmax())
        frame = frame[~no_id].copy()
    for name in ids:
        table.ids(frame[name])
    for name in others:
        if not table.type_of(name).startswith("token"):
            cells, is_time = frame[name], any(word in plain(name) for word in ("time", "date"))
            missing = cells.isin(STR_NA_VALUES)
            if missing.any():
                logger.warning(
                    "%s: %d rows have no %s, as on line %d.", table.path, missing.sum(), name, missing.idxmax()
                )
            frame[name] = np.nan
            if not missing.all():
                frame.loc[~missing, name] = (table.times if is_time else table.numbers)(cells[~missing]).astype(float)
    return frame


def _conflict(path: Path, unit: str, ids: pd.Series, row: int, earlier: int) -> UserError:
    return UserError(f"{path}, {unit} {ids.index[row]}: item {ids.iloc[row]!r} differs from {unit} {earlier}.")


def first_of_each_id(path: Path, ids: pd.Series, values: np.ndarray, unit: str = "line") -> np.ndarray:
    """Mark the first row of each id. An id may repeat only with equal values. `ids` is indexed by line."""
    codes, _ = pd.factorize(ids)
    _, firsts = np.unique(codes, return_index=True)
    repeated = ids.duplicated().to_numpy()
    for row in np.flatnonzero(repeated).tolist():
        first = firsts[codes[row]]
        if not np.array_equal(values[row], values[first], equal_nan=values.dtype.kind == "f"):
            raise _conflict(path, unit, ids, row, ids.index[first])
    return ~repeated


def read_cells(table: Table, column: str, dialect: Dialect) -> tuple[pd.Series, pd.Series]:
    """Return the item ids and their cells in one column, without repeated rows."""
    frame = table.read([dialect.item, column])
    frame = frame[first_of_each_id(table.path, table.ids(frame[dialect.item]), frame[column].to_numpy())]
    return frame[dialect.item], frame[column]


def _in_threads(function: Callable[[pd.DataFrame], T], chunks: Iterable[pd.DataFrame]) -> Iterator[T]:
    """`map`, on a few chunks at once, as Arrow releases the GIL. `Executor.map` would read the whole file ahead."""
    threads = min(pa.cpu_count(), 4)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(function, chunk))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def parse_vectors(
    table: Columns, key: str, column: str, split: Callable[[pd.Series], pd.Series], items: pd.Index
) -> np.ndarray:
    """Return the vector in `column` of each of `items`, by the ids in `key`. No row or an empty cell gives zeros."""

    def parse(chunk: pd.DataFrame) -> tuple[pd.Series, pd.Series, np.ndarray]:
        elements = split(chunk[column])
        starts = elements.index.to_numpy().searchsorted(chunk.index)
        lengths = pd.Series(np.diff(starts, append=len(elements)), chunk.index)
        with table.naming_cells():
            return chunk[key][lengths > 0], lengths[lengths > 0], parse_plain_numbers(elements, np.float32)

    vectors, examples = np.zeros((0, 0), np.float32), list[str]()
    lines = np.zeros(len(items), np.int64)  # where each item's vector came from
    for ids, lengths, values in _in_threads(parse, table.chunks([key, column])):
        if ids.empty:
            continue
        table.refuse(lengths > MAX_WIDTH, f"{column} has more numbers than the limit of {MAX_WIDTH:,}")
        if not examples:
            vectors, examples = np.zeros((len(items), lengths.iloc[0]), np.float32), ids.iloc[:3].tolist()
        width = vectors.shape[1]
        table.refuse(lengths != width, f"{column} needs {width} numbers, as the first vector has")
        block = values.reshape(-1, width)
        table.refuse(pd.Series(~has_finite_length(block), ids.index), f"{column} has a number that is too large")
        positions = match_ids(items, table.ids(ids).tolist())
        is_new = (positions > 0) & (lines[positions] == 0) & ~pd.Index(positions).duplicated()
        vectors[positions[is_new]], lines[positions[is_new]] = block[is_new], ids.index[is_new]
        for row in np.flatnonzero((positions > 0) & ~is_new).tolist():
            if not np.array_equal(block[row], vectors[positions[row]]):
                raise _conflict(table.path, table.unit, ids, row, lines[positions[row]])
    if not examples:
        raise UserError(f"{table.path} has no vector in its column {column!r}.")
    if not lines.any():
        positions_in(items, table.path, examples)  # raises, with ids from both sides
    return vectors


def read_item_vectors(table: Table, column: str, dialect: Dialect, items: pd.Index) -> np.ndarray:
    """Return the vector of each of `items` in a `float_seq` column, through the cache."""

    def parse() -> Arrays:
        return {"vectors": parse_vectors(table, dialect.item, column, dialect.split, items)}

    return cached("vectors", (table.path, column, dialect, items.tolist()), parse)["vectors"]


def read_vectors(table: Table, column: str, dialect: Dialect) -> tuple[list[str], np.ndarray]:
    """Return the ids and vectors of all items that have a cell in a `float_seq` column."""
    filled = (chunk[dialect.item][chunk[column] != ""] for chunk in table.chunks([dialect.item, column]))
    ids = list(dict.fromkeys(item for cells in filled for item in table.ids(cells)))
    return ids, parse_vectors(table, dialect.item, column, dialect.split, pd.Index([PADDING, *ids]))[1:]
