"""DualGNN: Wang, Wei, Yin, Wu, Song and Nie, "DualGNN: Dual Graph Neural Network for Multimedia Recommendation",
IEEE TMM 2021."""

from typing import ClassVar, TypeVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender
from recbole_mm.ops.links import padded_rows, table_of

_HUB = 2000  # an item with more users than this links none of them


class DualgnnSettings(Settings):
    embedding_size: PositiveInt
    n_layers: NonNegativeInt
    user_k: PositiveInt
    reg_weight: NonNegativeFloat


S = TypeVar("S", bound=DualgnnSettings)


class DualGNN(MultimodalRecommender[S]):
    """Each user weighs the modalities, and borrows from the users who share the most items with them.

    x^m = a user's preference, or MLP_m of an item's features, at length 1
    v^m = x^m + A x^m + ... + A^L x^m, with A the normalised user-item graph
    f_u = sum_m w_u^m v^m_u, and h_i = sum_m v^m_i
    h_u = f_u + sum of softmax(the number of shared items) f_v over u's user_k nearest users v
    L   = BPR + reg_weight * the mean squares of the batch's preferences, and of w
    """

    settings_class: ClassVar[type[Settings]] = DualgnnSettings
    table_copies = 19
    loss_terms = ("bpr", "l2")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        width = self.settings.embedding_size
        self.graph = ops.bipartite(self.interactions).normalized()
        items_of_users, users_of_items = table_of(self.interactions), table_of(self.interactions.T)
        without_hubs = users_of_items.where(users_of_items.lengths[users_of_items.owners] <= _HUB)
        shared_items = items_of_users.strongest_of_product(without_hubs, self.settings.user_k)
        nearest = padded_rows(shared_items, self.settings.user_k, self.device)
        self.user_graph = ops.neighbour_graph(*nearest).softmax()
        self.features = self.load_features(dataset, projected=True)
        self.mlps = nn.ModuleList(
            nn.Sequential(ops.Linear(f.width, 4 * width), nn.LeakyReLU(inplace=True), ops.Linear(4 * width, width))
            for f in self.features
        )
        self.preferences = nn.ParameterList(
            nn.init.xavier_normal_(torch.empty(self.n_users, width)) for _ in self.features
        )
        self.weights = nn.Parameter(torch.full((len(self.features), self.n_users, 1), 1 / len(self.features)))

    def fuse(self, views: list[Tensor]) -> Tensor:
        """Some nodes' vectors, from those of each modality."""
        return torch.stack(views).sum(0)

    def spread(self, items: Tensor, rows: Tensor | None) -> Tensor:
        """h_i for `rows`, from all items' fused vectors."""
        return ops.take(items, rows)

    def _embed(self, batch: Interaction | None = None) -> tuple[Tensor, Tensor]:
        (user_rows, item_rows, _), layers, views = self.batch_rows(batch), self.settings.n_layers, []
        for features, mlp, preference, weight in zip(
            self.features, self.mlps, self.preferences, self.weights, strict=True
        ):
            x = ops.normalize(torch.cat([preference, mlp(features.table)]))
            users, items = self.split_nodes(ops.light_gcn(self.graph, x, layers) * (layers + 1))
            views.append((weight * users, items))
        users, items = (self.fuse(list(side)) for side in zip(*views, strict=True))
        return ops.take(users, user_rows) + self.user_graph.times(users, user_rows), self.spread(items, item_rows)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self._embed()

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        users, items = self._embed(interaction)
        l2 = ops.mean_squares(self.weights, *(ops.take(p, interaction[self.USER_ID]) for p in self.preferences))
        return ops.bpr_loss(users, torch.sub(*items.chunk(2))), self.settings.reg_weight * l2
