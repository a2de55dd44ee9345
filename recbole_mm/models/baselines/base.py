"""The base of baselines that are fitted at once, from events with their times and weights."""

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from scipy.sparse import csr_array
from torch import Tensor

from recbole_mm import ops
from recbole_mm.errors import UserError
from recbole_mm.events.clock import HALF_LIFE, decayed, popularity
from recbole_mm.events.item_tables import matrix_of
from recbole_mm.events.links import shares_by_place
from recbole_mm.models.base import EmbeddingModel, S
from recbole_mm.models.contract import Config, TrainingData

TIE_BREAK = 1e-4  # the weight of recent popularity, which orders the items that no link reaches


class Baseline(EmbeddingModel[S], GeneralRecommender):
    """A subclass's `fit` fills `users` [U, d] and `items` [I, d], whose dot products are its scores."""

    input_type = InputType.POINTWISE
    takes_negatives = False
    users: Tensor
    items: Tensor

    def __init__(self, config: Config, dataset: TrainingData, width: int = 1) -> None:
        super().__init__(config, dataset)
        self.histories = dataset.histories()
        self.register_buffer("users", torch.ones(self.n_users, width))
        self.register_buffer("items", torch.zeros(self.n_items, width))

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.users, self.items

    def popular(self, half_life: float | None = HALF_LIFE) -> Tensor:
        return torch.from_numpy(popularity(self.histories, self.n_items, half_life))[:, None].to(self.device)

    def amounts(self, half_life: float | None) -> csr_array:
        """[U, I]: the sum of each pair's decayed events."""
        entries = self.histories.owners, self.histories.items
        return csr_array((decayed(self.histories, half_life).astype(np.float32), entries), (self.n_users, self.n_items))

    def graph_of(self, matrix: csr_array) -> ops.Graph:
        entries = matrix.tocoo()
        rows, cols = (torch.from_numpy(index).to(self.device, torch.long) for index in entries.coords)
        return ops.Graph.from_edges(rows, cols, matrix.shape, torch.from_numpy(entries.data).to(self.device))


class ByLatestItems(Baseline[S]):
    """A baseline of links in which a history's latest items count most. Recent popularity orders all other items."""

    place_power: float

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        if not dataset.is_ordered:
            raise UserError(f"{config['model']} needs a log that is split by time, or by leave-one-out with times.")
        super().__init__(config, dataset)
        self.shares = self.graph_of(matrix_of(shares_by_place(self.histories, self.place_power), self.n_items))

    def fit(self) -> None:
        self.items = TIE_BREAK * self.popular()

    def links_of(self, items: Tensor, weights: Tensor) -> ops.Links:
        return self._cached("links", lambda: ops.Links(self.shares, items, weights, 0.0, self.place_power))
