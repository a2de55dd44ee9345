"""Look after a folder of runs: see which is served, accept, pin or roll back one, and delete old ones."""

import math
import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.live.choice import Choice, JudgedRun, choose, is_one_run
from recbole_mm.io.live.decisions import Decisions, changing_decisions, read_decisions
from recbole_mm.io.run_folder import locked
from recbole_mm.serving.recommender import Recommender

_DELETING = ".deleting-"  # a run is first renamed, so that no server finds half of it


@dataclass(frozen=True)
class RunStatus:
    name: str
    finished: datetime
    status: str  # "served", "served, pinned", "passed", "held back", "rolled back", "damaged" or "deleted"
    reason: str = ""


def manage_runs(
    run: str | Path,
    *,
    accept: str | Path | None = None,
    pin: str | Path | None = None,
    unpin: bool = False,
    roll_back: bool = False,
    keep: int | None = None,
) -> list[RunStatus]:
    """Make at most one change to the folder of runs `run`, and return the status of its finished runs, newest first.

    A server on that folder follows within seconds. `accept` lets a run pass that was held back or rolled back. `pin`
    serves one run until `unpin`. `roll_back` goes from the served run to the one before, until a newer one passes.
    `keep` deletes all but so many of the newest runs, and never the served or the pinned one.
    """
    folder = Path(run)
    if sum([accept is not None, pin is not None, unpin, roll_back, keep is not None]) > 1:
        raise UserError("Give only one of accept, pin, unpin, roll_back and keep.")
    if is_one_run(folder):
        raise UserError(f"{folder} is one run. Name the folder that holds it and the other runs.")
    choice = choose(folder)
    deleted: list[JudgedRun] = []
    if accept is not None:
        _accept(folder, _named(choice, accept, "accept"))
    elif pin is not None:
        _pin(folder, _named(choice, pin, "pin").name)
    elif unpin:
        _pin(folder, None)
    elif roll_back:
        _roll_back(folder, choice)
    elif keep is not None:
        deleted = _prune(folder, choice, keep)
    return _statuses(choose(folder)) + [_status(old, "deleted") for old in deleted]


def _damage(run: JudgedRun) -> str:
    """Why the run cannot be opened, or ""."""
    try:
        Recommender(run.path)
    except Exception as error:  # damaged files can fail in any way
        return str(error) or repr(error)
    return ""


def _first_sound(runs: list[JudgedRun]) -> JudgedRun | None:
    return next((run for run in runs if not _damage(run)), None)


def _named(choice: Choice, given: str | Path, option: str) -> JudgedRun:
    """The sound run of this name, or at this path."""
    runs, name = {run.name: run for run in choice.runs}, Path(given).name
    if name not in runs:
        raise UserError(f"{option}: there is no finished run {name!r}.{suggestion(name, runs)} Runs: {listing(runs)}.")
    run = runs[name]
    if damage := run.reason if run.standing == "damaged" else _damage(run):
        raise UserError(f"{option}: {name} cannot be served. {damage}")
    return run


def _accept(folder: Path, run: JudgedRun) -> None:
    with changing_decisions(folder) as decisions:
        decisions.rolled_back.pop(run.name, None)
        decisions.accepted[run.name] = run.finished_ns


def _pin(folder: Path, name: str | None) -> None:
    with changing_decisions(folder) as decisions:
        decisions.pinned = name


def _roll_back(folder: Path, choice: Choice) -> None:
    if choice.pinned:
        raise UserError(f"roll_back: {choice.pinned} is pinned. Pin another run, or --unpin first.")
    served = _first_sound(choice.in_order_of_preference)
    earlier = [run for run in choice.in_order_of_preference if served and run.finished_ns < served.finished_ns]
    if served is None or _first_sound(earlier) is None:
        raise UserError(f"roll_back: {folder} has no earlier run to go back to.")
    # The newer runs that are not served go too. Held against an earlier run, one of them might pass.
    with changing_decisions(folder) as decisions:
        for run in choice.runs[: choice.runs.index(served) + 1]:
            decisions.rolled_back[run.name] = run.finished_ns


def _prune(folder: Path, choice: Choice, keep: int) -> list[JudgedRun]:
    if keep < 1:
        raise UserError(f"keep={keep}: keep at least 1 run.")
    passed = [run for run in choice.runs if run.standing == "passed"]
    # A server may not yet have taken up the newest run, and `unpin` must find one to serve.
    spared = {choice.pinned}
    if served := read_decisions(folder).served:
        spared.add(served.name)
    if newest_sound := _first_sound(passed):
        spared.add(newest_sound.name)
    doomed = [run for run in choice.runs[keep:] if run.name not in spared]
    with changing_decisions(folder) as decisions:
        _fix_verdicts(decisions, [run for run in choice.runs if run not in doomed])
    for run in reversed(doomed):
        _delete(run.path)
    return doomed


def _fix_verdicts(decisions: Decisions, kept: list[JudgedRun]) -> None:
    """Store the verdicts that rest on runs which are about to go, and forget those of the runs that go."""
    decisions.accepted = {run.name: run.finished_ns for run in kept if run.standing == "passed"}
    decisions.rolled_back = {run.name: run.finished_ns for run in kept if run.standing == "rolled back"}
    first_passed = min(decisions.accepted.values(), default=math.inf)
    for run in kept:
        if run.standing == "held back" and run.finished_ns < first_passed:  # nothing is left to hold it against
            decisions.rolled_back[run.name] = run.finished_ns


def _delete(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
        return
    with locked(path):  # refuses a run in which another process is working
        pass
    hidden = path.with_name(_DELETING + path.name)
    shutil.rmtree(hidden, ignore_errors=True)
    shutil.rmtree(path.rename(hidden))


def _status(run: JudgedRun, status: str, reason: str = "") -> RunStatus:
    return RunStatus(run.name, datetime.fromtimestamp(run.finished_ns / 1e9).astimezone(), status, reason)


def _statuses(choice: Choice) -> list[RunStatus]:
    statuses = {run.name: _status(run, run.standing, run.reason) for run in choice.runs}
    for run in choice.in_order_of_preference:
        if damage := _damage(run):
            statuses[run.name] = _status(run, "damaged", damage)
            continue
        statuses[run.name] = _status(run, "served, pinned" if run.name == choice.pinned else "served")
        break
    return list(statuses.values())
