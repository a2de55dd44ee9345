"""The date on which each item was listed."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import UserError
from recbole_mm.io.tables.cells import NO_NUMBER, starts_with_number
from recbole_mm.io.tables.columns import Columns
from recbole_mm.io.tables.matching import match_ids
from recbole_mm.preparation.importers import roles
from recbole_mm.preparation.importers.item_rows import ItemRows
from recbole_mm.preparation.importers.times import in_seconds, read_times

LISTED_AT = "listed_at"

_LATEST_SECOND = 1e10  # dates that are read as a larger number are in nanoseconds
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
    if not starts_with_number(cells):  # dates before 1973 do not show their unit
        return times / 1e9 if np.abs(times).max() > _LATEST_SECOND else times.astype(float)
    seconds = in_seconds(times)
    if seconds is None:
        raise UserError(f"{table.path}: {cells.name} needs dates, or seconds since 1970, not {cells.iloc[0]!r}.")
    return seconds


def _may_hold_dates(cells: pd.Series) -> bool:
    return bool(roles.LISTED.matches([str(cells.name)], None)) and bool(cells.str.contains(r"\d\d").any())


def listing_times(table: ItemRows, column: str, time_format: str | None) -> np.ndarray:
    """The seconds since 1970 in each row of a column, or NaN where it has none."""
    cells = table.read([column])[column].astype("string[pyarrow]")
    has_date = ~(cells.str.lower().isin(NO_NUMBER) | cells.str.startswith("0000-00-00")).to_numpy(bool)
    times = np.full(len(cells), np.nan)
    if has_date.any():
        times[has_date] = _seconds(table, cells[has_date], time_format)
    return times


def _by_item(table: ItemRows, times: np.ndarray, ids: list[str]) -> pa.Array:
    """The earliest of the `times` in the rows of each of the `ids`."""
    earliest = np.full(len(ids) + 1, np.nan)
    np.fmin.at(earliest, match_ids(pd.Index(["", *ids]), table.cells[table.key].tolist()), times)
    return pa.array(earliest[1:], from_pandas=True)


def with_listing_times(
    catalogue: pa.Table, table: ItemRows, chosen: str | None, time_format: str | None, note: Callable[[str], None]
) -> tuple[pa.Table, str | None]:
    """Add `listed_at` from the `chosen` column of `table`, or from an obvious one, and return that column's name."""
    if chosen:
        column = roles.LISTED.find(table, chosen)
    else:
        # `published` may also say yes or no.
        dated = [name for name, cells in table.cells.select_dtypes("string").items() if _may_hold_dates(cells)]
        column = next(iter(roles.LISTED.matches(dated, None)), None)
    times = None
    if column:
        try:
            times = _by_item(table, listing_times(table, column, time_format), catalogue["item_id"].to_pylist())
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
