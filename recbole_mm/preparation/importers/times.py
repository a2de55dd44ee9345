"""The times of a log: reading them, and telling their unit."""

import numpy as np
import pandas as pd

from recbole_mm.io.tables.cells import starts_with_number
from recbole_mm.io.tables.columns import Columns

_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_YEAR_LAST = rf"(?:{_DAY}{_MONTH.replace('0?', '0')}|{_MONTH}{_DAY.replace('0?', '0')})(?:19|20)?\d\d"
_YEAR_FIRST = rf"(?:19|20)\d\d{_MONTH}{_DAY}".replace("0?", "0")
_EPOCH_SECONDS = (1e8, 4e9)  # 1973 to 2096


def read_times(table: Columns, cells: pd.Series, time_format: str | None) -> np.ndarray:
    """As `Columns.times`. Dates such as 31012024 are refused, since as numbers they would be in the wrong order."""
    if not time_format and starts_with_number(cells):

        def all_are(pattern: str) -> bool:
            return all(part.str.fullmatch(pattern).all() for part in (cells.iloc[:100], cells))

        if all_are(_YEAR_LAST) and not all_are(_YEAR_FIRST) and cells.str.len().max() > 5:
            cause = f"{cells.name} may hold dates without separators; give a --time_format such as %d%m%Y"
            table.refuse(cells != "", cause, cells)
    return table.times(cells, time_format)


def in_seconds(times: np.ndarray) -> np.ndarray | None:
    """Seconds since 1970, if the times' size shows their unit or they are dates such as 20240131."""
    middle = float(np.median(times[:: len(times) // 10_000 + 1]))
    for digits, form in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if times.dtype.kind == "i" and 1900 <= middle / 10 ** (digits - 4) < 2100:
            codes, distinct = pd.factorize(times)
            dates = pd.to_datetime(distinct.astype(str), format=form, errors="coerce")
            if not dates.hasnans:
                return (dates.asi8 / 1e9)[codes]
    for unit in (1, 10**3, 10**6, 10**9):
        if _EPOCH_SECONDS[0] <= middle / unit <= _EPOCH_SECONDS[1]:
            return times / unit if unit < 10**9 else times // unit + times % unit / unit
    return None


def spelt(time: float, is_date: bool) -> str:
    """A time for people."""
    return str(np.datetime64(int(np.clip(time, -1e15, 1e15)), "s")).replace("T", " ") if is_date else f"{time:,}"


def span(times: np.ndarray) -> str:
    """The first and the last time, for people."""
    if (seconds := in_seconds(times)) is None:
        return f"times from {times.min():,} to {times.max():,}"
    return f"dates from {spelt(seconds.min(), True)} to {spelt(seconds.max(), True)} UTC"
