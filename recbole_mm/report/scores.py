"""The finished runs of a comparison, as tables of numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.io.domains import columns, labelled, unflattened
from recbole_mm.io.run_folder import RunFolder, reading_arrays

_LIST_ARRAYS = ("users", "items", "hits", "positive_offsets", "positive_items", "item_counts")


@dataclass(frozen=True)
class Run:
    label: str  # its row in the table
    domain: str | None  # "source" or "target" if it saw only that one of two
    ablation_of: str | None
    changed: dict[str, Any]  # the settings of model and training that are not defaults
    trials: int  # with which it was tuned
    folder: RunFolder
    result: dict[str, Any]

    def _named(self, domain: str) -> str:
        return self.domain or domain

    @property
    def scores(self) -> dict[str, float]:
        return columns({self._named(name): part for name, part in unflattened(self.result["test_result"]).items()})

    @property
    def group_scores(self) -> dict[str, float]:
        """For a log, the deciding metric in each group of its test period."""
        metric = self.result["protocol"]["selected_by"].removeprefix("validation ")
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


def results_table(runs: list[Run]) -> pd.DataFrame:
    """One row a model and seed. A model that is trained once a domain has two runs in its row."""
    rows = pd.DataFrame(
        {"model": run.label, "seed": run.result["seed"], **run.scores, **run.group_scores}
        | {"valid_score": run.result["best_valid_score"], "train_seconds": round(run.train_seconds, 3)}
        | {"run": f"{run.folder.path.parent.name}/{run.folder.path.name}"}
        for run in runs
    )
    rules = dict.fromkeys(metric_columns(runs) + group_columns(runs), "first") | {
        "valid_score": "mean",
        "train_seconds": "sum",
    }
    return rows.groupby(["model", "seed"], sort=False).agg(rules | {"run": " ".join}).reset_index()


def metric_columns(runs: list[Run]) -> list[str]:
    return sorted(dict.fromkeys(name for run in runs for name in run.scores), key=lambda name: name.rpartition("/")[0])


def group_columns(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.group_scores))


def recall_by_popularity(runs: list[Run], groups: int = 5) -> pd.DataFrame:
    """The share of test interactions found in the longest list, by how often their item occurs in training.

    The groups hold about equal shares of the test interactions, and items that are equally popular stay together.
    """
    rows = []
    for run in runs:
        for prefix, lists in run.lists().items():
            counts = lists["item_counts"]
            wanted, found = counts[lists["positive_items"]], counts[lists["items"][lists["hits"].astype(bool)]]
            tops = np.unique(np.quantile(wanted, np.arange(1, groups + 1) / groups, method="inverted_cdf"))
            sizes, hits = (np.bincount(tops.searchsorted(part), minlength=len(tops)) for part in (wanted, found))
            for low, top, size, hit in zip([wanted.min(), *tops[:-1] + 1], tops, sizes, hits, strict=True):
                group = f"{low:,}" if low == top else f"{low:,} to {top:,}"
                rows.append({"model": run.label, "prefix": prefix, "group": group, "recall": hit / size})
    return pd.DataFrame(rows).groupby(["prefix", "model", "group"], sort=False).mean().reset_index()
