"""Whole runs as Ray tasks, several at once."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.cluster.worker import Worker
from recbole_mm.config.merging import Values
from recbole_mm.tuning.shared import Datasets


def train_on_ray(runs: Mapping[Path, Values], datasets: Datasets, cluster: Cluster) -> Iterator[tuple[Path, Any]]:
    """Train each run into its folder. As each ends, yield the folder with the run's result or its error."""
    share = cluster.share(len(runs), next(iter(runs.values()))["use_gpu"])
    import ray

    task = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus)(Worker.train)
    sent: dict[int, ray.ObjectRef] = {}  # runs that share a dataset share its copy in Ray's store
    running = {}
    for path, settings in runs.items():
        key = id(datasets.get(settings))
        if key not in sent:
            sent[key] = ray.put(datasets.by_holdout(settings))
        worker = Worker.create(settings["model"], cluster.node_id, share)
        running[task.remote(worker, settings, sent[key], path)] = path
    while running:
        [done], _ = ray.wait(list(running))
        path = running.pop(done)
        try:
            yield path, ray.get(done)
        except ray.exceptions.RayError as error:
            yield path, getattr(error, "cause", error)
