"""Reading vectors that the user has computed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import Dialect, first_of_each_id, parse_vectors
from recbole_mm.io.modality_files import read_id_list
from recbole_mm.io.tables.columns import Columns, plain
from recbole_mm.io.tables.compression import format_of
from recbole_mm.io.tables.matching import gather
from recbole_mm.preparation.formats import matrices
from recbole_mm.preparation.formats.opener import TABLE_SUFFIXES
from recbole_mm.preparation.formats.values import text_column
from recbole_mm.preparation.importers.item_rows import ItemTables
from recbole_mm.preparation.importers.roles import ITEM_KEY
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_respelt

_NUMBER = r"[-+]?[\d.][\d.eE+-]*(?:,\d+)?"
_NUMBERS = r"[\[(]?\s*-?[\d.][\d.eE+-]*(?:[\s,]+-?[\d.][\d.eE+-]*)+\s*[\])]?"


def _listed_ids(path: Path, array: np.ndarray, matrix: np.ndarray) -> list[str]:
    if array.ndim != 1 or array.dtype.kind not in "iuU":
        raise UserError(f"{path} has ids of {array.dtype} {array.shape}. It needs one list of integers or strings.")
    return _one_for_each(path, pd.Series(array.astype(str)).str.strip(), matrix, "row")


def _one_for_each(path: Path, ids: pd.Series, matrix: np.ndarray, unit: str) -> list[str]:
    if len(ids) != len(matrix):
        raise UserError(f"{path} lists {len(ids):,} ids for {len(matrix):,} vectors.")
    first_of_each_id(path, ids, matrix, unit)
    return ids.tolist()


def _row_ids(path: Path, matrix: np.ndarray, tables: ItemTables) -> list[str]:
    if format_of(path) == ".npy":
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise UserError(f"{path} is not a whole .npy file of plain values. Save ids with .astype(str).") from error
        return _listed_ids(path, array, matrix)
    if format_of(path) in TABLE_SUFFIXES:
        table, key = tables.open(path)
        return _one_for_each(path, checked_ids(table, table.read([key])[key]), matrix, table.unit)
    return read_id_list(path, matrix, tables.opener.encoding(path))


@dataclass(frozen=True)
class _Joined(Columns):
    """A table with a column per dimension, as one of ids and one of vectors."""

    table: Columns
    dimensions: list[str]

    @property
    def unit(self) -> str:  # type: ignore[override]
        return self.table.unit

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        key, column = names
        for chunk in self.table.chunks([key, *self.dimensions]):
            cells = [pa.array(chunk[name]) for name in self.dimensions]
            joined = text_column(pc.binary_join_element_wise(*cells, pa.scalar(" ", pa.large_string())), chunk.index)
            gaps = (chunk[self.dimensions] == "").any(axis=1)
            self.refuse(gaps & (joined != ""), "a vector has an empty cell")
            yield pd.DataFrame({key: chunk[key], column: joined})


def read_column(table: Columns, key: str, column: str, items: pd.Index) -> np.ndarray:
    """Return the vector of each of `items` from a column of lists, or of text such as `1 2` or `[1, 2]`."""

    def split(cells: pd.Series) -> pd.Series:
        if not isinstance(cells.dtype, pd.StringDtype):
            return Dialect().split(cells)
        cells = cells.str.strip("[]() ")
        # "0,5 0,25" has decimal commas, and is refused as numbers apart by spaces.
        by_comma = cells.str.contains(",", regex=False).any() and not cells.str.contains(r"\d\s+-?\d").any()
        if by_comma:
            table.refuse(cells.str.contains(r"^,|,\s*,|,$"), f"{column} has a gap", cells)
        return Dialect(seq_separator="," if by_comma else " ").split(cells)

    return parse_vectors(table, key, column, split, items)


def vector_columns(table: Columns, key: str, name: str) -> list[str]:
    """The column called `name`, or the only one of lists, or those numbered d0, d1 ..., or all if they are numbers."""
    names = [name for name in table.usable_names if name != key]
    if name in table or len(names) == 1:
        return [name] if name in table else names
    lists, numbers = [], []
    for column, cells in next(table.chunks(names), pd.DataFrame()).iloc[:100].items() if names else ():
        if not isinstance(cells.dtype, pd.StringDtype) or cells.str.fullmatch(_NUMBERS).any():
            lists.append(column)
        if isinstance(cells.dtype, pd.StringDtype) and cells.str.fullmatch(_NUMBER).any():
            numbers.append(column)
    families: dict[str, list[str]] = {}
    matches = [(match, column) for column in names if (match := re.fullmatch(r"(.*?)(\d+)", plain(column)))]
    for match, column in sorted(matches, key=lambda pair: int(pair[0][2])):
        families.setdefault(match[1], []).append(column)
    families = {stem: family for stem, family in families.items() if len(family) > 1 and set(family) <= set(numbers)}
    if plain(name) in families:
        return families[plain(name)]
    lists = [column for column in lists if not any(column in family for family in families.values())]
    choices = [*([column] for column in lists), *families.values()] or [names] * (numbers == names != [])
    if len(choices) != 1:
        raise UserError(
            f"{table.path} has the columns {listing(table.names)}. Name the one with vectors, "
            f"or what the names of its numbered columns start with, as in --vectors=NAME={table.path}"
        )
    return choices[0]


def _names_ids(array_name: str) -> bool:
    return bool(ITEM_KEY.matches([array_name, array_name.removesuffix("s")], None))


def _matrix_with_ids(
    name: str, path: Path, id_path: Path | None, tables: ItemTables
) -> tuple[np.ndarray, list[str], Path]:
    """Return a file's matrix, the id of each row, and the file that gave the ids."""
    matrix, own_ids = matrices.open_matrix(path, name, _names_ids)
    if own_ids is not None and not id_path:
        return matrix, _listed_ids(path, own_ids, matrix), path
    id_path = id_path or path.with_suffix(".ids")
    if not id_path.is_file():
        raise UserError(
            f"{path} needs the item id of each row: put them in {id_path}, one a line, or give --vector_ids."
        )
    return matrix, _row_ids(id_path, matrix, tables), id_path


def ids_in_file(name: str, path: Path, id_path: Path | None, tables: ItemTables) -> list[str]:
    """The items of a file that `read_file` reads."""
    if path.suffix.lower() in matrices.SUFFIXES:
        return _matrix_with_ids(name, path, id_path, tables)[1]
    table, key = tables.open(path)
    ids = table.read([key])[key]
    return checked_ids(table, ids[ids != ""]).tolist()


def read_file(name: str, path: Path, id_path: Path | None, tables: ItemTables, items: pd.Index) -> np.ndarray:
    """Return the vector of each of `items` from a matrix with its ids, or from a table."""
    if path.suffix.lower() in matrices.SUFFIXES:
        matrix, ids, id_path = _matrix_with_ids(name, path, id_path, tables)
        refuse_respelt(id_path, ids, items.tolist())
        return gather(items, path, ids, matrix)
    table, key = tables.open(path)
    columns = vector_columns(table, key, name)
    joined = table if len(columns) == 1 else _Joined(path, [key, name], table, columns)
    vectors = read_column(joined, key, columns[0] if len(columns) == 1 else name, items)
    if not vectors[1:].any(axis=1).all():
        refuse_respelt(path, ids_in_file(name, path, id_path, tables), items.tolist())
    return vectors
