"""Two measures of lists that need no held-out row, in the form of RecBole's metrics."""

import numpy as np
from recbole.evaluator.base_metric import AbstractMetric
from recbole.evaluator.collector import DataStruct
from recbole.utils import EvaluatorType
from scipy.sparse import csc_array

from recbole_mm.models.contract import Config

INTERACTIONS = "data.interactions"  # the training split, as a sparse [users, items] matrix

_PAIRS_PER_BLOCK = 1 << 22


class ListMetric(AbstractMetric):
    metric_type = EvaluatorType.RANKING
    metric_need = ("rec.items", INTERACTIONS)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.topk = config["topk"]

    def by_length(self, lists: np.ndarray, taken: csc_array) -> np.ndarray:
        """The mean over `lists` [n, k] of their first 1, 2 ... k items."""
        raise NotImplementedError

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        taken = csc_array(dataobject.get(INTERACTIONS), dtype=bool)
        values = self.by_length(dataobject.get("rec.items").numpy(), taken)
        return {f"{type(self).__name__.lower()}@{k}": round(values[k - 1], self.decimal_place) for k in self.topk}


class Novelty(ListMetric):
    """The mean of -log2(the share of users who have the item). An item that nobody has counts as one user's."""

    def by_length(self, lists: np.ndarray, taken: csc_array) -> np.ndarray:
        shares = np.diff(taken.indptr).clip(min=1) / (taken.shape[0] - 1)
        return -np.log2(shares)[lists].mean(axis=0).cumsum() / np.arange(1, lists.shape[1] + 1)


class Diversity(ListMetric):
    """1 - the mean cosine of two items of a list, by the users who have them. So it is the same for every model."""

    def by_length(self, lists: np.ndarray, taken: csc_array) -> np.ndarray:
        items, places = np.unique(lists, return_inverse=True)
        unit = csc_array(taken[:, items] * np.diff(taken.indptr)[items].clip(min=1) ** -0.5, dtype=np.float32)
        cosines, (later, earlier) = (unit.T @ unit).tocsr().sorted_indices(), np.tril_indices(lists.shape[1], -1)
        sums = np.zeros(lists.shape[1])
        for block in np.array_split(places, 1 + len(places) * len(later) // _PAIRS_PER_BLOCK) if len(later) else ():
            found = cosines[block[:, later].ravel(), block[:, earlier].ravel()]
            sums += np.bincount(np.tile(later, len(block)), found)
        return 1 - sums.cumsum() / len(lists) / np.arange(lists.shape[1]).cumsum().clip(min=1)
