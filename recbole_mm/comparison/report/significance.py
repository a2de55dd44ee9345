"""Paired tests over users, corrected for how many are made."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from recbole_mm.comparison.report.runs import Run, by_dataset
from recbole_mm.comparison.report.scores import parts_of
from recbole_mm.errors import UserError
from recbole_mm.evaluation.query_metrics import query_values
from recbole_mm.io.cache import digest
from recbole_mm.io.domains import labelled

LEVEL = 0.05

_ROUNDING = 1e-12  # a smaller difference is an artefact of floating point


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment, which bounds the chance of any false finding whatever the tests' dependence."""
    order = p_values.argsort()
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[order.argsort()]


def paired_test(differences: np.ndarray) -> dict[str, float]:
    """The two-sided t-test of a mean of zero, and the mean's 95% interval."""
    mean = float(differences.mean())
    if np.ptp(differences) < _ROUNDING:  # no spread, so no t
        is_certain = abs(mean) >= _ROUNDING and len(differences) > 1
        return {"difference": mean, "low": mean, "high": mean, "p": 0.0 if is_certain else 1.0}
    test = stats.ttest_1samp(differences, 0)
    low, high = test.confidence_interval()
    return {"difference": mean, "low": float(low), "high": float(high), "p": float(test.pvalue)}


def user_scores(runs: list[Run]) -> dict[tuple[str, str], np.ndarray]:
    """For one dataset: (title, column) -> each user's score, averaged over seeds.

    A user's lists are not independent, so they are added up. The sums are scaled to have the table's mean.
    """
    by_seed = defaultdict(list)
    splits: dict[str, str] = {}
    for run in runs:
        for domain, lists in run.lists().items():
            users, user_of_list = np.unique(lists["users"], return_inverse=True)
            n_positives = np.diff(lists["positive_offsets"]).astype(np.int64)
            split = digest(user_of_list, n_positives)
            if splits.setdefault(domain, split) != split:
                raise UserError(f"{run.folder.path} was not tested on the same lists as the other runs.")
            for metric in (metric for own, metric in map(parts_of, run.scores) if own == domain):
                values = query_values(metric, lists["hits"], n_positives)
                if values is not None:
                    sums = np.bincount(user_of_list, values)
                    by_seed[run.title, labelled(domain, metric)].append(sums * len(users) / len(user_of_list))
    return {key: np.mean(values, axis=0) for key, values in by_seed.items()}


def significance_table(runs: list[Run], against: Mapping[tuple[str, str], str]) -> pd.DataFrame:
    """In every metric, each row against the one that `against` names for its dataset and title."""
    rows = []
    for dataset, own in by_dataset(runs).items():
        scores = user_scores(own)
        for (title, column), values in scores.items():
            other = against.get((dataset, title))
            if other and (other, column) in scores:
                about = {"dataset": dataset, "model": title, "against": other, "metric": column, "users": len(values)}
                rows.append(about | paired_test(values - scores[other, column]))
    names = ["dataset", "model", "against", "metric", "users", "difference", "low", "high", "p"]
    table = pd.DataFrame(rows, columns=names)
    table["p_holm"] = holm(table["p"].to_numpy(float))
    return table.assign(significant=table["p_holm"] < LEVEL)
