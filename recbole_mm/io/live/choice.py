"""Which run of a folder of runs is to be served.

The choice follows from the files alone, so it is the same in every process and after a restart. The runs are judged
in the order in which they finished, each against the last one that passed. So a log may shrink slowly without end,
while a second bad night is still held against the last good one.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from recbole_mm.errors import UserError
from recbole_mm.io.live.decisions import Baseline, Decisions, read_decisions
from recbole_mm.io.live.losses import losses
from recbole_mm.io.live.seen import Seen, seen_by
from recbole_mm.io.run_folder import RunFolder

Standing = Literal["passed", "held back", "rolled back", "damaged"]

_REMEMBERED_RUNS = 4096  # over ten years of nights


@dataclass(frozen=True)
class JudgedRun:
    path: Path
    finished_ns: int  # when its `result.json` was modified
    standing: Standing
    reason: str = ""  # why it is held back or damaged

    @property
    def name(self) -> str:
        return self.path.name

    def as_baseline(self) -> Baseline:
        return Baseline(self.name, self.finished_ns, _seen(self.path.absolute(), self.finished_ns))


@dataclass(frozen=True)
class Choice:
    runs: list[JudgedRun]  # newest first
    pinned: str | None = None

    @property
    def in_order_of_preference(self) -> list[JudgedRun]:
        """The pinned run, and then those that passed, newest first. The first that can be opened is served."""
        pinned = [run for run in self.runs if run.name == self.pinned]
        return pinned + [run for run in self.runs if run.standing == "passed" and run.name != self.pinned]

    def objections(self, served: JudgedRun) -> list[str]:
        """Why the newest run, or the pinned one, does not count. Empty if that is `served`, or was a person's wish."""
        if self.pinned is not None:
            is_there = any(run.name == self.pinned for run in self.runs)
            return [] if is_there else [f"The pinned run {self.pinned} is gone."]
        newest = next((run for run in self.runs if run.standing != "rolled back"), served)
        return [newest.reason] if newest.reason else []


def is_one_run(path: Path) -> bool:
    """Whether `path` is a run folder, and not a folder of runs."""
    return RunFolder(path).manifest.exists()


def choose(path: Path) -> Choice:
    """Judge the finished runs in `path`. If it is itself a run, or a link to one, there is nothing to judge."""
    if is_one_run(path):
        if (finished_ns := _finished_ns(path)) is None:
            raise UserError(f"{path} has not finished. Finish it with --resume={path}.")
        return Choice([JudgedRun(path.resolve(), finished_ns, "passed")])
    folders = [folder for folder in path.iterdir() if not folder.name.startswith(".")] if path.is_dir() else []
    finished = sorted((time, folder) for folder in folders if (time := _finished_ns(folder)) is not None)
    if not finished:
        raise UserError(f"{path} is neither a run folder nor a folder with a finished run.")
    decisions = read_decisions(path)
    runs: list[JudgedRun] = []
    last_passed = None
    for finished_ns, folder in finished:
        baseline = last_passed or _served_before(finished_ns, decisions)
        runs.append(_judged(folder, finished_ns, baseline, decisions))
        if runs[-1].standing == "passed":
            last_passed = runs[-1].as_baseline()
    return Choice(runs[::-1], decisions.pinned)


def served_run(path: str | Path) -> Path:
    """The run that `serve --run=path` takes, provided that its arrays are sound."""
    choice = choose(Path(path))
    if not (preferred := choice.in_order_of_preference):
        raise nothing_to_serve(Path(path), choice)
    return preferred[0].path


def nothing_to_serve(path: Path, choice: Choice) -> UserError:
    newest = choice.runs[0]
    reason = newest.reason or f"{newest.name} was {newest.standing}."
    return UserError(f"{path} has no run to serve. {reason} `recbole-mm runs --accept` lets a sound run pass.")


def _finished_ns(folder: Path) -> int | None:
    try:
        return RunFolder(folder).result.stat().st_mtime_ns
    except OSError:
        return None


@lru_cache(_REMEMBERED_RUNS)
def _seen(folder: Path, finished_ns: int) -> dict[str, Seen]:
    """A server asks every second. The time tells a run from an earlier one in the same place."""
    return seen_by(RunFolder(folder))


def _served_before(finished_ns: int, decisions: Decisions) -> Baseline | None:
    """The run that was served last. It still counts when it has been deleted, with all before it."""
    served = decisions.served
    return served if served and served.finished_ns < finished_ns else None


def _judged(folder: Path, finished_ns: int, baseline: Baseline | None, decisions: Decisions) -> JudgedRun:
    if decisions.rolled_back.get(folder.name) == finished_ns:
        return JudgedRun(folder, finished_ns, "rolled back")
    try:
        seen = _seen(folder.absolute(), finished_ns)
    except (UserError, OSError) as error:
        return JudgedRun(folder, finished_ns, "damaged", f"{folder.name} cannot be read: {error}")
    if baseline is None or decisions.accepted.get(folder.name) == finished_ns:
        return JudgedRun(folder, finished_ns, "passed")
    if lost := losses(seen, baseline.seen):
        reason = f"{folder.name} is held back, since it has lost data that {baseline.name} had: {'; '.join(lost)}."
        return JudgedRun(folder, finished_ns, "held back", reason)
    return JudgedRun(folder, finished_ns, "passed")
