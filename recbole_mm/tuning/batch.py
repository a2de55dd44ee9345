"""Training the runs of a comparison, in turn or on Ray."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from recbole_mm.config.entry import restore_config
from recbole_mm.config.merging import Values
from recbole_mm.io.results import NEW_ITEMS
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.runs.conduct import train
from recbole_mm.tuning.cluster import Cluster
from recbole_mm.tuning.entries import Entry
from recbole_mm.tuning.jobs import Datasets, Worker, failure, progress
from recbole_mm.tuning.trials import in_words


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
    outcomes = _on_ray(waiting, datasets, cluster) if cluster and waiting else _in_turn(waiting, datasets)
    failures = {}
    for count, (job, outcome) in enumerate(outcomes, 1):
        if isinstance(outcome, Exception):
            failures[job.title] = failure(outcome)
            progress.warning("[%d/%d] %s failed: %s", count, len(waiting), job.title, failures[job.title])
        else:
            score = f"valid {job.settings['valid_metric'].lower()} {outcome['best_valid_score']:.4f}"
            progress.info("[%d/%d] %s: %s in epoch %d", count, len(waiting), job.title, score, outcome["best_epoch"])
    return failures


def _in_turn(jobs: list[Job], datasets: Datasets) -> Iterator[tuple[Job, Any]]:
    for job in jobs:
        config = restore_config(job.settings | {"state": "warning"})
        try:
            yield job, train(config, job.folder.path, resume=True, datasets=datasets.of_stages(job.settings))
        except Exception as error:
            yield job, error


def _on_ray(jobs: list[Job], datasets: Datasets, cluster: Cluster) -> Iterator[tuple[Job, Any]]:
    share = cluster.share(len(jobs), jobs[0].settings["use_gpu"])
    import ray

    task = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus)(Worker.train)
    stored: dict[int, ray.ObjectRef] = {}
    running = {}
    for job in jobs:
        dataset = datasets.get(job.settings)
        if id(dataset) not in stored:
            stored[id(dataset)] = ray.put(datasets.of_stages(job.settings))
        worker = Worker.create(job.settings["model"], cluster.node_id, share)
        running[task.remote(worker, job.settings, stored[id(dataset)], job.folder.path)] = job
    while running:
        [done], _ = ray.wait(list(running))
        job = running.pop(done)
        try:
            yield job, ray.get(done)
        except ray.exceptions.RayError as error:
            yield job, getattr(error, "cause", error)
