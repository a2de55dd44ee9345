"""A search: its plan, its trials, and the files from which it resumes."""

import json
import math
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from recbole_mm import __version__
from recbole_mm.config.merging import Values
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.domains import columns, unflattened
from recbole_mm.io.escaping import write_csv
from recbole_mm.io.files import read_json, write_json
from recbole_mm.io.run_folder import fresh_folder, is_unused
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.progress import in_words, progress
from recbole_mm.tuning.shared import Datasets
from recbole_mm.tuning.space import MAX_TRIALS, Point, Space

FORMAT = 2
METHODS = ("grid", "random", "bayes")

_DEFAULT_SAMPLES = 20
_FEWEST_RANDOM, _MOST_RANDOM = 3, 20  # trials before TPE proposes any; between these, a quarter of all


@dataclass
class Trial:
    """`stopped` is by ASHA. `failed` would fail again, as by diverging; `crashed` is tried again on resume."""

    number: int
    params: Point
    status: Literal["unfinished", "finished", "stopped", "failed", "crashed"] = "unfinished"
    valid_score: float | None = None  # the best so far
    best_epoch: int | None = None
    epochs: int = 0
    seconds: float = 0.0
    worker: str = ""
    error: str = ""
    valid_result: dict[str, Any] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)  # each validated epoch, with `valid_score` then


@dataclass(frozen=True)
class Plan:
    space: Space
    method: str
    n_trials: int
    grace_epochs: int  # before ASHA may stop a trial; 0 turns it off

    @classmethod
    def create(cls, space: Space, options: SearchOptions) -> "Plan":
        method, num_samples, grace_epochs = options.search, options.num_samples, options.grace_epochs
        if method is None:
            method = "grid" if num_samples is None and space.size < math.inf else "random"
        if method not in METHODS:
            raise UserError(f"There is no search {method!r}.{suggestion(method, METHODS)} Known: {listing(METHODS)}.")
        if method == "grid" and space.size > MAX_TRIALS:
            raise UserError(
                f"A grid takes choice and quniform ranges of at most {MAX_TRIALS:,} points. "
                "Narrow the space, or use search=random."
            )
        if num_samples is None:
            num_samples = MAX_TRIALS if method == "grid" else _DEFAULT_SAMPLES
        if not 1 <= num_samples <= MAX_TRIALS:
            raise UserError(f"num_samples={num_samples}: give 1 to {MAX_TRIALS:,}.")
        if grace_epochs < 0:
            raise UserError(f"grace_epochs={grace_epochs}: give a number of epochs, or 0 to stop no trial early.")
        return cls(space, method, int(min(num_samples, space.size)), grace_epochs)


def claim(manifest: Path, content: dict[str, Any]) -> None:
    """Start to use the manifest's folder, or check that it holds an earlier part of the same work."""
    content = json.loads(json.dumps({"format": FORMAT, **content}))
    if is_unused(manifest.parent):
        manifest.parent.mkdir(parents=True, exist_ok=True)
        write_json(manifest, content)
    if not manifest.is_file():
        raise UserError(f"{manifest.parent} is not empty and holds no {manifest.stem}. Name another output_dir.")
    found = read_json(manifest)
    changed = [name for name in found | content if name != "format" and found.get(name) != content.get(name)]
    if changed:
        raise UserError(
            f"{manifest.parent} holds a {manifest.stem} that differs in {listing(changed)}. Name another output_dir."
        )


def stored_trials(folder: Path) -> list[Trial]:
    return [Trial(**read_json(path)) for path in sorted(folder.glob("trials/[0-9]*.json"))]


def trial_table(trials: list[Trial]) -> list[dict[str, Any]]:
    """The rows of `trials.csv`."""
    return [
        {"trial": trial.number, "status": trial.status, **trial.params, "valid_score": trial.valid_score}
        | {f"valid_{name}": value for name, value in columns(unflattened(trial.valid_result)).items()}
        | {"best_epoch": trial.best_epoch, "epochs_run": trial.epochs, "seconds": round(trial.seconds, 2)}
        | {"worker": trial.worker, "error": trial.error}
        for trial in trials
    ]


class Search:
    """Keeps each trial in `trials/<number>.json`, beside its run folder. Nothing here ever sees a test score."""

    def __init__(self, folder: Path, settings: Values, plan: Plan, datasets: Datasets) -> None:
        self.folder, self.settings, self.plan = folder.absolute(), settings, plan
        self.sign = 1 if settings["valid_metric_bigger"] else -1
        claim(folder / "search.json", self.identity(settings, plan, datasets) | {"the release": __version__})
        (folder / "trials").mkdir(exist_ok=True)
        self.trials = stored_trials(folder)
        self._interrupted = [trial for trial in self.trials if trial.status in ("unfinished", "crashed")]

    @staticmethod
    def identity(settings: Values, plan: Plan, datasets: Datasets) -> dict[str, Any]:
        """All that must stay the same for a search to go on. The number of trials may grow."""
        return datasets.identity(settings) | {
            "the search space": plan.space.stored(),
            "search": plan.method,
            "grace_epochs": plan.grace_epochs,
        }

    @property
    def remaining(self) -> int:
        return len(self._interrupted) + max(0, self.plan.n_trials - len(self.trials))

    def run_folder(self, trial: Trial) -> Path:
        return self.folder / "trials" / f"{trial.number:05d}"

    def next_trial(self) -> Trial:
        """One that was interrupted, or else a new one."""
        if self._interrupted:
            trial = self._interrupted.pop(0)
            trial.status, trial.error = "unfinished", ""
        else:
            trial = Trial(len(self.trials) + 1, self._next_point())
            self.trials.append(trial)
        self.save(trial)
        return trial

    def _next_point(self) -> Point:
        space, tried = self.plan.space, [trial.params for trial in self.trials]
        untuned = {name: self.settings[name] for name in space.ranges}
        if not tried and untuned in space:  # encoding and decoding gives each value the type of its option
            return {name: values.decode(values.encode(untuned[name])) for name, values in space.ranges.items()}
        if self.plan.method == "grid":
            return space.next_on_grid(tried)
        return space.draw(tried, self.settings["seed"], self._losses() if self.plan.method == "bayes" else ())

    def _losses(self) -> list[tuple[Point, float]]:
        """What TPE learns from, once a quarter of the trials have ended. A failed trial counts as the worst."""
        losses = [(trial.params, self._loss(trial)) for trial in self.trials if trial.status in ("finished", "stopped")]
        if len(losses) < min(max(_FEWEST_RANDOM, self.plan.n_trials // 4), _MOST_RANDOM):
            return []
        worst = max(loss for _, loss in losses)
        return losses + [(trial.params, worst + 1) for trial in self.trials if trial.status == "failed"]

    def _loss(self, trial: Trial) -> float:
        return math.inf if trial.valid_score is None else -self.sign * trial.valid_score

    def leader(self) -> Trial | None:
        """The best on validation. One that ASHA stopped leads only if none has finished. Of equals, the first leads."""
        ended = [trial for trial in self.trials if trial.status in ("finished", "stopped")]
        return min(ended, key=lambda trial: (trial.status == "stopped", self._loss(trial)), default=None)

    def save(self, trial: Trial) -> None:
        write_json(self.run_folder(trial).with_suffix(".json"), asdict(trial))

    def end(self, trial: Trial) -> None:
        """Record a trial's outcome, and delete the checkpoints that can no longer win."""
        self.save(trial)
        self.write_table()
        leader = self.leader()
        for other in self.trials:
            if other is not leader and other.status in ("finished", "stopped", "failed"):
                for path in list(self.run_folder(other).rglob("*.pt")):
                    path.unlink()
        metric = self.settings["valid_metric"].lower()
        outcome = trial.error or f"valid {metric} {trial.valid_score:.4f}, {trial.epochs} epochs"
        total = max(self.plan.n_trials, len(self.trials))
        progress.info("Trial %d of %d %s (%s): %s", trial.number, total, trial.status, in_words(trial.params), outcome)

    def write_table(self) -> None:
        try:
            write_csv(self.folder / "trials.csv", pd.DataFrame(trial_table(self.trials), dtype=object))
        except PermissionError as error:  # on Windows, while a spreadsheet has it open
            progress.warning("%s is not updated: %s.", error.filename, error.strerror)

    def why_no_winner(self) -> str:
        return f"Every trial failed. The first: {self.trials[0].error}"

    def promote(self, trial: Trial) -> Path:
        """Copy a trial's run folder to `best`, unless it is there already. An earlier `best` is set aside."""
        best, note = self.folder / "best", self.folder / "trials" / "winner.json"
        if not (best.is_dir() and note.is_file() and read_json(note) == {"trial": trial.number}):
            note.unlink(missing_ok=True)
            if best.exists():
                best.rename(fresh_folder(str(self.folder), "former-best") / best.name)
            self.run_folder(trial).mkdir(exist_ok=True)
            shutil.copytree(self.run_folder(trial), best)
            write_json(note, {"trial": trial.number})
        return best
