"""Training the runs of a comparison, in turn or on Ray."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.cluster.runs import train_on_ray
from recbole_mm.comparison.entries import Entry
from recbole_mm.config.entry import restore_config
from recbole_mm.config.merging import Values
from recbole_mm.io.results import NEW_ITEMS
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.runs.conduct import train
from recbole_mm.tuning.progress import failure, in_words, progress
from recbole_mm.tuning.shared import Datasets


@dataclass(frozen=True)
class Job:
    entry: Entry
    settings: Values
    folder: RunFolder
    place: str = ""  # the dataset's name, among several

    @property
    def title(self) -> str:
        study = self.entry.study if self.entry.study == NEW_ITEMS else in_words(dict(self.entry.point))
        return ", ".join(filter(None, [self.place, self.entry.title, study, f"seed {self.settings['seed']}"]))


def train_all(jobs: list[Job], datasets: Datasets, cluster: Cluster | None) -> dict[str, str]:
    """Train what is not complete, and return why each job that failed did. Jobs with one folder are one run."""
    firsts = {job.folder.path: job for job in reversed(jobs)}
    jobs = [job for job in jobs if firsts[job.folder.path] is job]
    waiting = [job for job in jobs if not job.folder.result.is_file()]
    progress.info("%d runs: %d complete, %d to train", len(jobs), len(jobs) - len(waiting), len(waiting))
    runs = {job.folder.path: job.settings for job in waiting}
    outcomes = train_on_ray(runs, datasets, cluster) if cluster and runs else _train_in_turn(runs, datasets)
    failures = {}
    for count, (path, outcome) in enumerate(outcomes, 1):
        job = firsts[path]
        if isinstance(outcome, Exception):
            failures[job.title] = failure(outcome)
            progress.warning("[%d/%d] %s failed: %s", count, len(waiting), job.title, failures[job.title])
        else:
            score = f"valid {job.settings['valid_metric'].lower()} {outcome['best_valid_score']:.4f}"
            progress.info("[%d/%d] %s: %s in epoch %d", count, len(waiting), job.title, score, outcome["best_epoch"])
    return failures


def _train_in_turn(runs: Mapping[Path, Values], datasets: Datasets) -> Iterator[tuple[Path, Any]]:
    for path, settings in runs.items():
        config = restore_config(settings | {"state": "warning"})
        try:
            yield path, train(config, path, resume=True, datasets=datasets.of_stages(settings))
        except Exception as error:
            yield path, error
