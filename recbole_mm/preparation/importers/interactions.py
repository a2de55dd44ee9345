"""Reading a user's table of interactions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.tables.cells import NO_NUMBER
from recbole_mm.io.tables.columns import Columns
from recbole_mm.io.tables.delimited import Table
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers import roles
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_lists
from recbole_mm.preparation.importers.times import read_times

ROLES = {
    "user": roles.USER,
    "item": roles.ITEM,
    "rating": roles.RATING,
    "time": roles.TIME,
    "part": roles.SPLIT,
    "domain": roles.DOMAIN,
    "kind": roles.KIND,
    "quantity": roles.QUANTITY,
    "order": roles.ORDER,
}
_PARTS = {
    name: part
    for part, names in enumerate(["0 train training", "1 valid val validation dev", "2 test testing"])
    for name in names.split()
}


def open_interactions(
    path: Path,
    opener: Opener,
    chosen: Mapping[str, str | None],
    names: Sequence[str] | None,
    item_separator: str | None = None,
) -> tuple[Columns, dict[str, str]]:
    """Return the table and its column for each role that it has. `names` stand in for a missing header."""

    def is_header(cells: list[str]) -> bool:
        return all(ROLES[role].matches(cells, chosen[role]) for role in ("user", "item"))

    def is_first_row(cells: list[str]) -> bool:
        if is_header(cells):
            raise UserError(f"{path} has a header, and --columns is for files without one.")
        return len(cells) >= len(names or ())

    expected = (
        f"lines of {len(names)} cells, as --columns says"
        if names
        else f"a header with {chosen['user'] or 'user_id'} and {chosen['item'] or 'item_id'}. Name other columns with "
        "--user_column and --item_column, or those of a file without a header with --columns=user,item,..."
    )
    table = opener.open(path, is_first_row if names else is_header, expected.removesuffix("."), names)
    if chosen["time"] == roles.ROW and roles.ROW not in table:
        chosen = {**chosen, "time": roles.NONE}
    columns = {role: name for role in ROLES if (name := ROLES[role].find(table, chosen[role]))}
    if isinstance(table, Table) and table.separator == item_separator:
        header = list(names or table.header)
        if table.position(columns["item"]) == len(header) - 1:
            table = replace(table, header=header, ends_in_list=True)
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{path}: one column has two roles in {columns}.")
    return table, columns


def _one_row_an_item(cells: pd.DataFrame, column: str, separator: str) -> pd.DataFrame:
    items = Dialect(seq_separator=separator).split(cells[column].str.strip("[]() ")).astype("string[pyarrow]")
    return cells.loc[items.index].assign(**{column: items.str.strip("'\"").array})


def _categories(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each row's code, and each code's value indexed by its first line. An empty cell has the code -1."""
    codes, values = pd.factorize(cells)
    codes = codes.astype(np.int32)
    # Codes count up in the order of first appearance, so each value's first line is where their maximum rises.
    firsts = np.maximum.accumulate(codes).searchsorted(np.arange(len(values), dtype=codes.dtype))
    distinct = pd.Series(values, cells.index[firsts], name=cells.name)
    if (empty := (distinct == "").to_numpy(bool)).any():
        codes, distinct = np.where(empty, -1, (~empty).cumsum() - 1).astype(np.int32)[codes], distinct[~empty]
    return codes, distinct


def read_rows(
    table: Columns, columns: Mapping[str, str], time_format: str | None, item_separator: str | None = None
) -> pd.DataFrame:
    """Return a column for each role. Ids, kinds and domains are categories, and `part` is 0, 1 or 2.

    A user, kind, quantity or order may be missing. Where there are kinds, some have no rating or concern no item.
    """
    cells = table.read(list(columns.values()))
    for name in cells:
        if not isinstance(cells[name].dtype, pd.StringDtype):
            raise UserError(f"{table.path}: the column {name!r} holds lists.")
    if item_separator not in (None, roles.NONE):
        cells = _one_row_an_item(cells, columns["item"], str(item_separator))
        table.limit_rows(len(cells))
    optional = {"user", "kind", "quantity", "order", *(("item", "rating") if "kind" in columns else ())}
    rows: dict[str, Any] = {}
    for role, name in columns.items():
        column = cells.pop(name)
        empty = column == ""
        if role not in optional:
            advice = "" if ROLES[role].required else f" (--{ROLES[role].flag}={roles.NONE} ignores the column)"
            table.refuse(empty, f"{name} is empty{advice}")
        if role == "time":
            rows[role] = read_times(table, column, time_format)
        elif role in ("rating", "quantity"):
            if role in optional:
                empty |= column.str.lower().isin(NO_NUMBER)
            rows[role] = np.full(len(column), np.nan)
            rows[role][~empty.to_numpy(bool)] = table.numbers(column[~empty] if empty.any() else column)
        else:
            codes, distinct = _categories(column)
            if role == "item" and not item_separator:
                refuse_lists(table, distinct, len(codes), len(rows["user"].categories))
            if role == "part":
                parts = distinct.map(lambda value: _PARTS.get(re.sub(r"\.0+$", "", value.lower()), -1))
                table.refuse(parts < 0, f"{name} must be train, valid or test, or 0, 1 or 2", distinct)
                rows[role] = parts.to_numpy(np.int8)[codes]
            else:
                distinct = distinct if role == "kind" else checked_ids(table, distinct)
                rows[role] = pd.Categorical.from_codes(codes, pd.Index(distinct.array))
        del column
        pa.default_memory_pool().release_unused()
    return pd.DataFrame(rows, copy=False)
