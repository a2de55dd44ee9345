"""Reading vectors that the user has computed."""

from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_mm.data.atomic import Dialect, first_of_each_id, parse_vectors
from recbole_mm.data.columns import Columns
from recbole_mm.data.importers.formats import TABLE_SUFFIXES, format_of
from recbole_mm.data.importers.items import ItemTables
from recbole_mm.data.matching import gather
from recbole_mm.data.modality_files import read_id_list, read_matrix
from recbole_mm.errors import UserError, listing

_NUMBERS = r"[\[(]?\s*-?[\d.][\d.eE+-]*(?:[\s,]+-?[\d.][\d.eE+-]*)+\s*[\])]?"


def _row_ids(path: Path, matrix: np.ndarray, tables: ItemTables) -> list[str]:
    if format_of(path) == ".npy":
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise UserError(f"{path} is not a whole .npy file of plain values. Save ids with .astype(str).") from error
        if array.ndim != 1 or array.dtype.kind not in "iuU":
            raise UserError(f"{path} holds {array.dtype} {array.shape}. It needs one list of integers or strings.")
        ids, unit = pd.Series(array.astype(str)).str.strip(), "row"
    elif format_of(path) in TABLE_SUFFIXES:
        table, key = tables.open(path)
        ids, unit = table.ids(table.read([key])[key]), table.unit
    else:
        return read_id_list(path, matrix, tables.opener.encoding)
    if len(ids) != len(matrix):
        raise UserError(f"{path} lists {len(ids):,} ids for {len(matrix):,} vectors.")
    first_of_each_id(path, ids, matrix, unit)
    return ids.tolist()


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


def _vector_column(table: Columns, key: str) -> str:
    """The only column beside the ids, or the only one whose first rows hold several numbers."""
    names = [name for name in table.names if name and name != key]
    if len(names) > 1 and (rows := next(table.chunks(names), None)) is not None:
        holds_lists = (
            not isinstance(cells.dtype, pd.StringDtype) or cells.iloc[:100].str.fullmatch(_NUMBERS).any()
            for _, cells in rows.items()
        )
        names = list(compress(names, holds_lists))
    if len(names) != 1:
        raise UserError(
            f"{table.path} has the columns {listing(table.names)}. "
            f"Name the one with vectors, as in --vectors=COLUMN={table.path}"
        )
    return names[0]


def read_file(name: str, path: Path, id_path: Path | None, tables: ItemTables, items: pd.Index) -> np.ndarray:
    """Return the vector of each of `items` from a matrix with its ids, or from a table."""
    if format_of(path) == ".npy":
        matrix, id_path = read_matrix(path), id_path or path.with_suffix(".ids")
        if not id_path.is_file():
            raise UserError(
                f"{path} needs the item id of each row: put them in {id_path}, one a line, or give --vector_ids."
            )
        return gather(items, path, _row_ids(id_path, matrix, tables), matrix)
    table, key = tables.open(path)
    return read_column(table, key, name if name in table else _vector_column(table, key), items)
