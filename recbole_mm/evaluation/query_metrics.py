"""RecBole's ranking metrics for each ranked list, before they are averaged."""

import inspect
from collections import defaultdict

import numpy as np
from recbole.evaluator.base_metric import TopkMetric
from recbole.evaluator.register import metrics_dict


def query_values(metric: str, hits: np.ndarray, n_positives: np.ndarray) -> np.ndarray | None:
    """The terms [queries] whose mean is `metric`, a name such as "ndcg@10". None if it is no such mean."""
    name, _, cutoff = metric.partition("@")
    if not issubclass(metrics_dict[name], TopkMetric):
        return None
    measure = metrics_dict[name](defaultdict(int)).metric_info
    arguments = (hits.astype(bool), n_positives)[: len(inspect.signature(measure).parameters)]
    return measure(*arguments)[:, int(cutoff) - 1].astype(float)


def is_better_lower(metric: str) -> bool:
    return metrics_dict[metric.partition("@")[0]].smaller
