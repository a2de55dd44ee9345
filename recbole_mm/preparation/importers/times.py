"""The times of a log: reading them, and telling their unit."""

import re

import numpy as np
import pandas as pd

from recbole_mm.io.tables.cells import starts_with_number
from recbole_mm.io.tables.columns import Columns

_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:19|20)\d\d"
_PADDED_DAY, _PADDED_MONTH = _DAY.replace("0?", "0"), _MONTH.replace("0?", "0")
_YEAR_FIRST = rf"{_YEAR}{_PADDED_MONTH}{_PADDED_DAY}?"
# Dates that read as numbers in the wrong order, each with a format that such dates may have.
_DATES_LIKE_NUMBERS = {
    rf"(?:{_DAY}{_PADDED_MONTH}|{_MONTH}{_PADDED_DAY})(?:19|20)?\d\d": "%d%m%Y",
    rf"{_MONTH}{_YEAR}": "%m%Y",
    rf"{_MONTH}[.,](?:19|20)\d\d?": "%m.%Y",
    rf"{_YEAR}[.,]{_MONTH}": "%Y.%m",
    rf"{_PADDED_DAY}\.{_PADDED_MONTH}\.?": "%d.%m",
}
_ROUNDED = r"\d[.,]\d{1,5}E\+(?:09|1\d)"  # a timestamp as a spreadsheet shows it
_SAMPLE = 100

_UNITS = (1, 10**3, 10**6, 10**9)  # seconds, milliseconds, microseconds and nanoseconds
_EPOCH_SECONDS = (1e8, 4e9)  # 1973 to 2096
_SECONDS_A_DAY = 86_400
_SECONDS_A_YEAR = 365 * _SECONDS_A_DAY
_SAME_ERA = 20 * _SECONDS_A_YEAR  # a time in another unit must land this near to the others
_SERIAL_DAYS = (29_221, 65_746)  # 1980 to 2080, as spreadsheets count days
_SERIAL_1970 = 25_569
_DATE_NAME = re.compile(r"date|datum|fecha|(?<![a-z])day", re.IGNORECASE)
_STRAY_SHARE = 0.01  # more dates than this, far from the rest, are a part of the log


def _all_match(cells: pd.Series, pattern: str) -> bool:
    return all(part.str.fullmatch(pattern).all() for part in (cells.iloc[:_SAMPLE], cells))


def _refuse_dates_like_numbers(table: Columns, cells: pd.Series) -> None:
    for pattern, time_format in _DATES_LIKE_NUMBERS.items():
        is_short_counter = time_format.startswith("%d%m") and cells.iloc[:_SAMPLE].str.len().max() <= 5
        if _all_match(cells, pattern) and not is_short_counter and not _all_match(cells, _YEAR_FIRST):
            cause = f"{cells.name} may hold dates that read as numbers; give a --time_format such as {time_format}"
            table.refuse(cells != "", cause, cells)
    if _all_match(cells.iloc[:_SAMPLE], _ROUNDED):
        table.refuse(cells != "", f"{cells.name} was rounded by a spreadsheet; export it with all its digits", cells)


def _middle(times: np.ndarray) -> float:
    """The median of a sample. It is one of the times, also where they are in two units."""
    return float(np.quantile(times[:: len(times) // 10_000 + 1], 0.5, method="lower"))


def _unit(time: float) -> int | None:
    return next((unit for unit in _UNITS if _EPOCH_SECONDS[0] <= time / unit <= _EPOCH_SECONDS[1]), None)


def are_serial_days(numbers: np.ndarray) -> bool:
    """Whether these may be dates as a spreadsheet stores them."""
    return _SERIAL_DAYS[0] <= _middle(numbers) <= _SERIAL_DAYS[1]


def _in_one_unit(times: np.ndarray) -> np.ndarray:
    """Turn times into seconds if they are in several units, as when a site and an app write to one log."""
    unit = _unit(_middle(times))
    if unit is None or _unit(times.min()) == _unit(times.max()) == unit:
        return times
    seconds, is_mixed = times / unit, False
    for other in _UNITS:
        fits = (np.abs(times / other - _middle(times) / unit) < _SAME_ERA) & (times / other >= _EPOCH_SECONDS[0])
        if other != unit and fits.any():
            seconds[fits], is_mixed = times[fits] / other, True
    return seconds if is_mixed else times


def _refuse_two_scales(table: Columns, cells: pd.Series, times: np.ndarray) -> None:
    """Refuse a column in which timestamps stand beside many numbers that are none, such as 0 or 20240131."""
    unit = _unit(_middle(times))
    if unit is None or _unit(times.min()) == _unit(times.max()) == unit:
        return
    seconds = times / unit
    too_early, too_late = seconds < _EPOCH_SECONDS[0], seconds > _EPOCH_SECONDS[1]
    plausible = seconds[~(too_early | too_late)]
    # A counter, or a very old log, passes the ends of the plausible times without a gap.
    is_odd = too_early & (plausible.min() - seconds.max(where=too_early, initial=0) > _SAME_ERA)
    is_odd |= too_late & (seconds.min(where=too_late, initial=np.inf) - plausible.max() > _SAME_ERA)
    if is_odd.mean() > _STRAY_SHARE and is_odd.sum() > 1:
        cause = f"{cells.name} holds timestamps, but not in {is_odd.sum():,} rows; write all times in one way"
        table.refuse(pd.Series(is_odd, cells.index), cause, cells)


def read_times(table: Columns, cells: pd.Series, time_format: str | None, are_dates: bool | None = None) -> np.ndarray:
    """As `Columns.times`, but numbers that are dates in disguise are converted or refused.

    `are_dates` says whether a number such as 45292 is a spreadsheet's date. By default it is one in a column that is
    named like a date, or that has fractions of days.
    """
    if time_format or not starts_with_number(cells):
        return table.times(cells, time_format)
    _refuse_dates_like_numbers(table, cells)
    times = table.times(cells)
    if are_dates is None:
        are_dates = bool(_DATE_NAME.search(str(cells.name))) or (times.dtype.kind == "f" and times.min() > _SERIAL_1970)
    if are_dates and are_serial_days(times):
        table.refuse(pd.Series(times > _EPOCH_SECONDS[0], cells.index), f"{cells.name} mixes days and seconds", cells)
        return np.round((times - _SERIAL_1970) * _SECONDS_A_DAY).astype(np.int64)
    times = _in_one_unit(times)
    _refuse_two_scales(table, cells, times)
    return times


def in_seconds(times: np.ndarray) -> np.ndarray | None:
    """Seconds since 1970, if the times' size shows their unit or they are dates such as 20240131."""
    middle = _middle(times)
    for digits, form in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if times.dtype.kind == "i" and 1900 <= middle / 10 ** (digits - 4) < 2100:
            codes, distinct = pd.factorize(times)
            dates = pd.to_datetime(distinct.astype(str), format=form, errors="coerce")
            if not dates.hasnans:
                return (dates.asi8 / 1e9)[codes]
    if (unit := _unit(middle)) is None:
        return None
    return times / unit if unit < 10**9 else times // unit + times % unit / unit


def stray_dates(seconds: np.ndarray) -> np.ndarray:
    """Mark the few dates that a gap parts from the others. The gap is longer than a year, and than the log."""
    sample = seconds[:: len(seconds) // 100_000 + 1]
    start = np.quantile(sample, _STRAY_SHARE, method="higher")
    end = np.quantile(sample, 1 - _STRAY_SHARE, method="lower")
    gap = max(end - start, _SECONDS_A_YEAR)

    def reach(tail: np.ndarray) -> float:
        """How far a tail of distances goes before its first gap."""
        distances = np.sort(np.append(tail, 0))
        gaps = np.flatnonzero(np.diff(distances) > gap)
        return distances[gaps[0]] if len(gaps) else np.inf

    too_late = seconds - end > reach(seconds[seconds > end] - end)
    too_early = start - seconds > reach(start - seconds[seconds < start])
    return too_late | too_early


def spelt(time: float, is_date: bool) -> str:
    """A time for people."""
    return str(np.datetime64(int(np.clip(time, -1e15, 1e15)), "s")).replace("T", " ") if is_date else f"{time:,}"


def span(times: np.ndarray) -> str:
    """The first and the last time, for people."""
    if (seconds := in_seconds(times)) is None:
        return f"times from {times.min():,} to {times.max():,}"
    return f"dates from {spelt(seconds.min(), True)} to {spelt(seconds.max(), True)} UTC"
