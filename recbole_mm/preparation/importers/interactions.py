"""Reading a user's table of interactions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.tables.cells import NO_NUMBER, printable
from recbole_mm.io.tables.columns import ALL_NAMES, RECIPES, Columns, NoHeader
from recbole_mm.io.tables.delimited import Table
from recbole_mm.preparation.formats.nested import Nested, Unnested, lists_to
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers import roles
from recbole_mm.preparation.importers.fates import as_numerals
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_lists, refuse_marked_items, refuse_records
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
    "weight": roles.WEIGHT,
    "order": roles.ORDER,
}
_MAX_WEIGHT = 1e30  # sums of weights must fit a float32
_PARTS = {
    name: part
    for part, names in enumerate(["0 train training", "1 valid val validation dev", "2 test testing"])
    for name in names.split()
}


def _missing_ids(path: Path, names: Sequence[str], chosen: Mapping[str, str | None]) -> UserError:
    """The error for a table that has no column of users, or none of items."""
    missing = [role for role in ("user", "item") if not ROLES[role].matches(names, chosen[role])]
    columns = listing(map(printable, names), ALL_NAMES)
    for role in missing:
        if name := chosen[role]:
            return UserError(f"{path} has no column {name!r}.{suggestion(name, names)} It has: {columns}.")
    flags = " and ".join(f"--{ROLES[role].flag}" for role in missing)
    if len(missing) == 2:
        advice = "If those are the cells of a row and not a header, name the columns, as in --columns=user,item,..."
    else:
        advice = f"If the {missing[0]}s are in another table, join the two first. {RECIPES} shows how"
        advice += ", and what to do with a column for each item." if missing == ["item"] else "."
    return UserError(f"{path} needs a header with user_id and item_id, or {flags}. It has: {columns}. {advice}")


def _unnested(table: Nested, chosen: Mapping[str, str | None]) -> Columns:
    """A row for each item, with the fields of the records that hold it."""
    everything = Unnested.of(table, table.fields())
    if not all(chosen[role] or ROLES[role].matches(everything.names, None) for role in ("user", "item")):
        for name in filter(None, (chosen["user"], chosen["item"])):
            everything.position(name)
        raise _missing_ids(table.path, everything.names, chosen)
    item = everything.field(str(roles.ITEM.find(everything, chosen["item"])))
    for path in item.lists:
        inner = {field.keys[len(path)].lower() for field in everything.fields if path in field.lists}
        if inner in ({"key", "value"}, {"name", "value"}):
            raise UserError(f"{table.path}: {'.'.join(path)} lists names and values. Pivot it first: see {RECIPES}.")
    beside = [field for field in everything.fields if field.lists == item.lists[: len(field.lists)]]
    return Unnested.of(table, beside, lists_to(item))


def find_columns(table: Columns, chosen: Mapping[str, str | None]) -> dict[str, str]:
    """The table's column for each role that is named in `chosen`, or has an obvious name."""
    if chosen["time"] == roles.ROW and roles.ROW not in table:
        chosen = {**chosen, "time": roles.NONE}
    item_column = str(roles.ITEM.find(table, chosen["item"]))
    columns = {role: name for role in ROLES if (name := ROLES[role].find(table, chosen[role], item_column))}
    if chosen["weight"]:  # a rating or a quantity may be named as the weight, and is then only that
        columns = {role: name for role, name in columns.items() if chosen[role] or name != columns.get("weight")}
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{table.path}: one column has two roles in {columns}.")
    return columns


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

    if names:
        table = opener.open(path, is_first_row, f"lines of {len(names)} cells, as --columns says", names)
    else:
        try:
            table = opener.open(path, is_header, "a header with user_id and item_id")
        except NoHeader as error:
            if len(error.cells) < 2:
                raise
            raise _missing_ids(path, error.cells, chosen) from None
    if isinstance(table, Nested):
        table = _unnested(table, chosen)
    columns = find_columns(table, chosen)
    for role, name in columns.items():
        if role != "item" and isinstance(table, Unnested) and table.field(name).is_list:
            raise UserError(f"{path}: {name} holds lists. Give each event a row first: see {RECIPES}.")
    if isinstance(table, Table) and table.separator == item_separator:
        header = list(names or table.header)
        if table.position(columns["item"]) == len(header) - 1:
            table = replace(table, header=header, ends_in_list=True)
    return table, columns


def read_cells(table: Columns, names: Sequence[str]) -> pd.DataFrame:
    cells = table.read(list(dict.fromkeys(names)))
    for name in cells:
        if not isinstance(cells[name].dtype, pd.StringDtype):
            raise UserError(f"{table.path}: the column {name!r} holds lists.")
    return cells


def one_row_an_item(table: Columns, cells: pd.DataFrame, column: str, separator: str) -> pd.DataFrame:
    """Repeat each row for the items that its cell in `column` lists."""
    refuse_records(table, cells[column])
    lists = cells[column].str.strip("[]() ").reset_index(drop=True)
    items = Dialect(seq_separator=separator).split(lists).astype("string[pyarrow]").str.strip("'\"")
    table.limit_rows(len(items))
    cells = cells.drop(columns=column).iloc[items.index].assign(**{column: items.array})
    if cells.empty:
        raise UserError(f"{table.path} has no row with an item in {column}.")
    refuse_marked_items(table, cells[column])
    return cells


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


def _numbers(table: Columns, cells: pd.Series) -> np.ndarray:
    """A column's numbers, with NaN where a cell says that there is none."""
    codes, distinct = _categories(cells)
    is_number = ~distinct.str.lower().isin(NO_NUMBER).to_numpy(bool)
    numbers = np.full(len(distinct) + 1, np.nan)  # the last is for the code -1
    numbers[:-1][is_number] = table.numbers(as_numerals(distinct[is_number]))
    return numbers[codes]


def _weights(table: Columns, cells: pd.Series) -> np.ndarray:
    numbers = _numbers(table, cells)
    table.refuse(pd.Series(numbers > _MAX_WEIGHT, cells.index), f"{cells.name} is too large for a weight", cells)
    return numbers.clip(min=0).astype(np.float32)


def _parts(table: Columns, cells: pd.Series) -> np.ndarray:
    codes, distinct = _categories(cells)
    parts = distinct.map(lambda value: _PARTS.get(re.sub(r"\.0+$", "", value.lower()), -1))
    table.refuse(parts < 0, f"{cells.name} must be train, valid or test, or 0, 1 or 2", distinct)
    return parts.to_numpy(np.int8)[codes]


def parse_rows(
    table: Columns,
    cells: pd.DataFrame,
    columns: Mapping[str, str],
    time_format: str | None = None,
    may_list_items: bool = True,
    are_dates: bool | None = None,
) -> pd.DataFrame:
    """Return a column for each role, and take it out of `cells` to free its memory.

    Ids, kinds and domains are categories, and `part` is 0, 1 or 2. Only a time, a part and a domain cannot be missing.
    With `may_list_items`, cells that look like lists of items are refused. `are_dates` is as in `read_times`.
    """
    rows: dict[str, Any] = {}
    for role, name in columns.items():
        column = cells.pop(name)
        if role in ("time", "part", "domain"):
            table.refuse(column == "", f"{name} is empty (--{ROLES[role].flag}={roles.NONE} ignores the column)")
        if role == "time":
            rows[role] = read_times(table, column, time_format, are_dates)
        elif role in ("rating", "quantity"):
            rows[role] = _numbers(table, column)
        elif role == "weight":
            rows[role] = _weights(table, column)
        elif role == "part":
            rows[role] = _parts(table, column)
        else:
            codes, distinct = _categories(column)
            if role in ("user", "item"):
                refuse_records(table, distinct)
            if role == "item" and may_list_items:
                refuse_lists(table, distinct, len(codes), len(rows["user"].categories))
            distinct = distinct if role == "kind" else checked_ids(table, distinct)
            rows[role] = pd.Categorical.from_codes(codes, pd.Index(distinct.array))
        del column
        pa.default_memory_pool().release_unused()
    return pd.DataFrame(rows, cells.index, copy=False)
