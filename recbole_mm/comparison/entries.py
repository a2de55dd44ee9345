"""What a comparison trains on one dataset: each model, on each domain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recbole_mm.comparison.report.runs import with_notes
from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig, stored_settings
from recbole_mm.config.merging import Values, changed, merged
from recbole_mm.config.tunable import PATHS, own_names
from recbole_mm.errors import UserError, listing
from recbole_mm.io.domains import PAIR
from recbole_mm.io.files import read_yaml
from recbole_mm.io.results import MAIN_STUDY
from recbole_mm.training.logs import silenced
from recbole_mm.tuning.search import Plan
from recbole_mm.tuning.shared import Datasets, data_settings


@dataclass(frozen=True)
class Entry:
    """One model with its settings. Entries that differ only in `only_domain` fill one row of the table together."""

    dataset: str  # its name in the tables
    config: UserConfig  # as the user gave it
    fixed: Values  # the settings that the user gave directly, which tuning leaves alone
    files: Sequence[str | Path]
    settings: Values
    only_domain: str | None = None  # "source" or "target" if it sees only that one of two
    notes: tuple[str, ...] = ()  # what sets it apart from the plain model, such as "joined"
    variant_of: str | None = None  # the `label` of its full model
    tuned_by: Plan | None = None
    study: str = MAIN_STUDY
    point: Mapping[str, Any] = field(default_factory=dict)  # its place on the study's axes

    def checked(self, changes: Values) -> Values:
        """The stored form of `changes`, and of what follows from them."""
        with silenced():
            given = merged(self.fixed, changes)
            new = stored_settings(UserConfig(self.config["model"], self.config["dataset"], self.files, given))
        old = stored_settings(self.config)
        return {name: value for name, value in new.items() if name in changes or value != old[name]}

    @property
    def label(self) -> str:
        return with_notes(self.settings["model"], self.notes)

    @property
    def title(self) -> str:
        return f"{self.label} on {self.only_domain}" if self.only_domain else self.label


def _settings_of(model: str, models: Sequence[str], given: Mapping[str, Any]) -> Values:
    """What is given to all models that have it, under what is given to this one alone."""
    of_others = {name for other in models for name in own_names(other)} - own_names(model)
    if registry.model_class(model).is_cross_domain:
        of_others.add("domain")
    block = given.get(model, {})
    if not isinstance(block, dict):
        raise UserError(f"Give a setting to {model} alone as in --{model}.learning_rate=0.01.")
    return merged({name: value for name, value in given.items() if name not in {*of_others, *models}}, block)


def _check_measure(config: UserConfig) -> None:
    modes = set(config["eval_args"]["mode"].values())
    if "labeled" in modes or config["eval_type"].name != "RANKING" or config["eval_step"] == 0:
        raise UserError("Settings metrics, eval_args and eval_step: compare needs ranked lists and validation.")
    if config["source_domain"] and modes != {"full"} and config["protocol"] != "paper":
        raise UserError("Setting protocol: on two domains, only 'paper' gives all models the same sampled candidates.")


def _check_same_split(entries: list[Entry]) -> None:
    def of_the_data(entry: Entry) -> Values:
        return data_settings(entry.settings) | {name: entry.settings[name] for name in PATHS}

    first = of_the_data(entries[0])
    for entry in entries[1:]:
        other = of_the_data(entry)
        differing = [name for name in first if name in other and name != "domain" and first[name] != other[name]]
        if differing:
            raise UserError(
                f"{entries[0].label} and {entry.label} differ in {listing(differing)}, so they cannot share a table."
            )


def _by_domain(entry: Entry, datasets: Datasets) -> Iterator[Entry]:
    """On two domains, a single-domain model is trained on each and on both joined, unless `domain` names one way."""
    settings, model = entry.settings, entry.config.model_class
    if not settings["source_domain"] or model.is_cross_domain:
        yield entry
        return
    ways = [settings["domain"]]
    if ways == ["joined"] and "domain" not in entry.fixed:
        parts = datasets.get(settings, entry.config).domains.values()
        needs_both = any(part.is_cold or (model.needs_content and not part.modalities()) for part in parts)
        ways = ["joined"] if needs_both else [*PAIR, "joined"]
    for way in ways:
        part = replace(entry, settings=settings | {"domain": way})
        yield replace(part, notes=(way,)) if way == "joined" else replace(part, only_domain=way)


def list_entries(
    name: str | None, models: Sequence[str], files: Sequence[str | Path], given: Mapping[str, Any], datasets: Datasets
) -> list[Entry]:
    """The entries on the dataset of this name. It checks their settings and reads the data, so that a mistake shows."""
    for model in models:
        registry.model_class(model)  # refuses an unknown name, and loads another package's model
    given = dict(given)
    folder_name = given.pop("dataset", name)
    entries = []
    for model in models:
        own_files = [path for path in files if read_yaml(Path(path)).get("model") not in set(models) - {model}]
        own_settings = _settings_of(model, models, given)
        config = UserConfig(model, folder_name, own_files, own_settings)
        _check_measure(config)
        entries.append(Entry(name or config["dataset"], config, own_settings, own_files, stored_settings(config)))
    _check_same_split(entries)
    entries = [part for entry in entries for part in _by_domain(entry, datasets)]
    for entry in entries:
        datasets.get(entry.settings, changed(entry.config, {"domain": entry.settings["domain"]}))
    return entries
