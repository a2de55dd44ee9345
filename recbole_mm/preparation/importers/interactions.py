"""Reading a user's table of interactions."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.columns import Columns
from recbole_mm.preparation.importers import roles
from recbole_mm.preparation.importers.formats import Opener
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_lists
from recbole_mm.preparation.importers.times import read_times

ROLES = {
    "user": roles.USER,
    "item": roles.ITEM,
    "rating": roles.RATING,
    "time": roles.TIME,
    "part": roles.SPLIT,
    "domain": roles.DOMAIN,
}
_PARTS = {
    name: part
    for part, names in enumerate(["0 train training", "1 valid val validation dev", "2 test testing"])
    for name in names.split()
}


def open_interactions(
    path: Path, opener: Opener, chosen: Mapping[str, str | None], names: Sequence[str] | None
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
    columns = {role: name for role in ROLES if (name := ROLES[role].find(table, chosen[role]))}
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{path}: one column has two roles in {columns}.")
    return table, columns


def _one_row_an_item(cells: pd.DataFrame, column: str, separator: str) -> pd.DataFrame:
    items = Dialect(seq_separator=separator).split(cells[column].str.strip("[]() ")).astype("string[pyarrow]")
    return cells.loc[items.index].assign(**{column: items.str.strip("'\"").array})


def read_rows(
    table: Columns, columns: Mapping[str, str], time_format: str | None, item_separator: str | None = None
) -> pd.DataFrame:
    """Return a column for each role. Ids and domains are categories, and `part` is 0, 1 or 2."""
    cells = table.read(list(columns.values()))
    for name in cells:
        if not isinstance(cells[name].dtype, pd.StringDtype):
            raise UserError(f"{table.path}: the column {name!r} holds lists.")
    if item_separator not in (None, roles.NONE):
        cells = _one_row_an_item(cells, columns["item"], str(item_separator))
        table.limit_rows(len(cells))
    rows: dict[str, Any] = {}
    for role, name in columns.items():
        column = cells.pop(name)
        if role in ("rating", "time"):
            table.refuse(column == "", f"{name} is empty (--{ROLES[role].flag}={roles.NONE} ignores the column)")
            rows[role] = table.numbers(column) if role == "rating" else read_times(table, column, time_format)
            continue
        codes, values = pd.factorize(column)
        # Codes count up in the order of first appearance, so each value's first line is where their maximum rises.
        distinct = pd.Series(
            values, column.index[np.maximum.accumulate(codes).searchsorted(range(len(values)))], name=name
        )
        if role == "item" and not item_separator:
            refuse_lists(table, distinct, len(codes), len(rows["user"].categories))
        if role == "part":
            parts = distinct.map(lambda value: _PARTS.get(re.sub(r"\.0+$", "", value.lower()), -1))
            table.refuse(parts < 0, f"{name} must be train, valid or test, or 0, 1 or 2", distinct)
            rows[role] = parts.to_numpy(np.int8)[codes]
        else:
            rows[role] = pd.Categorical.from_codes(codes, pd.Index(checked_ids(table, distinct).array))
    return pd.DataFrame(rows, copy=False)
