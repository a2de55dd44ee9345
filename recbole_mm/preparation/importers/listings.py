"""The date on which each item was listed."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import UserError
from recbole_mm.io.matching import match_ids
from recbole_mm.io.tables.cells import NO_NUMBER
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.importers import roles
from recbole_mm.preparation.importers.times import in_seconds, read_times

LISTED_AT = "listed_at"

_YEAR = r"(?:18|19|20)\d\d"


def _seconds(table: Columns, cells: pd.Series, time_format: str | None) -> np.ndarray:
    """The events' `time_format` is the second choice, since another system may have written the items."""
    cells = cells.mask(cells.str.fullmatch(_YEAR), cells + "-01-01")
    try:
        times = read_times(table, cells, None)
    except UserError:
        if not time_format:
            raise
        times = read_times(table, cells, time_format)
    seconds = in_seconds(times)
    if seconds is None:
        raise UserError(f"{table.path}: {cells.name} needs dates, or seconds since 1970, not {cells.iloc[0]!r}.")
    return seconds


def _listing_times(table: Columns, key: str, column: str, ids: list[str], time_format: str | None) -> pa.Array:
    rows = table.read([key, column])
    rows = rows[~rows[column].str.lower().isin(NO_NUMBER) & ~rows[column].str.startswith("0000-00-00")]
    times = np.full(len(ids) + 1, np.nan)
    if len(rows := rows.drop_duplicates(key)):
        times[match_ids(pd.Index(["", *ids]), rows[key].tolist())] = _seconds(table, rows[column], time_format)
    return pa.array(times[1:], from_pandas=True)


def with_listing_times(
    catalogue: pa.Table,
    table: Columns,
    key: str,
    chosen: str | None,
    time_format: str | None,
    note: Callable[[str], None],
) -> tuple[pa.Table, str | None]:
    """Add `listed_at` from the `chosen` column of `table`, or from an obvious one, and return that column's name."""
    obvious = roles.LISTED.matches(table.usable_names, None)
    column = roles.LISTED.find(table, chosen) if chosen else next(iter(obvious), None)
    times = None
    if column:
        try:
            times = _listing_times(table, key, column, catalogue["item_id"].to_pylist(), time_format)
        except UserError as error:
            if chosen:
                raise
            note(f"{column} is not taken for the date of listing. {error}")
    if LISTED_AT in catalogue.column_names:  # this name is kept for seconds since 1970
        names = [f"{name}_2" if name == LISTED_AT else name for name in catalogue.column_names]
        is_replaced = times is not None and column == LISTED_AT
        catalogue = catalogue.drop_columns(LISTED_AT) if is_replaced else catalogue.rename_columns(names)
    if times is None:
        return catalogue, None
    return catalogue.append_column(LISTED_AT, times), column
