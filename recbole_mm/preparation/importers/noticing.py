"""Telling a log's columns of times and of kinds from their first rows, where their names do not."""

import re
from collections.abc import Callable, Collection, Mapping

import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.io.tables.cells import holds_dates
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.importers import kinds
from recbole_mm.preparation.importers.interactions import ROLES
from recbole_mm.preparation.importers.times import in_seconds

_TIME_NAME = re.compile(r"time|date|\b(?:ts|at|dt|day|epoch|when)\b")
_OTHER_DATE = re.compile(r"birth|\bdob\b|sign ?up|regist|join|release|publish|expir|\bship|deliver|\bdue\b|version")
_SAMPLE = 200
_DAYS = 10  # the first rows of a busy log may all be of a few days, and then say nothing
_REPEATS = 50  # rows that must repeat an id before a column counts as fixed for each id


def _holds_times(cells: pd.Series) -> bool:
    """Numbers, and cells such as 5.2.10 that need not be dates, count only under a name that speaks of time."""
    is_named = bool(_TIME_NAME.search(kinds.words(str(cells.name))))
    if holds_dates(cells):
        return is_named or bool(cells.str.contains(r"\d{4}|\d:\d\d|\d/\d+/\d").all())
    numbers = pd.to_numeric(cells.astype(object), errors="coerce")
    return is_named and not numbers.hasnans and in_seconds(numbers.to_numpy()) is not None


def _describes(cells: pd.Series, ids: pd.Series) -> bool:
    """Whether each id has one value, as an item has one day of release."""
    pairs = pd.DataFrame({"id": ids, "value": cells})[ids != ""]
    repeats = pairs["id"].duplicated().sum()
    return bool(repeats >= _REPEATS and cells.nunique() > _DAYS and pairs.duplicated().sum() == repeats)


def notice_columns(
    table: Columns, columns: Mapping[str, str], wanted: Collection[str], note: Callable[[str], None]
) -> dict[str, str]:
    """Return an unused column for each of the `wanted` roles, `time` and `kind`, that one plainly has."""
    unused = [name for name in table.usable_names if name not in columns.values()]
    if not (wanted and unused):
        return {}
    ids = [columns["user"], columns["item"]]
    found: dict[str, list[str]] = {"time": [], "kind": []}
    head = next(table.chunks([*ids, *unused]), pd.DataFrame())
    for name, cells in head.iloc[:, 2:].select_dtypes("string").items():
        if (filled := cells[cells != ""]).empty:
            continue
        if "time" in wanted and _holds_times(filled.iloc[:_SAMPLE]):
            if _OTHER_DATE.search(kinds.words(name)) or any(_describes(cells, head[key]) for key in ids):
                note(f"The dates in {name} do not seem to be those of the events. If they are: --time_column={name}")
            else:
                found["time"].append(name)
        elif "kind" in wanted and kinds.holds_kinds(filled):
            found["kind"].append(name)
    for role, names in found.items():
        if len(names) > 1:
            raise UserError(
                f"{table.path} has the columns {listing(names)}. Choose one, or none, with --{ROLES[role].flag}."
            )
    return {role: names[0] for role, names in found.items() if names}
