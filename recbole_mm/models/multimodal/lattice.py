"""LATTICE: Zhang et al., "Mining Latent Structures for Multimedia Recommendation", ACM MM 2021."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class LatticeSettings(Settings):
    embedding_size: PositiveInt
    content_size: PositiveInt
    n_ui_layers: NonNegativeInt
    n_mm_layers: NonNegativeInt
    knn_k: PositiveInt
    lambda_coeff: Annotated[float, Field(ge=0, le=1)]
    reg_weight: NonNegativeFloat
    train_features: bool


class LATTICE(MultimodalRecommender[LatticeSettings]):
    """An item graph that is learned from projected content, and kept sparse.

    S = lambda sum_m w_m norm(kNN(x^m)) + (1 - lambda) norm(sum_m w_m kNN(x^m W_m + b_m)), with w = softmax(alpha),
        kNN keeping each item's k largest cosines, and norm(S) = D^-1/2 S D^-1/2
    h = mean(E, AE, ..., A^L E) with A = D^-1 (user-item graph + I), plus unit(S^n E_items) for the items
    L = BPR + reg_weight * L2

    As in the released code, S is rebuilt, and has a gradient, in the first step of each epoch only.
    """

    settings_class = LatticeSettings
    table_copies = 14
    loss_terms = ("bpr", "l2")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        self.embedding = self.node_embedding(settings.embedding_size)
        self.features = self.load_features(dataset, settings.train_features)
        self.projections = nn.ModuleList(ops.Linear(f.width, settings.content_size) for f in self.features)
        self.modality_logits = nn.Parameter(torch.zeros(len(self.features)))
        self.initial_graphs = [
            self.content_graph(dataset, f.name, settings.knn_k, weighted=True) for f in self.features
        ]
        nodes = torch.arange(len(self.embedding), device=self.device)
        loops = ops.Graph.from_edges(nodes, nodes, (len(nodes), len(nodes)))
        self.graph = (ops.bipartite(self.interactions) + loops).row_normalized()
        self.epoch_graph: ops.Graph | None = None

    def start_epoch(self) -> None:
        self.epoch_graph = None

    def learn_graph(self) -> ops.Graph:
        learned = []
        for features, project in zip(self.features, self.projections, strict=True):
            unit = ops.normalize(project(features.table)) * features.present[:, None]
            _, neighbours = ops.nearest_neighbours(unit, self.settings.knn_k, features.equal_rows)
            graph = ops.neighbour_graph(neighbours).edge_dots(unit, unit)
            learned.append(graph.with_weights(graph.weights.relu()))
        weights, share = self.modality_logits.softmax(0), self.settings.lambda_coeff
        return share * ops.blend(weights, self.initial_graphs) + (1 - share) * ops.blend(weights, learned).normalized()

    def _embed(
        self, item_graph: ops.Graph, nodes: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The users and then the items among `nodes`; `items` are the latter's item numbers."""
        behaviour = ops.light_gcn(self.graph, self.embedding, self.settings.n_ui_layers, nodes)
        content = ops.hops(item_graph, self.split_nodes(self.embedding)[1], self.settings.n_mm_layers, items)
        return behaviour[: -len(content)], behaviour[-len(content) :] + ops.normalize(content)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self._embed(self.learn_graph())

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        graph = self.epoch_graph or self.learn_graph()
        self.epoch_graph = graph.with_weights(graph.weights.detach())
        users, items = self._embed(graph, self.batch_nodes(interaction), self.batch_items(interaction))
        positives, negatives = items.chunk(2)
        return ops.bpr_loss(users, positives - negatives), self.settings.reg_weight * ops.l2_loss(users, items)
