"""MGCN: Yu, Tan, Lu and Bao, "Multi-View Graph Convolutional Network for Multimedia Recommendation", ACM MM 2023."""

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


class MGCN(MultimodalRecommender[MgcnSettings]):
    """Content is purified by behaviour, spread over its own item graph, and fused under behaviour's gates.

    b    = LightGCN
    v^m  = S_m^n (E_items * gate_m(x^m W_m + b_m)) for the items, and R v^m for the users, with S_m the normalised
           cosine kNN graph and R the normalised interactions
    c    = sum_m softmax_m(query(v^m)) v^m, what the modalities have in common
    side = (c + sum_m preference_m(b) * (v^m - c)) / (M + 1), and h = b + side
    L    = BPR + reg_weight * L2 + cl_weight * InfoNCE(side, b), over the batch's users and over its positives
    """

    settings_class = MgcnSettings
    table_copies = 6
    loss_terms = ("bpr", "l2", "contrast")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings, width = self.settings, self.settings.embedding_size
        self.graph = ops.bipartite(self.interactions).normalized()
        self.to_users = self.interactions.with_weights(self.graph.weights[: len(self.interactions.cols)])
        self.embedding = self.node_embedding(width)
        self.features = self.load_features(dataset, settings.train_features)
        self.item_graphs = [self.content_graph(dataset, f.name, settings.knn_k, weighted=True) for f in self.features]
        self.gates = nn.ModuleList(
            nn.Sequential(ops.Linear(f.width, width), ops.Linear(width, width), nn.Sigmoid()) for f in self.features
        )
        self.preferences = nn.ModuleList(nn.Sequential(ops.Linear(width, width), nn.Sigmoid()) for _ in self.features)
        self.query = nn.Sequential(ops.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def _embed(self, batch: Interaction | None = None) -> tuple[Tensor, Tensor]:
        """b and side for a batch's nodes, or for all."""
        users = items = nodes = None
        if batch is not None:
            users, items, nodes = batch[self.USER_ID], self.batch_items(batch), self.batch_nodes(batch)
        behaviour = ops.light_gcn(self.graph, self.embedding, self.settings.n_ui_layers, nodes)
        (_, item_ids), views = self.split_nodes(self.embedding), []
        for features, gate, graph in zip(self.features, self.gates, self.item_graphs, strict=True):
            view = ops.hops(graph, item_ids * gate(features.table), self.settings.n_mm_layers)
            views.append(torch.cat([self.to_users.times(view, users), ops.take(view, items)]))
        attention = torch.stack([self.query(view) for view in views]).softmax(0)
        common = (attention * torch.stack(views)).sum(0)
        specific = sum(
            prefer(behaviour) * (view - common) for prefer, view in zip(self.preferences, views, strict=True)
        )
        return behaviour, (common + specific) / (len(views) + 1)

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
