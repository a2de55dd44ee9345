"""Paired tests over users, corrected for how many are made."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from recbole_mm.comparison.report.scores import Run, split_by
from recbole_mm.errors import UserError
from recbole_mm.evaluation.query_metrics import query_values
from recbole_mm.io.cache import digest

LEVEL = 0.05


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment, which bounds the chance of any false finding whatever the tests' dependence."""
    order = p_values.argsort()
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[order.argsort()]


def paired_test(differences: np.ndarray) -> dict[str, float]:
    """The two-sided t-test of a mean of zero, and the mean's 95% interval."""
    mean = float(differences.mean())
    if np.ptp(differences) < 1e-12:  # no spread, so no t
        return {"difference": mean, "low": mean, "high": mean, "p": float(abs(mean) < 1e-12 or len(differences) < 2)}
    test = stats.ttest_1samp(differences, 0)
    low, high = test.confidence_interval()
    return {"difference": mean, "low": float(low), "high": float(high), "p": float(test.pvalue)}


def user_scores(runs: list[Run]) -> dict[tuple[str, str], np.ndarray]:
    """(model, column) -> each user's score, averaged over seeds.

    A user's lists are not independent, so they are added up. The sums are scaled to have the table's mean.
    """
    by_seed = defaultdict(list)
    splits: dict[str, str] = {}
    for run in runs:
        for prefix, lists in run.lists().items():
            _, users = np.unique(lists["users"], return_inverse=True)
            sizes = np.diff(lists["positive_offsets"])
            if splits.setdefault(prefix, split := digest(users, sizes.astype(np.int64))) != split:
                raise UserError(f"{run.folder.path} was not tested on the same lists as the other runs.")
            for column in (name for name in run.scores if name.startswith(prefix)):
                values = query_values(column.removeprefix(prefix), lists["hits"], sizes)
                if values is not None:
                    by_seed[run.label, column].append(np.bincount(users, values) * (users.max() + 1) / len(users))
    return {key: np.mean(values, 0) for key, values in by_seed.items()}


def reference_model(runs: list[Run], named: str | None) -> str:
    """Of one dataset's runs, the `named` one's row, or else the best on validation: test would bias the choice."""
    sign, by_label = 1 if runs[0].result["valid_score_bigger"] else -1, split_by(runs, lambda run: run.label)
    labels = [label for label in (named, f"{named} (joined)") if label in by_label] or by_label

    def merit(label: str) -> tuple[bool, float]:
        return not by_label[label][0].ablation_of, sign * np.mean(
            [r.result["best_valid_score"] for r in by_label[label]]
        )

    return max(labels, key=merit)


def significance_table(runs: list[Run], references: Mapping[str, str]) -> pd.DataFrame:
    """Each model against its dataset's reference, and each variant against its full model, in every metric."""
    rows = []
    for dataset, own in split_by(runs, lambda run: run.dataset).items():
        scores, against = user_scores(own), {run.label: run.ablation_of or references[dataset] for run in own}
        rows += [
            {"dataset": dataset, "model": label, "against": against[label], "metric": column, "users": len(values)}
            | paired_test(values - scores[against[label], column])
            for (label, column), values in scores.items()
            if label != against[label] and (against[label], column) in scores
        ]
    names = ["dataset", "model", "against", "metric", "users", "difference", "low", "high", "p"]
    table = pd.DataFrame(rows, columns=names)
    table["p_holm"] = holm(table["p"].to_numpy(float))
    return table.assign(significant=table["p_holm"] < LEVEL)
