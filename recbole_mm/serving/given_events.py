"""The events that a request brings, in the user's own ids. They have one form, from Python, a file or HTTP."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.serving.ids import as_list

if TYPE_CHECKING:
    import pandas as pd

Event = str | int | Mapping[str, Any]  # an item's id, or {"item": id, "time": ..., "event": ...}
History = Event | Iterable[Event]  # oldest first

_FIELDS = ("item", "time", "event")


def _seconds(time: Any) -> float:
    """A number stays as it is. A date without a time zone is in UTC, as in `prepare`."""
    if time is None:
        return math.nan
    try:
        moment = (
            datetime.fromisoformat(time) if isinstance(time, str) and not time.replace(".", "").isdecimal() else time
        )
        if isinstance(moment, date):
            moment = moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if math.isfinite(seconds := float(moment)):
            return seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"history: the time {str(time)[:50]!r} is neither a number nor a date such as 2024-03-10T12:00:00.")


def events_of(history: History) -> list[Event]:
    """A history may be a single event."""
    return [history] if isinstance(history, Mapping) else as_list(history)


def _checked(event: Mapping[str, Any]) -> Mapping[str, Any]:
    if event.get("item") is None or not event.keys() <= set(_FIELDS):
        raise UserError(f"history: an event has an item, and may have a time and an event, not {listing(event)}.")
    return event


@dataclass(frozen=True, eq=False)
class GivenEvents:
    names: list[str]  # of their users
    owners: np.ndarray  # each event's position in `names`
    items: list[str]
    times: np.ndarray  # NaN where none is given
    kinds: list[str | None]
    weights: np.ndarray  # NaN where it follows from the kind

    @classmethod
    def of(cls, histories: Mapping[str, History]) -> Self:
        lists = [events_of(history) for history in histories.values()]
        events = [_checked(e) if isinstance(e, Mapping) else {"item": e} for own in lists for e in own]
        return cls(
            names=list(map(str, histories)),
            owners=np.arange(len(lists)).repeat(np.array([len(own) for own in lists], int)),
            items=[str(event["item"]) for event in events],
            times=np.array([_seconds(event.get("time")) for event in events], float),
            kinds=[None if event.get("event") is None else str(event["event"]) for event in events],
            weights=np.full(len(events), np.nan),
        )

    @classmethod
    def of_table(cls, rows: "pd.DataFrame") -> Self:
        """From what `preparation.history.read_events` gives."""
        owners, names = rows["user"].factorize()
        weights = rows["weight"].to_numpy(float)
        has_own_weights = "kind" in rows or not np.isin(weights, (0, 1)).all()
        kinds = rows["kind"].astype(object) if "kind" in rows else [None] * len(rows)
        return cls(
            names=list(names),
            owners=owners,
            items=rows["item"].tolist(),
            times=rows["time"].to_numpy(float) if "time" in rows else np.full(len(rows), np.nan),
            kinds=[kind if isinstance(kind, str) else None for kind in kinds],
            weights=weights if has_own_weights else np.where(weights > 0, np.nan, 0),
        )
