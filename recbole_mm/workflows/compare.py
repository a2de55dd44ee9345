"""Train several models over several seeds, on one split of each dataset, and report how they differ."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.cluster.search import find_winner
from recbole_mm.comparison.batch import Job, train_all
from recbole_mm.comparison.entries import Entry, list_entries
from recbole_mm.comparison.experiment import Experiment
from recbole_mm.comparison.report import write_report
from recbole_mm.comparison.report.scores import Run
from recbole_mm.comparison.studies import changes_of
from recbole_mm.config.merging import Values, merged, overridden
from recbole_mm.config.tunable import tunable_names
from recbole_mm.errors import UserError, listing
from recbole_mm.io.cache import digest
from recbole_mm.io.files import read_json
from recbole_mm.io.results import MAIN_STUDY
from recbole_mm.io.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.progress import in_words, progress, showing_progress
from recbole_mm.tuning.search import Plan, Search, claim
from recbole_mm.tuning.shared import Datasets, shortest_form
from recbole_mm.tuning.space import model_space


def compare(
    models: Sequence[str] | str = (),
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    datasets: Sequence[str] | str | None = None,
    reference: str | None = None,
    experiment: str | Path | Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
    ablate: bool = False,
    output_dir: str | Path | None = None,
    **search_options: Any,
) -> dict[str, Any]:
    """Return the `results` by model and seed, the significance `tests`, the `table` as text, and any `failures`.

    `experiment` is a YAML file or its content, over which the other arguments win. With `num_samples`, each model is
    first tuned with that many trials. Runs that `output_dir` holds are not repeated. The further keywords are those of
    `SearchOptions`.
    """
    if dataset and datasets:
        raise UserError("Give dataset or datasets, not both.")
    given = dict(config_dict or {})
    chosen: Values = {"models": models, "datasets": [dataset] if dataset else datasets, "reference": reference}
    chosen |= {"output_dir": given.pop("output_dir", output_dir), "config_files": config_file_list}
    whole = Experiment.read(experiment, settings=given, seeds=seeds, ablate=ablate, **chosen)
    whole.resolve()
    options = replace(SearchOptions(num_samples=whole.num_samples), **search_options)
    if options.search and options.num_samples is None:
        raise UserError("search needs num_samples, the number of trials that each model gets.")
    cluster, data = Cluster(options), Datasets()
    entries = list(_entries(whole, data))
    changes = [changes_of(entry, whole, data) for _, entry in entries]
    is_tuned = options.num_samples is not None
    plans = [Plan.create(model_space(e.config, e.fixed), options) if is_tuned else None for _, e in entries]
    places, (_, first) = list(dict.fromkeys(place for place, _ in entries)), entries[0]
    folder = whole.output_dir or fresh_folder(first.config["checkpoint_dir"], f"compare-{Path(places[0]).name}")
    failures: dict[str, str] = {}
    with locked(folder), showing_progress(first.settings["state"]), cluster:
        claim(folder / "comparison.json", {})
        _check_same_dataset(folder, [entry.settings for _, entry in entries], data)
        progress.info("Comparing in %s. If interrupted, add --output_dir=%s to go on.", folder, folder)
        jobs = []
        for (place, untuned), plan, own in zip(entries, plans, changes, strict=True):
            for entry in [c.of(tuned) for tuned in _tuned(untuned, plan, folder, data, cluster, failures) for c in own]:
                identity = data.identity(entry.settings)
                for seed in whole.seeds:
                    path = (
                        folder.absolute()
                        / "runs"
                        / _folder_name(f"{entry.title} seed {seed}", identity | {"seed": seed})
                    )
                    jobs.append(
                        (place, Job(entry, entry.settings | {"seed": seed}, RunFolder(path), place * (len(places) > 1)))
                    )
        failures |= train_all(
            [job for _, job in jobs], data, cluster if options.ray_address or cluster.node_id else None
        )
        cluster.close()

        runs = [_read_run(place, job) for place, job in jobs if job.folder.result.is_file()]
        if not any(run.study == MAIN_STUDY for run in runs):
            title, cause = next(iter(failures.items()))
            raise UserError(f"Every run failed. {title}: {cause}")
        return write_report(folder, runs, failures, whole.reference) | {"failures": failures, "output_dir": str(folder)}


def _entries(whole: Experiment, data: Datasets) -> Iterator[tuple[str, Entry]]:
    """Each entry, with the name of its dataset."""
    for place, own in (whole.datasets or {"": {}}).items():
        given = merged(whole.settings, own)
        entries = list_entries(whole.models, given.pop("dataset", place or None), whole.config_files, given, data)
        labels = list(dict.fromkeys(entry.label for entry in entries))
        if whole.reference and not {whole.reference, f"{whole.reference} (joined)"} & set(labels):
            raise UserError(f"reference={whole.reference!r}: name one of {listing(labels, 30)}.")
        yield from ((place or entry.settings["dataset"], entry) for entry in entries)


def _check_same_dataset(folder: Path, wanted: list[Values], datasets: Datasets) -> None:
    """Datasets may change, move or be added, but other ones would overwrite the first ones' table."""
    manifests = [RunFolder(path.parent).read_manifest() for path in folder.glob("runs/*/run.json")]
    if manifests and not any(
        manifest["dataset"] == settings["dataset"]
        and (
            manifest["settings"]["data_path"] == settings["data_path"]
            or manifest["fingerprint"]["interactions"] == datasets.get(settings).fingerprint()
        )
        for manifest in manifests
        for settings in wanted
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
        space = "; ".join(f"{name}: {own.kind} {own.arguments}" for name, own in plan.space.ranges.items())
        yield replace(entry, settings=overridden(entry.settings, winner.params), trials=plan.n_trials, space=space)


def _read_run(place: str, job: Job) -> Run:
    entry, names = job.entry, tunable_names(job.settings["model"]) - {"seed"}
    changed = {name: value for name, value in shortest_form(job.settings).items() if name in names}
    about = {
        name: getattr(entry, name) for name in ("label", "domain", "ablation_of", "study", "point", "trials", "space")
    }
    return Run(place, changed=changed, folder=job.folder, result=read_json(job.folder.result), **about)
