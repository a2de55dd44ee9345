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


@dataclass(frozen=True)
class Change:
    """How one run of a study differs from the model's own."""

    settings: Values
    study: str = MAIN_STUDY
    point: Mapping[str, Any] = field(default_factory=dict)  # its place on the study's axes
    note: str | None = None  # for a row of its own

    def of(self, entry: Entry) -> Entry:
        changed = replace(entry, settings=overridden(entry.settings, self.settings), study=self.study, point=self.point)
        return replace(changed, notes=(*entry.notes, self.note), ablation_of=entry.label) if self.note else changed


def _own(entry: Entry, study: Values, where: str) -> Values:
    """A study's settings, which must leave the split and the measure alone."""
    model, names = entry.settings["model"], tunable_names(entry.settings["model"]) - {"seed"}
    for name in study.keys() - names - {"model"}:
        raise UserError(f"{where}: {name!r} is no setting of {model} or of its training.{suggestion(name, names)}")
    return {name: value for name, value in study.items() if name != "model"}


def _ablations(entry: Entry, datasets: Datasets) -> Iterator[Change]:
    """A multimodal model with each of its modalities alone, and with all of them shuffled across items."""
    settings, model = entry.settings, entry.config.model_class
    modalities = datasets.get(settings).modalities() if model.takes_content else {}
    names = [name for name, modality in modalities.items() if modality.vectors is not None or not model.needs_vectors]
    unweighted = {"modality_weights": None} if "modality_weights" in settings else {}
    for name in names if len(names) > 1 else ():
        yield Change({"modalities": [name], **unweighted}, note=f"{name} only")
    if names:
        yield Change({"shuffle_modalities": True}, note="shuffled features")


def _changes(entry: Entry, experiment: Experiment) -> Iterator[Change]:
    model = entry.settings["model"]
    for name, variant in experiment.variants.items():
        if variant["model"] == model:
            yield Change(entry.checked(_own(entry, variant, f"The variant {name!r}")), note=name)
    for sweep in (_own(entry, sweep, "sensitivity") for sweep in experiment.sensitivity if sweep["model"] == model):
        for point in (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())):
            yield Change(entry.checked(point), f"{SENSITIVITY} {model} {' '.join(sweep)}", point)
    if experiment.new_items:
        arguments = entry.settings["eval_args"] | {"split": "auto", "mode": "full"}
        split = {"new_item_share": experiment.new_items, "protocol": "paper", "eval_args": arguments}
        # These two read training rows, which new items lack.
        metrics = [name for name in entry.settings["metrics"] if name.lower() not in ("novelty", "diversity")]
        yield Change(entry.checked(split | {"metrics": metrics}), NEW_ITEMS)
    for modality, shares in experiment.missing_modalities.items():
        for share in (0, *shares):
            lost = {"missing_modalities": {modality: share}} if share and entry.config.model_class.takes_content else {}
            yield Change(entry.checked(lost), f"{MISSING} {modality}", {f"share of items without {modality}": share})


def changes_of(entry: Entry, experiment: Experiment, datasets: Datasets) -> list[Change]:
    """All of them, checked and with their data read, so that a mistake shows before anything is trained."""
    changes = [Change({}), *(_ablations(entry, datasets) if experiment.ablate else ()), *_changes(entry, experiment)]
    for change in changes:
        datasets.get(change.of(entry).settings)
    return changes
