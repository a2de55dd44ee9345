"""What a comparison trains on one dataset: each model, on each domain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig, stored_settings
from recbole_mm.config.merging import Values, changed, merged
from recbole_mm.config.tunable import PATHS, own_names
from recbole_mm.errors import UserError, listing
from recbole_mm.io.domains import PAIR
from recbole_mm.io.files import read_yaml
from recbole_mm.io.results import MAIN_STUDY
from recbole_mm.training.logs import silenced
from recbole_mm.tuning.shared import Datasets, data_settings


@dataclass(frozen=True)
class Entry:
    """One model with its settings. Entries that differ only in `domain` fill one row of the table together."""

    config: UserConfig  # as the user gave it
    fixed: Values  # the settings that the user gave directly, which tuning leaves alone
    files: Sequence[str | Path]
    settings: Values
    domain: str | None = None  # "source" or "target" if it sees only that one of two
    notes: tuple[str, ...] = ()
    ablation_of: str | None = None
    trials: int = 0  # with which it was tuned
    space: str = ""  # in which it was tuned
    study: str = MAIN_STUDY
    point: Mapping[str, Any] = field(default_factory=dict)

    def checked(self, changes: Values) -> Values:
        """The stored form of `changes`, and of what follows from them."""
        with silenced():
            given = merged(self.fixed, changes)
            new = stored_settings(UserConfig(self.config["model"], self.config["dataset"], self.files, given))
        old = stored_settings(self.config)
        return {name: value for name, value in new.items() if name in changes or value != old[name]}

    @property
    def label(self) -> str:
        return self.settings["model"] + (f" ({', '.join(self.notes)})" if self.notes else "")

    @property
    def title(self) -> str:
        return self.label + (f" on {self.domain}" if self.domain else "")


def _entry(
    model: str, models: Sequence[str], dataset: str | None, files: Sequence[str | Path], given: Mapping[str, Any]
) -> Entry:
    """A model with its config, without the files and settings that are meant for the other models."""
    foreign = {name for other in models for name in own_names(other)} - own_names(model)
    foreign |= {"domain"} if registry.model_class(model).is_cross_domain else set()
    block = given.get(model, {})
    if not isinstance(block, dict):
        raise UserError(f"Give a setting to {model} alone as in --{model}.learning_rate=0.01.")
    own = merged({name: value for name, value in given.items() if name not in {*foreign, *models}}, block)
    files = [path for path in files if read_yaml(Path(path)).get("model") not in set(models) - {model}]
    config = UserConfig(model, dataset, files, own)
    modes = set(config["eval_args"]["mode"].values())
    if "labeled" in modes or config["eval_type"].name != "RANKING" or not config["eval_step"]:
        raise UserError("Settings metrics, eval_args and eval_step: compare needs ranked lists and validation.")
    if config["source_domain"] and modes != {"full"} and config["protocol"] != "paper":
        raise UserError("Setting protocol: on two domains, only 'paper' gives all models the same sampled candidates.")
    return Entry(config, own, files, stored_settings(config))


def _by_domain(entry: Entry, datasets: Datasets) -> Iterator[Entry]:
    """On two domains, a single-domain model is trained on each and on both joined, unless `domain` names one way."""
    settings, model = entry.settings, entry.config.model_class
    if not settings["source_domain"] or model.is_cross_domain:
        yield entry
        return
    ways = [settings["domain"]]
    if ways == ["joined"] and "domain" not in entry.fixed:
        parts = datasets.get(settings, entry.config).domains.values()
        if not any(part.is_cold or (model.needs_content and not part.modalities()) for part in parts):
            ways = [*PAIR, "joined"]
    for way in ways:
        part = replace(entry, settings=settings | {"domain": way})
        yield replace(part, notes=(way,)) if way == "joined" else replace(part, domain=way)


def list_entries(
    models: Sequence[str],
    dataset: str | None,
    files: Sequence[str | Path],
    given: Mapping[str, Any],
    datasets: Datasets,
) -> list[Entry]:
    """Check every model's settings and read the data, so that a mistake shows before anything is trained."""
    for model in models:
        registry.model_class(model)  # refuses an unknown name, and loads another package's model
    entries = [_entry(model, models, dataset, files, given) for model in models]
    first, *others = (
        data_settings(entry.settings) | {name: entry.settings[name] for name in PATHS} for entry in entries
    )
    for model, other in zip(models[1:], others, strict=True):
        differing = [name for name in first if name in other and name != "domain" and first[name] != other[name]]
        if differing:
            raise UserError(f"{models[0]} and {model} differ in {listing(differing)}, so they cannot share a table.")
    entries = [part for entry in entries for part in _by_domain(entry, datasets)]
    for entry in entries:
        datasets.get(entry.settings, changed(entry.config, {"domain": entry.settings["domain"]}))
    return entries
