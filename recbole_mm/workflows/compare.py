"""Train several models on one split over several seeds, and report how they differ."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole_mm.config import registry
from recbole_mm.config.merging import Values, overridden
from recbole_mm.config.tunable import tunable_names
from recbole_mm.errors import UserError
from recbole_mm.io.cache import digest
from recbole_mm.io.files import comma_list, read_json
from recbole_mm.io.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.report import write_report
from recbole_mm.report.scores import Run
from recbole_mm.tuning.batch import Job, train_all
from recbole_mm.tuning.cluster import Cluster
from recbole_mm.tuning.entries import Entry, ablations, list_entries
from recbole_mm.tuning.jobs import Datasets, progress, shortest_form, showing_progress
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.space import model_space
from recbole_mm.tuning.trials import Plan, Search, claim, in_words
from recbole_mm.tuning.winner import find_winner


def compare(
    models: Sequence[str] | str,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    seeds: Sequence[int] = (1, 2, 3),
    ablate: bool = False,
    output_dir: str | Path | None = None,
    **search_options: Any,
) -> dict[str, Any]:
    """Return the `results` by model and seed, the significance `tests`, the `table` as text, and any `failures`.

    With `num_samples`, each model is first tuned with that many trials. Runs that `output_dir` holds are not repeated.
    The further keywords are those of `SearchOptions`.
    """
    given = dict(config_dict or {})
    output_dir = given.pop("output_dir", output_dir)
    models = [registry.resolved(model) for model in (comma_list(models) if isinstance(models, str) else models)]
    _check_choices(models, seeds, given)
    options = SearchOptions(**search_options)
    if options.search and options.num_samples is None:
        raise UserError("search needs num_samples, the number of trials that each model gets.")
    cluster, datasets = Cluster(options), Datasets()
    entries = list_entries(models, dataset, config_file_list or (), given, datasets)
    plans = [
        None if options.num_samples is None else Plan.create(model_space(e.config, e.fixed), options) for e in entries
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
                        jobs.append(Job(variant, settings, RunFolder(folder.absolute() / "runs" / name)))
        failures |= train_all(jobs, datasets, cluster if options.ray_address or cluster.node_id else None)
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


def _check_same_dataset(folder: Path, settings: Values, datasets: Datasets) -> None:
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


def _read_run(job: Job) -> Run:
    entry, names = job.entry, tunable_names(job.settings["model"]) - {"seed"}
    changed = {name: value for name, value in shortest_form(job.settings).items() if name in names}
    return Run(
        entry.label, entry.domain, entry.ablation_of, changed, entry.trials, job.folder, read_json(job.folder.result)
    )
