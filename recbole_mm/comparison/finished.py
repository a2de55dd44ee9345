"""What the report needs to know of a finished run, beyond its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_mm.comparison.batch import Job
from recbole_mm.comparison.entries import Entry
from recbole_mm.comparison.report.runs import Domain, Run, Tuning
from recbole_mm.config.entry import stored_settings
from recbole_mm.config.folders import dataset_folder
from recbole_mm.config.merging import Values
from recbole_mm.config.tunable import own_names, tunable_names
from recbole_mm.io.domains import MAIN, PAIR
from recbole_mm.io.files import read_json, read_yaml
from recbole_mm.runs.conduct import holdouts
from recbole_mm.tuning.progress import in_words
from recbole_mm.tuning.search import stored_trials
from recbole_mm.tuning.shared import Datasets, shortest_form

# The settings of training that a paper names even where they are defaults.
_OF_GRADIENT_STEPS = ("learner", "learning_rate", "weight_decay", "train_batch_size", "max_steps_per_epoch")


def domain_names(dataset: str, source: str, target: str) -> tuple[str, str]:
    """What to call two domains, from the names of their datasets."""
    if source == target:  # two selections of one dataset
        return PAIR
    if source.split("_")[::-1] == target.split("_"):  # the papers' pairs, such as sport_phone and phone_sport
        return source.partition("_")[0], target.partition("_")[0]
    return source.removeprefix(f"{dataset}_"), target.removeprefix(f"{dataset}_")  # `prepare` writes media_books


def _domains(settings: Values) -> dict[str, Domain]:
    if not settings["source_domain"]:
        return {MAIN: Domain("", dataset_folder(settings["data_path"], settings["dataset"]))}
    source, target = settings["source_domain"], settings["target_domain"]
    names = domain_names(settings["dataset"], source["dataset"], target["dataset"])
    return {
        domain: Domain(name, dataset_folder(own.get("data_path", settings["data_path"]), own["dataset"]))
        for domain, name, own in zip(PAIR, names, (source, target), strict=True)
    }


def _not_default(settings: Values) -> Values:
    """Among the settings of the model and its training."""
    names = tunable_names(settings["model"]) - {"seed"}
    return {name: value for name, value in shortest_form(settings).items() if name in names}


def _tuning(entry: Entry) -> Tuning:
    """Settings that the user gave may have been tuned elsewhere, so a reader is told of them all."""
    given, earlier = _not_default(stored_settings(entry.config)), ""
    for path in map(Path, entry.files):
        is_of_a_search = path.name == "best.yaml" and path.with_name("search.json").is_file()
        if is_of_a_search and read_yaml(path).get("model") == entry.settings["model"]:
            earlier = f"with {len(stored_trials(path.parent))} trials in {path.absolute().parent.name}"
    plan = entry.tuned_by
    ranges = plan.space.ranges if plan else {}
    return Tuning(
        trials=plan.n_trials if plan else 0,
        space="; ".join(f"{name}: {values.kind} {values.arguments}" for name, values in ranges.items()),
        earlier=earlier,
        given=tuple(in_words({name: value}) for name, value in given.items() if name not in ranges),
    )


def _final_settings(job: Job, changed: Values, result: Mapping[str, Any]) -> Values:
    """As the run stored them, so with those that it filled in from the data."""
    names = sorted(own_names(job.settings["model"]))
    if result["trained_parameters"]:
        names += _OF_GRADIENT_STEPS
    stored = job.folder.read_settings()
    return {name: stored[name] for name in [*names, *result["filled"], *changed] if stored.get(name) is not None}


def _unsold(job: Job, datasets: Datasets) -> dict[str, list[str]]:
    tested = datasets.get(job.settings | {"holdout": holdouts(job.settings)[1]})
    return {job.entry.only_domain or name: domain.unsold().ids for name, domain in tested.domains.items()}


def read_run(job: Job, datasets: Datasets) -> Run:
    entry, changed, result = job.entry, _not_default(job.settings), read_json(job.folder.result)
    return Run(
        dataset=entry.dataset,
        domains=_domains(entry.settings),
        model=entry.settings["model"],
        notes=entry.notes,
        only_domain=entry.only_domain,
        variant_of=entry.variant_of,
        study=entry.study,
        point=entry.point,
        settings=_final_settings(job, changed, result),
        changed=changed,
        tuning=_tuning(entry),
        folder=job.folder,
        result=result,
        unsold=_unsold(job, datasets),
    )
