"""Reading a table of items for a trained run, as `prepare` read the one of `--items`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.tables.compression import format_of
from recbole_mm.preparation.formats.opener import REFUSED_SUFFIXES, TABLE_SUFFIXES, Opener
from recbole_mm.preparation.formats.values import text_column
from recbole_mm.preparation.importers.item_rows import ItemRows, ItemTables
from recbole_mm.preparation.importers.listings import LISTED_AT, listing_times

logger = logging.getLogger(__name__)


def is_item_table(path: Path, recipe: Mapping[str, Any]) -> bool:
    """Whether a path is for `read_item_table`, and not a file like those of a dataset folder, or pictures."""
    if path.is_dir():
        return any(path.rglob("*.parquet"))
    prepared = {Path(name).suffix.lower() for name in recipe.get("prepared_with", {}).get("items", ())}
    suffixes = {*TABLE_SUFFIXES, *REFUSED_SUFFIXES, ".txt", ".dat", ".tab", *prepared}
    return format_of(path) in suffixes - {".item", ".npy"}


def _load(path: Path, recipe: Mapping[str, Any], dialect: Dialect) -> ItemRows:
    """The table may be shaped like the prepared one, or have an obvious name for its ids."""
    flags = recipe.get("prepared_with", {})
    opener, item_column = Opener.as_prepared(flags, dialect.encoding), recipe.get("item_column", dialect.item)
    key = recipe.get("item_key", flags.get("item_key"))
    attempts = [(key, None), (None, None)]
    if "items_header" in flags:
        attempts.append((key, flags["items_header"]))
    errors = []
    for name, header in attempts:
        tables = ItemTables(opener, name, item_column)
        try:
            return tables.load(
                path, logger.warning, None, header, flags.get("text_columns", ()), recipe.get("item_group")
            )
        except UserError as error:
            errors.append(error)
    raise errors[0]


def read_item_table(path: Path, recipe: Mapping[str, Any], dialect: Dialect) -> ItemRows:
    """Return a table of items, read as a dataset's `recipe` says that its own was.

    If the table has the column that gave the dataset's dates of listing, it also gets `listed_at`.
    """
    table = _load(path, recipe, dialect)
    column = recipe.get("listed_column")
    if not column or column not in table:
        return table
    seconds = listing_times(table, column, recipe.get("prepared_with", {}).get("time_format"))
    cells = text_column(
        pa.array(seconds.round(), pa.int64(), from_pandas=True).cast(pa.large_string()), table.cells.index
    )
    name = table.names[table.position(LISTED_AT)] if LISTED_AT in table else LISTED_AT
    header = table.header if LISTED_AT in table else [*table.header, LISTED_AT]
    return replace(table, header=header, cells=table.cells.assign(**{name: cells.array}))
