"""How often the items that a server listed were then taken."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.domains import MAIN
from recbole_mm.io.live.choice import served_run
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.preparation.history import read_events
from recbole_mm.preparation.importers.times import in_seconds, spelt
from recbole_mm.server.outcomes import Estimate, Group, Takings, difference_of, groups_of
from recbole_mm.server.trace import read_trace

_HOUR = 3600
_DAY = 24 * _HOUR


@dataclass(frozen=True)
class Outcomes:
    groups: list[Group]  # for each run, all its answers, and then those of each basis
    difference: Estimate | None  # of exactly two runs: the second's hit rate minus the first's
    notes: list[str]  # on what was left out


def outcomes(
    trace: str | Path | Iterable[str | Path],
    interactions: str | Path,
    run: str | Path,
    hours: float = 24,
    events: str | Iterable[str] | None = None,
    timezone: str | None = None,
    domain: str | None = None,
) -> Outcomes:
    """Join the answers in `trace` with the events of `interactions` that follow them within `hours`.

    The export is read as `prepare` read the data of `run`, which may be a folder of runs. `events` are the kinds that
    count: by default the dataset's target events, or else all positive ones. `timezone` is that of an export whose
    times are local and have no offset.
    """
    if not 0 < hours < math.inf:
        raise UserError(f"hours={hours}: give a number above 0.")
    export, notes = Path(interactions), list[str]()
    folder = RunFolder(served_run(run))
    recipe = _recipe(folder, domain)
    rows = _dated_events(export, read_events(export, recipe, Dialect.of(folder.read_settings())), timezone, notes)
    takings = Takings(rows[_counting(export, rows, events, recipe)])

    paths = [trace] if isinstance(trace, str | Path) else trace
    answers = _joined(list(map(Path, paths)), takings, hours * _HOUR, notes)
    answers = _covered(answers, export, rows["time"], hours, notes)
    if not answers["user"].isin(rows["user"].unique()).any():
        notes.append(f"No user of the trace, such as {answers['user'].iloc[0]!r}, is in {export}. Do the ids differ?")

    by_run = [part for _, part in answers.groupby("run", sort=False)]
    difference = difference_of(*by_run) if len(by_run) == 2 else None
    return Outcomes(groups_of(answers), difference, notes)


def _recipe(folder: RunFolder, domain: str | None) -> Mapping[str, Any]:
    recipes = folder.read_manifest().get("recipes", {})
    if domain is not None and domain not in recipes:
        raise UserError(f"domain={domain!r}: {folder.path} has no such domain.")
    return recipes.get(domain or MAIN) or recipes.get(domain or "target", {})


def _dated_events(export: Path, rows: pd.DataFrame, timezone: str | None, notes: list[str]) -> pd.DataFrame:
    """The rows that have a time, which is then in seconds since 1970."""
    rows = rows.dropna(subset="time") if "time" in rows else rows[:0]
    if rows.empty or in_seconds(rows["time"].to_numpy()) is None:
        raise UserError(f"{export} has no events with dates, so it does not show what came after an answer.")
    times = rows["time"].to_numpy(float)
    if not (times % _DAY).any():
        notes.append(f"{export} has no times of day, so each event counts as the last of its day.")
        times = times + _DAY - 1
    return rows.assign(time=times if timezone is None else _from_local(times, timezone))


def _from_local(times: np.ndarray, timezone: str) -> np.ndarray:
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise UserError(f"timezone={timezone!r} is unknown. Write it as in Europe/Berlin.") from error
    is_summer_time = np.zeros(len(times), bool)  # of the hour that occurs twice, take the later one
    dates = pd.to_datetime(times, unit="s").tz_localize(zone, ambiguous=is_summer_time, nonexistent="shift_forward")
    return (dates - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()


def _counting(
    export: Path, rows: pd.DataFrame, events: str | Iterable[str] | None, recipe: Mapping[str, Any]
) -> pd.Series:
    """Which rows mean that an item was taken."""
    present = rows["kind"].dropna().unique().tolist() if "kind" in rows else []
    if events is None:
        kinds = recipe.get("prepared_with", {}).get("target_events")
        if not (kinds and present):
            return rows["weight"] > 0
    else:
        kinds = [events] if isinstance(events, str) else list(events)
        absent = {kind.casefold() for kind in kinds} - {kind.casefold() for kind in present}
        if absent or not kinds:
            raise UserError(f"events: {export} has no event {listing(sorted(absent))}. It has: {listing(present)}.")
    wanted = {kind.casefold() for kind in kinds}
    return rows["kind"].isin([kind for kind in present if kind.casefold() in wanted])


def _joined(paths: list[Path], takings: Takings, seconds: float, notes: list[str]) -> pd.DataFrame:
    """A row for each answer to a user, oldest first, with the numbers of items that it listed and that were taken."""
    answers, left_out = {}, Counter[str]()
    for path in paths:
        for record in read_trace(path):
            if record is None:
                left_out["lines of the trace are cut off"] += 1
            elif record.get("user") is None:
                left_out["answers name no user"] += 1
            else:
                user, time, items = record["user"], record["time"], record["items"]
                taken = takings.count(user, items, math.floor(time), time + seconds)  # exports have whole seconds
                answers[record["request_id"]] = record["run"], record["basis"], user, time, len(items), taken
    if not answers:
        raise UserError(f"{listing(paths)} has no answer to a user. Send a `user` with each request, known or not.")
    notes += [f"Left out: {count:,} {what}." for what, count in left_out.items()]
    columns = ["run", "basis", "user", "time", "listed", "taken"]
    return pd.DataFrame(answers.values(), columns=columns).sort_values("time", kind="stable")


def _covered(answers: pd.DataFrame, export: Path, times: pd.Series, hours: float, notes: list[str]) -> pd.DataFrame:
    """The answers whose hours the export covers. The others would count as failures, above all the newest run's."""
    start, end = times.min(), _end_of(times)
    period = f"{export} runs from {spelt(start, True)} to {spelt(end, True)} UTC"
    hours_end = answers["time"] + hours * _HOUR
    overlaps = (answers["time"] <= end + 1) & (hours_end >= start)
    if not overlaps.any():
        first, last = (spelt(time, True) for time in (answers["time"].min(), answers["time"].max()))
        raise UserError(f"{period}, and the answers from {first} to {last}. Give an export that follows them.")
    covered = overlaps & (hours_end <= end)
    if not covered.any():
        notes.append(f"{period}, which is less than {hours:g} hours after any answer. The shares will still grow.")
        covered = overlaps
    if n_outside := int((~covered).sum()):
        notes.append(f"Left out: {n_outside:,} answers whose {hours:g} hours are not covered, since {period}.")
    return answers[covered]


def _end_of(times: pd.Series) -> float:
    """The last time, stray dates in the far future aside."""
    plausible = times[times <= pd.Timestamp.now("UTC").timestamp() + 365 * _DAY]
    return plausible.max() if len(plausible) else times.max()
