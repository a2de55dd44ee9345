"""Reading the text of a user's table of items."""

import html
import re
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import first_of_each_id
from recbole_mm.io.tables.columns import RECIPES, Columns
from recbole_mm.io.tables.delimited import Table
from recbole_mm.io.tables.matching import match_ids, positions_in
from recbole_mm.preparation.importers import roles
from recbole_mm.preparation.importers.item_rows import ItemRows

MAX_TEXT = 10_000  # characters of a cell that are used
SCRIPT = r"(?:var \w+\s*=[^;]*;|.*\(new Date\(\)\)\.getTime\(\))"  # how some titles of Amazon 2018 start

_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1\s*>|\Z)|</?[a-zA-Z][^<>]*>", re.DOTALL | re.IGNORECASE)
_TEXT_NAME = r"title|headline|desc|(?:prod|item|article|display).*name"  # tried if no column has an obvious name
_NO_TEXT = re.compile(r"[\W_]*|#?n/a|nan|null|\\n", re.IGNORECASE)


def text_columns(table: Columns, key: str, chosen: Sequence[str] | None) -> list[str]:
    """The chosen columns, or else those with obvious names, titles first since encoders cut long text short."""
    if chosen is not None:
        return (
            []
            if [name.lower() for name in chosen] == [roles.NONE]
            else [table.names[table.position(name)] for name in chosen]
        )
    names = [table.names[table.position(name)] for name in roles.TEXT_NAMES if name in table]
    names = names or [name for name in table.usable_names if re.search(_TEXT_NAME, name, re.IGNORECASE)]
    return [name for name in names if name != key and table.type_of(name) != "float_seq"]


def _clean(cell: str) -> str:
    text = " ".join(normalize("NFC", html.unescape(_MARKUP.sub(" ", cell[:MAX_TEXT]))).split())
    return "" if _NO_TEXT.fullmatch(text) or re.match(SCRIPT, text) else text


def _refuse_swallowed_rows(table: Table, cells: pd.Series, absent: set[str]) -> None:
    """Two stray quotes make valid CSV in which the rows between them are part of one cell."""
    for line, cell in cells[cells.str.contains("\n", regex=False)].items():
        for inner in cell.split("\n")[1:]:
            if table.separator in inner and (item := inner.partition(table.separator)[0]) in absent:
                raise UserError(
                    f"{table.path}, line {line}: a stray quote makes the row of item {item!r} part of this cell."
                )


def read_texts(
    table: Columns, key: str, columns: Sequence[str], items: pd.Index, n_sold: int | None = None
) -> list[str]:
    """Return the joined text of each of `items`, which start with padding. It is empty for an item without any.

    Two different texts for one of the first `n_sold` items are refused. Each of the others keeps its first.
    """
    kept, examples = [], list[str]()
    for chunk in table.chunks([key, *columns]):
        examples = examples or chunk[key].iloc[:3].tolist()
        kept.append(chunk[match_ids(items, table.ids(chunk[key]).tolist()) > 0])
    if not examples:
        raise UserError(f"{table.path} has no rows.")
    rows = pd.concat(kept)
    positions = positions_in(items, table.path, rows[key].tolist() or examples)
    for name in columns:
        if not isinstance(rows[name].dtype, pd.StringDtype):
            raise UserError(
                f"{table.path}: the column {name!r} holds vectors. Name it in --vectors, and others in --text_columns."
            )
        if isinstance(source := table.source if isinstance(table, ItemRows) else table, Table):
            _refuse_swallowed_rows(source, rows[name], set(items.delete(positions)))
    cells = zip(*(rows[name].tolist() for name in columns), strict=True)
    joined = np.array([". ".join(dict.fromkeys(filter(None, map(_clean, row)))) for row in cells], object)
    is_sold = positions < (n_sold or len(items))
    try:
        first_of_each_id(table.path, rows[key][is_sold], joined[is_sold], table.unit)
    except UserError as error:
        raise UserError(f"{error} The table needs a row per item; {RECIPES} shows how to merge rows.") from None
    texts = np.full(len(items), "", object)
    texts[positions[::-1]] = joined[::-1]
    return ["", *texts[1:]]
