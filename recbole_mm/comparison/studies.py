"""The further runs that an experiment makes of a model: variants, sweeps and other protocols."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from recbole_mm.comparison.entries import Entry
from recbole_mm.comparison.experiment import Experiment
from recbole_mm.config.merging import Values, overridden
from recbole_mm.config.tunable import tunable_names
from recbole_mm.errors import UserError, suggestion
from recbole_mm.io.results import MAIN_STUDY, MISSING, NEW_ITEMS, SENSITIVITY
from recbole_mm.tuning.shared import Datasets

_NEED_TRAINING_ROWS = ("novelty", "diversity")  # metrics that new items therefore cannot have


@dataclass(frozen=True)
class Change:
    """How one run of a study differs from the model's own."""

    settings: Values
    study: str = MAIN_STUDY
    point: Mapping[str, Any] = field(default_factory=dict)  # its place on the study's axes
    note: str | None = None  # for a row of its own

    def of(self, entry: Entry) -> Entry:
        changed = replace(entry, settings=overridden(entry.settings, self.settings), study=self.study, point=self.point)
        return replace(changed, notes=(*entry.notes, self.note), variant_of=entry.label) if self.note else changed


def _own(entry: Entry, study: Values, where: str) -> Values:
    """A study's settings, which must leave the split and the measure alone."""
    model, names = entry.settings["model"], tunable_names(entry.settings["model"]) - {"seed"}
    settings = {name: value for name, value in study.items() if name != "model"}
    for name in settings:
        if name not in names:
            raise UserError(f"{where}: {name!r} is no setting of {model} or of its training.{suggestion(name, names)}")
    return settings


def _ablations(entry: Entry, datasets: Datasets) -> Iterator[Change]:
    """A multimodal model with each of its modalities alone, and with all of them shuffled across items."""
    settings, model = entry.settings, entry.config.model_class
    modalities = datasets.get(settings).modalities() if model.takes_content else {}
    names = [name for name, modality in modalities.items() if modality.vectors is not None or not model.needs_vectors]
    unweighted = {"modality_weights": None} if "modality_weights" in settings else {}
    if len(names) > 1:
        for name in names:
            yield Change({"modalities": [name], **unweighted}, note=f"{name} only")
    if names:
        yield Change({"shuffle_modalities": True}, note="shuffled features")


def _variants(entry: Entry, experiment: Experiment) -> Iterator[Change]:
    for name, variant in experiment.variants.items():
        if variant["model"] == entry.settings["model"]:
            yield Change(entry.checked(_own(entry, variant, f"The variant {name!r}")), note=name)


def _sweeps(entry: Entry, experiment: Experiment) -> Iterator[Change]:
    model = entry.settings["model"]
    for sweep in experiment.sensitivity:
        if sweep["model"] == model:
            ranges = _own(entry, sweep, "sensitivity")
            for values in itertools.product(*ranges.values()):
                point = dict(zip(ranges, values, strict=True))
                yield Change(entry.checked(point), f"{SENSITIVITY} {model} {' '.join(ranges)}", point)


def _on_new_items(entry: Entry, share: float) -> Change:
    arguments = entry.settings["eval_args"] | {"split": "auto", "mode": "full"}
    metrics = [name for name in entry.settings["metrics"] if name.lower() not in _NEED_TRAINING_ROWS]
    settings = {"new_item_share": share, "protocol": "paper", "eval_args": arguments, "metrics": metrics}
    return Change(entry.checked(settings), NEW_ITEMS)


def _missing_modalities(entry: Entry, experiment: Experiment) -> Iterator[Change]:
    """A model that takes no content has the same run at every share."""
    for modality, shares in experiment.missing_modalities.items():
        for share in (0, *shares):
            is_affected = share > 0 and entry.config.model_class.takes_content
            lost = {"missing_modalities": {modality: share}} if is_affected else {}
            yield Change(entry.checked(lost), f"{MISSING} {modality}", {f"share of items without {modality}": share})


def changes_of(entry: Entry, experiment: Experiment, datasets: Datasets) -> list[Change]:
    """The model's own run and all further ones, checked and with their data read, so that a mistake shows."""
    changes = [Change({})]
    if experiment.ablate:
        changes += _ablations(entry, datasets)
    changes += _variants(entry, experiment)
    changes += _sweeps(entry, experiment)
    if experiment.new_items:
        changes.append(_on_new_items(entry, experiment.new_items))
    changes += _missing_modalities(entry, experiment)
    for change in changes:
        datasets.get(change.of(entry).settings)
    return changes
