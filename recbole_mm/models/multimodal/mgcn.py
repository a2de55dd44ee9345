"""MGCN: Yu, Tan, Lu and Bao, "Multi-View Graph Convolutional Network for Multimedia Recommendation", ACM MM 2023."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class MgcnSettings(Settings):
    embedding_size: PositiveInt
    n_ui_layers: NonNegativeInt
    n_mm_layers: NonNegativeInt
    knn_k: PositiveInt
    reg_weight: NonNegativeFloat
    cl_weight: NonNegativeFloat
    temperature: PositiveFloat
    train_features: bool
    train_batch_size: PositiveInt  # the rows that are contrasted together, also where the batch has grown


S = TypeVar("S", bound=MgcnSettings)


def gate(width: int) -> nn.Module:
    return nn.Sequential(ops.Linear(width, width), nn.Sigmoid())


class MGCN(MultimodalRecommender[S]):
    """Content is purified by behaviour, spread over its own item graph, and fused under behaviour's gates.

    b    = LightGCN
    v^m  = S_m^n (E_items * gate_m(x^m W_m + b_m)) for the items, and R v^m for the users, with S_m the normalised
           cosine kNN graph and R the normalised interactions
    c    = sum_m softmax_m(query(v^m)) v^m, what the modalities have in common
    side = (c + sum_m preference_m(b) * (v^m - c)) / (M + 1), and h = b + side
    L    = BPR + reg_weight * L2 + cl_weight * InfoNCE(side, b), over the batch's users and over its positives
    """

    settings_class: ClassVar[type[Settings]] = MgcnSettings
    table_copies = 16
    loss_terms = ("bpr", "l2", "contrast")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.graph = ops.bipartite(self.interactions).normalized()
        self.to_users = self.interactions.with_weights(self.graph.weights[: len(self.interactions.cols)])
        self.embedding = self.node_embedding(self.settings.embedding_size)
        self.features = self.load_features(dataset, self.settings.train_features, projected=True)
        self.build_views(dataset, self.settings.embedding_size)

    def build_views(self, dataset: TrainingData, width: int) -> None:
        """Make `item_graphs`, and the layers of `item_gates` and `fuse`."""
        k = self.settings.knn_k
        self.item_graphs = [self.content_graph(dataset, f.name, k, weighted=True) for f in self.features]
        self.gates = nn.ModuleList(
            nn.Sequential(ops.Linear(f.width, width), ops.Linear(width, width), nn.Sigmoid()) for f in self.features
        )
        self.preferences = nn.ModuleList(gate(width) for _ in self.features)
        self.query = nn.Sequential(ops.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def item_gates(self) -> Iterator[Tensor]:
        """For each view, the share [I, d] of the items' embeddings that it takes."""
        return (layers(features.table) for features, layers in zip(self.features, self.gates, strict=True))

    def fuse(self, behaviour: Tensor, views: list[Tensor]) -> Tensor:
        """side, from some nodes' b and their v of each view."""
        attention = torch.stack([self.query(view) for view in views]).softmax(0)
        common = (attention * torch.stack(views)).sum(0)
        specific = sum(
            prefer(behaviour) * (view - common) for prefer, view in zip(self.preferences, views, strict=True)
        )
        return (common + specific) / (len(views) + 1)

    def _embed(self, batch: Interaction | None = None) -> tuple[Tensor, Tensor]:
        """b and side for a batch's nodes, or for all."""
        users, items, nodes = self.batch_rows(batch)
        behaviour = ops.light_gcn(self.graph, self.embedding, self.settings.n_ui_layers, nodes)
        (_, item_ids), views = self.split_nodes(self.embedding), []
        for shares, graph in zip(self.item_gates(), self.item_graphs, strict=True):
            view = ops.hops(graph, item_ids * shares, self.settings.n_mm_layers)
            views.append(torch.cat([self.to_users.times(view, users), ops.take(view, items)]))
        return behaviour, self.fuse(behaviour, views)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.split_nodes(torch.add(*self._embed()))

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        settings, (behaviour, side) = self.settings, self._embed(interaction)
        users, positives, negatives = (behaviour + side).chunk(3)
        of_users, of_positives = (
            ops.info_nce(side.chunk(3)[n], behaviour.chunk(3)[n], settings.temperature, settings.train_batch_size)
            for n in (0, 1)
        )
        return (
            ops.bpr_loss(users, positives - negatives),
            settings.reg_weight * ops.l2_loss(users, positives, negatives),
            settings.cl_weight * (of_users + of_positives),
        )
