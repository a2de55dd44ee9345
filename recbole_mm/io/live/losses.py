"""Whether a run has plainly lost data against an earlier one, as after a truncated export."""

from collections.abc import Mapping
from datetime import UTC, datetime

from recbole_mm.io.domains import MAIN
from recbole_mm.io.live.seen import Seen

# A rolling window or a quiet season takes a few percent a night. A drop of 30% at once is more likely an accident.
LEAST_SHARE_KEPT = 0.7
# A log may end a little earlier than the last one did, as when orders are cancelled: by this share of its period,
# and by three days at most.
_SLACK_SHARE = 0.05
_MOST_SLACK_SECONDS = 3 * 86_400
# The years 1973 to 2128. Other times, such as the numbers of rows, do not tell which of two logs is more recent.
_DATES = (1e8, 5e9)


def losses(new: Mapping[str, Seen], old: Mapping[str, Seen]) -> list[str]:
    """What the `new` run has lost in the domains that both have, as phrases such as "240 events against 2,400"."""
    found = []
    for domain in (name for name in old if name in new):
        place = "" if domain == MAIN else f" in the {domain} domain"
        phrases = _lost_counts(new[domain], old[domain]) + _lost_recency(new[domain], old[domain])
        found += [phrase + place for phrase in phrases]
    return found


def _lost_counts(new: Seen, old: Seen) -> list[str]:
    counts = {"users": (new.users, old.users), "items": (new.items, old.items)}
    if new.is_complete or not old.is_complete:  # else the new count may lack the repeats that the old one has
        counts["events"] = new.events, old.events
    return [
        f"{now:,} {name} against {before:,}"
        for name, (now, before) in counts.items()
        if now < LEAST_SHARE_KEPT * before
    ]


def _lost_recency(new: Seen, old: Seen) -> list[str]:
    if old.early_time is None or old.late_time is None or not _is_date(old.late_time):
        return []
    if new.early_time is None or new.late_time is None or new.last_time is None or not _is_date(new.late_time):
        return [f"no dates, against events up to {_day(old.late_time)}"] if new.is_complete else []
    # A last time far beyond the other events is a stray date, and must not hide that the log ends early.
    new_end = min(new.last_time, new.late_time + _SLACK_SHARE * (new.late_time - new.early_time))
    slack = min(_SLACK_SHARE * (old.late_time - old.early_time), _MOST_SLACK_SECONDS)
    if new_end >= old.late_time - slack:
        return []
    return [f"events up to {_day(new_end)} against {_day(old.late_time)}"]


def _is_date(time: float) -> bool:
    return _DATES[0] <= time <= _DATES[1]


def _day(time: float) -> str:
    return f"{datetime.fromtimestamp(min(time, _DATES[1]), UTC):%Y-%m-%d}"
