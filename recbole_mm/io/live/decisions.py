"""`serving.json` in a folder of runs: which runs were accepted, rolled back or pinned."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from recbole_mm.errors import UserError
from recbole_mm.io.files import read_json, write_json
from recbole_mm.io.live.seen import Seen

FORMAT = 1

_FILE = "serving.json"
_LOCK = ".serving.lock"
_SECONDS_TO_WAIT = 10  # for another process, which holds the lock for milliseconds


@dataclass(frozen=True)
class Baseline:
    """A run that passed, with all that is needed to hold a later one against it. It outlasts the run's folder."""

    name: str
    finished_ns: int
    seen: dict[str, Seen]


@dataclass
class Decisions:
    """A verdict is stored with the time at which its run finished, so a later run of the same name has none."""

    pinned: str | None = None
    served: Baseline | None = None  # the run that a server took up last
    accepted: dict[str, int] = field(default_factory=dict)  # by a person, or by a server that took the run up
    rolled_back: dict[str, int] = field(default_factory=dict)


def read_decisions(folder: Path) -> Decisions:
    path = folder / _FILE
    if not path.exists():
        return Decisions()
    content = read_json(path)
    if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
        raise UserError(f"{path} has format {content['format']}, and this recbole_mm reads {FORMAT}. Upgrade it.")
    try:
        served = content["served"]
        if served is not None:
            seen = {domain: Seen(**stored) for domain, stored in served["seen"].items()}
            served = Baseline(served["name"], served["finished_ns"], seen)
        return Decisions(content["pinned"], served, {**content["accepted"]}, {**content["rolled_back"]})
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and accept, pin or roll back again.") from error


@contextmanager
def changing_decisions(folder: Path) -> Iterator[Decisions]:
    """Yield the decisions, and store what the block makes of them. Other processes wait meanwhile."""
    try:
        lock = FileLock(folder / _LOCK, timeout=_SECONDS_TO_WAIT).acquire()
    except Timeout as error:
        raise UserError(f"Another process is changing {folder / _FILE}.") from error
    with lock:
        decisions = read_decisions(folder)
        before = asdict(decisions)
        yield decisions
        if asdict(decisions) != before:
            write_json(folder / _FILE, {"format": FORMAT, **asdict(decisions)})
