"""A finished run, as the report sees it.

A run with a second stage fills two rows of a table: one with both stages, and one with its first stage alone.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from recbole_mm.io.arrays import reading_arrays
from recbole_mm.io.domains import columns, labelled, unflattened
from recbole_mm.io.run_folder import RunFolder

TWO_STAGES, FIRST_STAGE = "two stages", "first stage"

_OF_THE_SPLIT = ("users", "positive_offsets", "positive_items", "item_counts", "history_lengths")
_OF_THE_MODEL = ("items", "hits")

Lists = Mapping[str, np.ndarray]  # one domain's arrays of `test_ranks.npz`
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Domain:
    name: str  # as the user calls it; empty for the only domain of a dataset
    folder: Path  # of its dataset


@dataclass(frozen=True)
class Tuning:
    """Where a model's settings come from."""

    trials: int = 0  # in this comparison
    space: str = ""
    earlier: str = ""  # the search whose `best.yaml` the user gave
    given: tuple[str, ...] = ()  # what the user set, as "name=value"


@dataclass(frozen=True)
class Run:
    dataset: str
    domains: Mapping[str, Domain]  # the dataset's: "main", or "source" and "target"
    model: str
    notes: tuple[str, ...]  # what sets it apart from the plain model, such as "joined"
    only_domain: str | None  # "source" or "target" if it saw only that one of two
    variant_of: str | None  # the `entry` of its full model
    study: str
    point: Mapping[str, Any]  # its place on the study's axes
    settings: Mapping[str, Any]  # of the model and its training, as the run ended with them
    changed: Mapping[str, Any]  # those that are not defaults
    tuning: Tuning
    folder: RunFolder
    result: Mapping[str, Any]
    unsold: Mapping[str, list[str]]  # by domain, the ids of the items whose numbers follow those of `ids.json`
    stages: Literal["two stages", "first stage"] | None = None  # None for a model without a second stage

    @property
    def has_second_stage(self) -> bool:
        return self.stages == TWO_STAGES

    @property
    def entry(self) -> str:
        """What was trained, such as "MMBlend (joined)"."""
        return with_notes(self.model, self.notes)

    @property
    def title(self) -> str:
        """Its row in a table or its line in a figure, such as "MMBlend (joined, two stages)"."""
        return with_notes(self.model, (*self.notes, self.stages)) if self.stages else self.entry

    @property
    def label(self) -> str:
        """Its `model` in a CSV file, where the column `second_stage` says the rest."""
        return self.entry if self.has_second_stage else self.title

    @property
    def seed(self) -> int:
        return self.result["seed"]

    @property
    def metric(self) -> str:
        """The one that chose the epoch."""
        return self.result["protocol"]["selected_by"].removeprefix("validation ")

    @property
    def is_on_a_log(self) -> bool:
        return self.result["protocol"]["name"] == "time"

    @property
    def _prefix(self) -> str:
        """Of this row's keys in the run's files."""
        return "first_stage_" if self.stages == FIRST_STAGE and _has_two_results(self) else ""

    def by_domain(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """A part of the result, under the names of the dataset's domains."""
        return {self.only_domain or domain: part for domain, part in unflattened(content).items()}

    @property
    def scores(self) -> dict[str, float]:
        """The test metrics by column, such as "recall@20" or "target/recall@20"."""
        return columns(self.by_domain(self.result[f"{self._prefix}test_result"]))

    @property
    def valid_score(self) -> float:
        if not self._prefix:
            return self.result["best_valid_score"]
        by_domain = unflattened(self.result["first_stage_best_valid_result"])
        return float(np.mean([metrics[self.metric] for metrics in by_domain.values()]))

    @property
    def group_scores(self) -> dict[str, float]:
        """For a log, the deciding metric in each group of its test period that has users."""
        groups = columns(self.by_domain(self.result.get(f"{self._prefix}test_groups", {})))
        return {f"{name} {self.metric}": metrics[self.metric] for name, metrics in groups.items() if metrics}

    @property
    def train_seconds(self) -> float:
        """Building the model, training it up to the chosen epoch, and fitting the second stage if this row has it."""
        seconds = self.result["seconds"]
        first_stage = seconds["build"] + sum(seconds["train_epochs"][: self.result["best_epoch"]])
        return first_stage + (seconds.get("second_stage", 0) if self.has_second_stage else 0)

    def lists(self) -> dict[str, Lists]:
        """The ranked test lists of each domain."""
        keys = {name: name for name in _OF_THE_SPLIT} | {name: self._prefix + name for name in _OF_THE_MODEL}
        with reading_arrays(self.folder.test_ranks) as arrays:
            return {
                self.only_domain or domain: {name: arrays[labelled(domain, key)] for name, key in keys.items()}
                for domain in unflattened(self.result["test_result"])
            }


def with_notes(name: str, notes: Iterable[str]) -> str:
    text = ", ".join(notes)
    return f"{name} ({text})" if text else name


def _has_two_results(run: Run) -> bool:
    return "first_stage_test_result" in run.result


def by_stage(runs: list[Run]) -> list[Run]:
    """The runs, with each one of a model that has a second stage twice: with that stage, and then without it."""
    with_second_stage = {(run.dataset, run.study, run.entry) for run in runs if _has_two_results(run)}
    rows = []
    for key, own in split_by(runs, lambda run: (run.dataset, run.study, run.entry)).items():
        if key in with_second_stage:
            rows += [replace(run, stages="two stages") for run in own]
            rows += [replace(run, stages="first stage") for run in own]
        else:
            rows += own
    return rows


def split_by(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    parts: dict[Key, list[Run]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return parts


def by_dataset(runs: Iterable[Run]) -> dict[str, list[Run]]:
    return split_by(runs, lambda run: run.dataset)


def by_title(runs: Iterable[Run]) -> dict[str, list[Run]]:
    return split_by(runs, lambda run: run.title)


def titles(runs: Iterable[Run]) -> list[str]:
    return list(by_title(runs))
