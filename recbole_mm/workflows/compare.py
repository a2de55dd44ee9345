"""Train several models on one split over several seeds, and report how they differ."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recbole_mm.bridge.config import overridden, restore_config
from recbole_mm.bridge.tunable import tunable_names
from recbole_mm.data.cache import digest
from recbole_mm.data.files import read_json
from recbole_mm.data.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.errors import UserError
from recbole_mm.workflows.cluster import Cluster
from recbole_mm.workflows.entries import Entry, ablations, list_entries
from recbole_mm.workflows.jobs import Datasets, Settings, Worker, failure, progress, shortest_form, showing_progress
from recbole_mm.workflows.report import write_report
from recbole_mm.workflows.report.scores import Run
from recbole_mm.workflows.search_space import model_space
from recbole_mm.workflows.train import train
from recbole_mm.workflows.trials import Plan, Search, claim, in_words
from recbole_mm.workflows.tune import find_winner


@dataclass(frozen=True)
class _Job:
    entry: Entry
    settings: Settings
    folder: RunFolder

    @property
    def title(self) -> str:
        return f"{self.entry.title}, seed {self.settings['seed']}"


def compare(
    models: Sequence[str] | str,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    seeds: Sequence[int] = (1, 2, 3),
    ablate: bool = False,
    num_samples: int | None = None,
    search: str | None = None,
    grace_epochs: int = 10,
    ray_address: str | None = None,
    cpus_per_trial: int | None = None,
    gpus_per_trial: float | None = None,
    output_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Return the `results` by model and seed, the significance `tests`, the `table` as text, and any `failures`.

    With `num_samples`, each model is first tuned with that many trials. Runs that `output_dir` holds are not repeated.
    """
    given = dict(config_dict or {})
    output_dir = given.pop("output_dir", output_dir)
    models = models.split(",") if isinstance(models, str) else list(models)
    _check_choices(models, seeds, given)
    if search and num_samples is None:
        raise UserError("search needs num_samples, the number of trials that each model gets.")
    cluster, datasets = Cluster(ray_address, cpus_per_trial, gpus_per_trial), Datasets()
    entries = list_entries(models, dataset, config_file_list or (), given, datasets)
    plans = [
        None if num_samples is None else Plan.create(model_space(e.config, e.fixed), search, num_samples, grace_epochs)
        for e in entries
    ]
    config = entries[0].config
    folder = Path(output_dir or fresh_folder(config["checkpoint_dir"], f"compare-{Path(config['data_path']).name}"))
    failures: dict[str, str] = {}
    with locked(folder), showing_progress(entries[0].settings["state"]), cluster:
        claim(folder / "comparison.json", {})
        _check_same_dataset(folder, entries[0].settings, datasets)
        progress.info("Comparing in %s. If interrupted, add --output_dir=%s to go on.", folder, folder)
        jobs = []
        for untuned, plan in zip(entries, plans, strict=True):
            for entry in _tuned(untuned, plan, folder, datasets, cluster, failures):
                for variant in [entry, *(ablations(entry, datasets) if ablate else ())]:
                    for settings in (variant.settings | {"seed": seed} for seed in seeds):
                        name = _folder_name(f"{variant.title} seed {settings['seed']}", datasets.identity(settings))
                        jobs.append(_Job(variant, settings, RunFolder(folder.absolute() / "runs" / name)))
        failures |= _train_all(jobs, datasets, cluster if ray_address or cluster.node_id else None)
        cluster.close()

        runs = [_read_run(job) for job in jobs if job.title not in failures]
        if not runs:
            title, cause = next(iter(failures.items()))
            raise UserError(f"Every run failed. {title}: {cause}")
        return write_report(folder, runs, failures) | {"failures": failures, "output_dir": str(folder)}


def _check_choices(models: Sequence[str], seeds: Sequence[int], given: Mapping[str, Any]) -> None:
    for name, values in (("models", models), ("seeds", seeds)):
        if not values or len(set(values)) < len(values):
            raise UserError(f"{name}={','.join(map(str, values))}: name one or more, each once.")
    if not all(isinstance(seed, int) and 0 <= seed < 2**32 for seed in seeds):
        raise UserError(f"seeds={','.join(map(str, seeds))}: a seed is a whole number from 0 to 2^32 - 1.")
    for name in ("model", "seed"):
        if name in given:
            raise UserError(f"compare takes {name}s, not {name}.")


def _check_same_dataset(folder: Path, settings: Settings, datasets: Datasets) -> None:
    """A dataset may change or move, but another one would overwrite the first one's table."""
    manifests = [RunFolder(path.parent).read_manifest() for path in folder.glob("runs/*/run.json")]
    if manifests and not any(
        manifest["dataset"] == settings["dataset"]
        and (
            manifest["settings"]["data_path"] == settings["data_path"]
            or manifest["fingerprint"]["interactions"] == datasets.get(settings).fingerprint()
        )
        for manifest in manifests
    ):
        other = Path(manifests[0]["settings"]["data_path"], manifests[0]["dataset"])
        raise UserError(f"{folder} holds a comparison on another dataset, {other}. Name another output_dir.")


def _folder_name(title: str, identity: dict[str, Any]) -> str:
    """Other data or settings give another name, so nothing stale is reused and nothing is overwritten."""
    return "-".join([*re.findall(r"[A-Za-z0-9]+", title), digest(identity)[:12]])


def _tuned(
    entry: Entry, plan: Plan | None, folder: Path, datasets: Datasets, cluster: Cluster, failures: dict[str, str]
) -> Iterator[Entry]:
    """The entry with the settings that win on validation, or nothing if all its trials fail."""
    if plan is None or not plan.space.ranges:
        yield entry
        return
    identity = Search.identity(entry.settings, plan, datasets) | {"trials": plan.n_trials}
    with locked(path := folder / "tuning" / _folder_name(entry.title, identity)):
        search = Search(path, entry.settings, plan, datasets)
        winner = find_winner(search, datasets, cluster)
    if winner is None:
        failures[f"{entry.title}, tuning"] = search.why_no_winner()
    else:
        progress.info("%s: chose %s", entry.title, in_words(winner.params))
        yield replace(entry, settings=overridden(entry.settings, winner.params), trials=plan.n_trials)


def _train_all(jobs: list[_Job], datasets: Datasets, cluster: Cluster | None) -> dict[str, str]:
    """Train what is not complete, and return why each job that failed did."""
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


def _in_turn(jobs: list[_Job], datasets: Datasets) -> Iterator[tuple[_Job, Any]]:
    for job in jobs:
        config = restore_config(job.settings | {"state": "warning"})
        try:
            yield job, train(config, job.folder.path, resume=True, dataset=datasets.get(job.settings))
        except Exception as error:
            yield job, error


def _on_ray(jobs: list[_Job], datasets: Datasets, cluster: Cluster) -> Iterator[tuple[_Job, Any]]:
    share = cluster.share(len(jobs), jobs[0].settings["use_gpu"])
    import ray

    task = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus)(Worker.train)
    stored: dict[int, Any] = {}
    running = {}
    for job in jobs:
        dataset = datasets.get(job.settings)
        if id(dataset) not in stored:
            stored[id(dataset)] = ray.put(dataset)
        worker = Worker.create(job.settings["model"], cluster.node_id, share)
        running[task.remote(worker, job.settings, stored[id(dataset)], job.folder.path)] = job
    while running:
        [done], _ = ray.wait(list(running))
        job = running.pop(done)
        try:
            yield job, ray.get(done)
        except ray.exceptions.RayError as error:
            yield job, getattr(error, "cause", error)


def _read_run(job: _Job) -> Run:
    entry, names = job.entry, tunable_names(job.settings["model"]) - {"seed"}
    changed = {name: value for name, value in shortest_form(job.settings).items() if name in names}
    return Run(
        entry.label, entry.domain, entry.ablation_of, changed, entry.trials, job.folder, read_json(job.folder.result)
    )
