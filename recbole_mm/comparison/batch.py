"""Training the runs of a comparison, in turn or on Ray."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.cluster.runs import train_on_ray
from recbole_mm.comparison.entries import Entry
from recbole_mm.comparison.experiment import Experiment
from recbole_mm.config.entry import restore_config
from recbole_mm.config.merging import Values
from recbole_mm.io.cache import digest
from recbole_mm.io.results import NEW_ITEMS
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.runs.conduct import train
from recbole_mm.tuning.progress import failure, in_words, progress
from recbole_mm.tuning.shared import Datasets


@dataclass(frozen=True)
class Job:
    """An entry under one seed."""

    entry: Entry
    settings: Values
    folder: RunFolder
    title: str  # for the console

    @property
    def is_complete(self) -> bool:
        return self.folder.result.is_file()


def folder_name(title: str, identity: Values) -> str:
    """Other data, settings or code give another name, so nothing stale is reused and nothing is overwritten."""
    return "-".join([*re.findall(r"[A-Za-z0-9]+", title), digest(identity)[:12]])


def jobs_of(entry: Entry, experiment: Experiment, folder: Path, datasets: Datasets) -> Iterator[Job]:
    identity = datasets.identity(entry.settings)
    dataset = entry.dataset if len(experiment.datasets) > 1 else ""
    study = NEW_ITEMS if entry.study == NEW_ITEMS else in_words(entry.point)
    for seed in experiment.seeds:
        path = folder.absolute() / "runs" / folder_name(f"{entry.title} seed {seed}", identity | {"seed": seed})
        title = ", ".join(filter(None, [dataset, entry.title, study, f"seed {seed}"]))
        yield Job(entry, entry.settings | {"seed": seed}, RunFolder(path), title)


def _outcome_in_words(job: Job, result: Mapping[str, Any]) -> str:
    stages = " with two stages" if "first_stage_best_valid_result" in result else ""
    metric = job.settings["valid_metric"].lower()
    return f"valid {metric} {result['best_valid_score']:.4f}{stages} in epoch {result['best_epoch']}"


def train_all(jobs: list[Job], datasets: Datasets, cluster: Cluster | None) -> dict[str, str]:
    """Train what is not complete, and return why each job that failed did. Jobs with one folder are one run."""
    by_folder: dict[Path, Job] = {}
    for job in jobs:
        by_folder.setdefault(job.folder.path, job)
    waiting = {path: job.settings for path, job in by_folder.items() if not job.is_complete}
    progress.info("%d runs: %d complete, %d to train", len(by_folder), len(by_folder) - len(waiting), len(waiting))
    outcomes = train_on_ray(waiting, datasets, cluster) if cluster and waiting else _train_in_turn(waiting, datasets)
    failures = {}
    for count, (path, outcome) in enumerate(outcomes, 1):
        job = by_folder[path]
        if isinstance(outcome, Exception):
            failures[job.title] = failure(outcome)
            progress.warning("[%d/%d] %s failed: %s", count, len(waiting), job.title, failures[job.title])
        else:
            progress.info("[%d/%d] %s: %s", count, len(waiting), job.title, _outcome_in_words(job, outcome))
    return failures


def _train_in_turn(runs: Mapping[Path, Values], datasets: Datasets) -> Iterator[tuple[Path, Any]]:
    for path, settings in runs.items():
        config = restore_config(settings | {"state": "warning"})
        try:
            yield path, train(config, path, resume=True, datasets=datasets.by_holdout(settings))
        except Exception as error:
            yield path, error
