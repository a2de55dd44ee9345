"""Test accuracy by the length of a user's history, and by the popularity of an item."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from recbole_mm.comparison.report.scores import Run
from recbole_mm.evaluation.query_metrics import query_values

_GROUPS = 5

Lists = Mapping[str, np.ndarray]
Groups = Iterator[tuple[str, int, float]]  # the name, the size and the score of each


def _groups(sizes: np.ndarray, found: np.ndarray, weights: np.ndarray | None) -> Groups:
    """About equal shares of `sizes`, in which equal ones stay together, with their mean of what is `found`."""
    tops = np.unique(np.quantile(sizes, np.arange(1, _GROUPS + 1) / _GROUPS, method="inverted_cdf"))
    counts, sums = np.bincount(tops.searchsorted(sizes)), np.bincount(tops.searchsorted(found), weights, len(tops))
    for low, top, count, total in zip([sizes.min(), *tops[:-1] + 1], tops, counts, sums, strict=True):
        yield f"{low}" if low == top else f"{low}\N{EN DASH}{top}", count, total / count


def metric_of_groups(run: Run) -> str:
    """The deciding metric if it is a mean over lists, or else the recall of the longest list."""
    hits = next(iter(run.lists().values()))["hits"][:1]
    return run.metric if query_values(run.metric, hits, np.ones(1, int)) is not None else f"recall@{hits.shape[1]}"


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
        {"domain": prefix.rstrip("/"), "model": run.label, "group": name, "size": size, "score": score}
        for run in runs
        for prefix, lists in run.lists().items()
        for name, size, score in groups(lists, metric)
    ]
    keys = ["domain", "model", "group", "size"]
    return pd.DataFrame(rows).groupby(keys, sort=False)["score"].agg(["mean", "std"]).reset_index()
