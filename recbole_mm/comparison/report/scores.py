"""The finished runs of a comparison, as tables of numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.io.domains import columns, labelled, unflattened
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import RunFolder, reading_arrays

_LIST_ARRAYS = ("users", "items", "hits", "positive_offsets", "positive_items", "item_counts", "history_lengths")


@dataclass(frozen=True)
class Run:
    dataset: str
    label: str  # its row in the table
    domain: str | None  # "source" or "target" if it saw only that one of two
    ablation_of: str | None
    study: str
    point: Mapping[str, Any]  # its place on the study's axes
    changed: dict[str, Any]  # the settings of model and training that are not defaults
    trials: int  # with which it was tuned
    space: str  # in which it was tuned
    folder: RunFolder
    result: dict[str, Any]

    def _named(self, domain: str) -> str:
        return self.domain or domain

    @property
    def scores(self) -> dict[str, float]:
        return columns({self._named(name): part for name, part in unflattened(self.result["test_result"]).items()})

    @property
    def metric(self) -> str:
        """The one that chose the epoch."""
        return self.result["protocol"]["selected_by"].removeprefix("validation ")

    @property
    def group_scores(self) -> dict[str, float]:
        """For a log, the deciding metric in each group of its test period."""
        metric = self.metric
        by_domain = unflattened(self.result["test_groups"]) if "test_groups" in self.result else {}
        named = {self._named(domain): groups for domain, groups in by_domain.items()}
        return {f"{name} {metric}": metrics[metric] for name, metrics in columns(named).items() if metrics}

    @property
    def train_seconds(self) -> float:
        """Building the model, and training it up to the chosen epoch."""
        seconds = self.result["seconds"]
        return seconds["build"] + sum(seconds["train_epochs"][: self.result["best_epoch"]])

    def lists(self) -> dict[str, dict[str, np.ndarray]]:
        """The ranked test lists of each domain, under the prefix of that domain's columns."""
        with reading_arrays(self.folder.test_ranks) as arrays:
            return {
                labelled(self._named(domain), ""): {name: arrays[labelled(domain, name)] for name in _LIST_ARRAYS}
                for domain in unflattened(self.result["test_result"])
            }


def split_by(runs: list[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    return {name: [run for run in runs if key(run) == name] for name in dict.fromkeys(map(key, runs))}


def results_table(runs: list[Run]) -> pd.DataFrame:
    """One row a dataset, model and seed. A model that is trained once a domain has two runs in its row."""
    rows = pd.DataFrame(
        {"dataset": run.dataset, "model": run.label, "seed": run.result["seed"], **run.scores, **run.group_scores}
        | {"valid_score": run.result["best_valid_score"], "train_seconds": round(run.train_seconds, 3)}
        | {"run": f"{run.folder.path.parent.name}/{run.folder.path.name}"}
        for run in runs
    )
    rules = dict.fromkeys(metric_columns(runs) + group_columns(runs), "first") | {
        "valid_score": "mean",
        "train_seconds": "sum",
    }
    return rows.groupby(["dataset", "model", "seed"], sort=False).agg(rules | {"run": " ".join}).reset_index()


def metric_columns(runs: list[Run]) -> list[str]:
    return sorted(dict.fromkeys(name for run in runs for name in run.scores), key=lambda name: name.rpartition("/")[0])


def group_columns(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.group_scores))


def efficiency(runs: list[Run]) -> pd.DataFrame:
    """The mean over seeds. A model that is trained once a domain has the sum of its two runs, and the larger peak."""
    rows = pd.DataFrame(
        {
            "dataset": run.dataset,
            "model": run.label,
            "seed": run.result["seed"],
            "seconds to best": run.train_seconds,
            "seconds an epoch": np.median(run.result["seconds"]["train_epochs"]),
            "peak MB": max(read_json(run.folder.memory).values()) / 1e6,
            "parameters": run.result["trained_parameters"],
        }
        for run in runs
    )
    rules = dict.fromkeys(rows.columns[3:], "sum") | {"peak MB": "max"}
    by_seed = rows.groupby(["dataset", "model", "seed"], sort=False).agg(rules)
    # A process's first run also holds the libraries that it imports.
    return by_seed.groupby(level=[0, 1], sort=False).agg(dict.fromkeys(rules, "mean") | {"peak MB": "min"})


def along_axes(runs: list[Run]) -> pd.DataFrame:
    """For the runs of one study on one dataset, the deciding metric at each point, with its deviation over seeds."""
    rows = pd.DataFrame(
        {"domain": column.rpartition("/")[0], "model": run.label, "score": score}
        | {name: str(value) for name, value in run.point.items()}
        for run in runs
        for column, score in run.scores.items()
        if column.rpartition("/")[2] == run.metric
    )
    return rows.groupby(["domain", "model", *runs[0].point], sort=False)["score"].agg(["mean", "std"]).reset_index()
