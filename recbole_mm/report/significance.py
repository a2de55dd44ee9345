"""Paired tests over users, corrected for how many are made."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import stats

from recbole_mm.errors import UserError
from recbole_mm.evaluation.query_metrics import query_values
from recbole_mm.io.cache import digest
from recbole_mm.report.scores import Run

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


def reference_model(runs: list[Run], results: pd.DataFrame) -> str:
    """The best on validation, since choosing it on test would bias every test against it. Never an ablation."""
    sign = 1 if runs[0].result["valid_score_bigger"] else -1
    ablations = {run.label for run in runs if run.ablation_of}
    means = results.groupby("model", sort=False)["valid_score"].mean()
    return max(means.index, key=lambda label: (label not in ablations, sign * means[label]))


def significance_table(runs: list[Run], reference: str) -> pd.DataFrame:
    """Each model against the reference, and each ablation against its full model, in every metric."""
    scores, against = user_scores(runs), {run.label: run.ablation_of or reference for run in runs}
    rows = [
        {"model": label, "against": against[label], "metric": column, "users": len(values)}
        | paired_test(values - scores[against[label], column])
        for (label, column), values in scores.items()
        if label != reference and (against[label], column) in scores
    ]
    table = pd.DataFrame(rows, columns=["model", "against", "metric", "users", "difference", "low", "high", "p"])
    table["p_holm"] = holm(table["p"].to_numpy(float))
    return table.assign(significant=table["p_holm"] < LEVEL)
