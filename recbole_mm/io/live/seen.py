"""How much a run was trained on. `run.json` has it under "seen", so that a run can be held against an earlier one."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from recbole_mm.errors import UserError
from recbole_mm.io.arrays import reading_arrays
from recbole_mm.io.domains import labelled, unflattened
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import RunFolder

# So many of the events at each end may have a stray date, such as 1970 or 2099, without moving the log's period.
_STRAY_SHARE = 0.01


@dataclass(frozen=True)
class Seen:
    """The training events of one domain. The times are None unless it is a log."""

    users: int
    items: int
    events: int
    first_time: float | None = None
    last_time: float | None = None
    early_time: float | None = None  # the first and the last time, were it not for stray dates
    late_time: float | None = None
    is_complete: bool = True  # False if an earlier release did not keep the times and the repeats

    @classmethod
    def of(cls, users: int, items: int, events: int, times: np.ndarray | None) -> Self:
        if times is None or not len(times):
            return cls(users, items, events)
        first, last = float(times.min()), float(times.max())
        early = float(np.quantile(times, _STRAY_SHARE, method="higher"))
        late = float(np.quantile(times, 1 - _STRAY_SHARE, method="lower"))
        return cls(users, items, events, first, last, early, late)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "is_complete"}


def seen_by(folder: RunFolder) -> dict[str, Seen]:
    """What a finished run was trained on, by domain."""
    manifest = folder.read_manifest()
    names = [field.name for field in fields(Seen)]
    try:
        if "seen" not in manifest:
            return _derived_from_result(folder)
        return {
            domain: Seen(**{name: stored[name] for name in names if name in stored})
            for domain, stored in manifest["seen"].items()
        }
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{folder.path} is damaged: it does not say how much it was trained on.") from error


def _derived_from_result(folder: RunFolder) -> dict[str, Seen]:
    """For the runs of releases that stored no "seen". Only those with a second stage kept repeats and times."""
    seen = {}
    signals = folder.path / "signals.npz"
    for domain, counts in unflattened(read_json(folder.result)["data"]).items():
        times = None
        if signals.is_file():
            with reading_arrays(signals) as arrays:
                times = arrays.get(labelled(domain, "histories_times"))
        if times is None:
            seen[domain] = Seen(counts["users"], counts["items"], counts["train"], is_complete=False)
        else:
            seen[domain] = Seen.of(counts["users"], counts["items"], len(times), times)
    return seen
