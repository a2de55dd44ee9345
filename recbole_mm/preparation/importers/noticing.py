"""Telling a log's column of times from its first rows, where no name is obvious."""

import re
from collections.abc import Callable, Mapping

import pandas as pd

from recbole_mm.errors import listing
from recbole_mm.io.kinds import words
from recbole_mm.io.tables.cells import NO_NUMBER, holds_dates, look_like_dates
from recbole_mm.preparation.importers.times import are_serial_days, in_seconds

_TIME_NAME = re.compile(r"time|date|\b(?:ts|at|dt|day|epoch|when|datum|fecha)\b")
_DATE_NAME = re.compile(r"\b(?:date|datum|fecha)\b|datum$|^(?:order|event|invoice|purchase|transaction) ?(?:date|day)")
# Unlike `watch_time` or `time_on_page`, these names cannot be those of a duration.
_MOMENT_NAME = re.compile(
    rf"{_DATE_NAME.pattern}|time ?stamp|datetime|ed (?:at|on)$"
    r"|^(?:event|order|purchase|click|transaction) ?(?:time|ts)$"
)
_OTHER_DATE = re.compile(
    r"birth|\bdob\b|sign ?up|regist|join|release|publish|expir|\bship|deliver|\bdue\b|version|cancel|refund|fulfil"
    r"|\bfirst\b|\bprevious\b|offset|zone"
)
# Of several columns of times, the only one that fits the first of these patterns to fit any is the events'.
_PREFERRED = (r"^event time(?:stamp)?$", r"\bcreat|^(?:order|event|invoice|purchase|transaction) (?:date|time)")
_SAMPLE = 200
_MOST = 0.8  # the share of dates from which the other cells are faults, which reading the column then names
_DAYS = 10  # the first rows of a busy log may all be of a few days, and then say nothing
_REPEATS = 50  # rows that must repeat an id before a column counts as fixed for each id


def _holds_times(cells: pd.Series) -> bool:
    """Numbers, and cells such as 5.2.10 that need not be dates, count only under a name that speaks of time."""
    name = words(str(cells.name))
    dates = cells[look_like_dates(cells)]
    if len(dates) >= _MOST * len(cells):
        # A date that does not exist, such as 0000-00-00, must not hide the others.
        if not any(holds_dates(part) for part in (dates, dates.iloc[:1], dates.iloc[-1:])):
            return False
        return bool(_TIME_NAME.search(name)) or bool(dates.str.contains(r"\d{4}|\d:\d\d|\d/\d+/\d").all())
    numbers = pd.to_numeric(cells.str.replace(",", ".").astype(object), errors="coerce").dropna()
    if len(numbers) < _MOST * len(cells) or not _TIME_NAME.search(name):
        return False
    values = pd.to_numeric(numbers, downcast="integer").to_numpy()
    return in_seconds(values) is not None or (bool(_DATE_NAME.search(name)) and are_serial_days(values))


def is_fixed_for(cells: pd.Series, ids: pd.Series, min_repeats: int) -> bool:
    """Whether each id has one value, as an item has one day of release."""
    pairs = pd.DataFrame({"id": ids.array, "value": cells.array})[(ids != "").to_numpy(bool)]
    repeats = pairs["id"].duplicated().sum()
    return bool(repeats >= min_repeats and pairs.duplicated().sum() == repeats)


def notice_time_column(
    head: pd.DataFrame,
    columns: Mapping[str, str],
    has_format: bool,
    note: Callable[[str], None],
    ask: Callable[[str], None],
) -> str | None:
    """Return the unused column of the first rows that plainly holds the events' times. `ask` gets what is in doubt."""
    found, unread = [], []
    for name in head.columns.difference(list(columns.values()), sort=False):
        cells = head[name]
        filled = cells[~cells.str.lower().isin(NO_NUMBER)].iloc[:_SAMPLE]
        if filled.empty:
            continue
        holds_times = _holds_times(filled)
        if not (holds_times or _MOMENT_NAME.search(words(name))):
            continue
        is_fixed = any(is_fixed_for(cells, head[columns[role]], _REPEATS) for role in ("user", "item"))
        if _OTHER_DATE.search(words(name)) or (is_fixed and cells.nunique() > _DAYS):
            if holds_times:
                note(f"The dates in {name} do not seem to be those of the events. If they are: --time_column={name}")
        elif holds_times or has_format:
            found.append(name)
        else:
            unread.append((name, filled.iloc[0]))
    for pattern in _PREFERRED:
        if preferred := [name for name in found if re.search(pattern, words(name))]:
            found = preferred
            break
    if len(found) > 1:
        ask(f"has the columns {listing(found)}. Choose one, or none, with --time_column.")
    elif unread and not found:
        name, cell = unread[0]
        ask(
            f"has the column {name}, but {cell[:60]!r} is no date that can be read. Name it in --time_column, with a "
            "--time_format if it holds dates, or give --time_column=none."
        )
    return found[0] if len(found) == 1 else None
