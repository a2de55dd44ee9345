"""Test accuracy by the length of a user's history, and by the popularity of an item."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from recbole_mm.comparison.report.runs import Lists, Run
from recbole_mm.evaluation.query_metrics import query_values
from recbole_mm.io.domains import MAIN

_GROUPS = 5

Groups = Iterator[tuple[str, int, float]]  # the name, the size and the score of each


def _groups(members: np.ndarray, scorers: np.ndarray, scores: np.ndarray | None) -> Groups:
    """Cut the values `members` into about equal groups, in which equal ones stay together.

    Those among them that score have the values `scorers`. Each adds its entry of `scores`, or else 1, to its group.
    """
    highs = np.unique(np.quantile(members, np.arange(1, _GROUPS + 1) / _GROUPS, method="inverted_cdf"))
    lows = [members.min(), *(highs[:-1] + 1)]
    sizes = np.bincount(highs.searchsorted(members))
    sums = np.bincount(highs.searchsorted(scorers), scores, minlength=len(highs))
    for low, high, size, total in zip(lows, highs, sizes, sums, strict=True):
        yield f"{low}" if low == high else f"{low}\N{EN DASH}{high}", size, total / size


def metric_of_groups(run: Run) -> str:
    """The deciding metric if it is a mean over lists, or else the recall of the longest list."""
    hits = next(iter(run.lists().values()))["hits"][:1]
    is_a_mean = query_values(run.metric, hits, np.ones(1, int)) is not None
    return run.metric if is_a_mean else f"recall@{hits.shape[1]}"


def by_history(lists: Lists, metric: str) -> Groups:
    lengths = lists["history_lengths"]
    return _groups(lengths, lengths, query_values(metric, lists["hits"], np.diff(lists["positive_offsets"])))


def by_popularity(lists: Lists, metric: str) -> Groups:
    """The share of test interactions that are found within the metric's cut-off."""
    counts, k = lists["item_counts"], int(metric.partition("@")[2])
    found = lists["items"][:, :k][lists["hits"][:, :k].astype(bool)]
    return _groups(counts[lists["positive_items"]], counts[found], None)


def grouped(runs: list[Run], groups: Callable[[Lists, str], Groups]) -> pd.DataFrame:
    """For the runs on one dataset, each model's score in each group, with its deviation over seeds."""
    metric = metric_of_groups(runs[0])
    rows = [
        {"domain": "" if domain == MAIN else domain, "model": run.title, "group": name, "size": size, "score": score}
        for run in runs
        for domain, lists in run.lists().items()
        for name, size, score in groups(lists, metric)
    ]
    keys = ["domain", "model", "group", "size"]
    return pd.DataFrame(rows).groupby(keys, sort=False)["score"].agg(["mean", "std"]).reset_index()
