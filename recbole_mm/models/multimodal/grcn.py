"""GRCN: Wei, Wang, Nie, He and Chua, "Graph-Refined Convolutional Network for Multimedia Recommendation with
Implicit Feedback", ACM MM 2020."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings, xavier_linear
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import Features, MultimodalRecommender


class GrcnSettings(Settings):
    embedding_size: PositiveInt
    content_size: PositiveInt
    n_routing: NonNegativeInt
    n_layers: NonNegativeInt
    weight_mode: Literal["confidence", "mean", "max"]
    confidence_from: Literal["receiver", "sender"]
    confidence_init: Literal["positive", "random"]
    pruning: Literal["hard", "soft"]
    fusion_mode: Literal["concat", "mean", "id"]
    content_hop: bool
    reg_weight: NonNegativeFloat

    @model_validator(mode="after")
    def _widths_agree(self) -> Self:
        if self.fusion_mode == "mean" and self.embedding_size != self.content_size:
            raise ValueError("Setting fusion_mode='mean' needs embedding_size and content_size to be equal")
        return self


class ContentView(nn.Module):
    """One modality's unit vectors: f for the items, and the routed preferences p for the users."""

    def __init__(self, features: Features, n_users: int, settings: GrcnSettings) -> None:
        super().__init__()
        self.features, self.rounds = features, settings.n_routing
        self.projection = xavier_linear(features.width, settings.content_size)
        self.preference = nn.Parameter(nn.init.xavier_normal_(torch.empty(n_users, settings.content_size)))

    def forward(self, interactions: ops.Graph) -> tuple[Tensor, Tensor]:
        items = ops.normalize(F.leaky_relu(self.projection(self.features.table))) * self.features.present[:, None]
        users = ops.normalize(self.preference)
        for _ in range(self.rounds):
            users = ops.normalize((interactions.edge_dots(users, items).softmax() @ items).add_(users))
        return users, items


class GRCN(MultimodalRecommender[GrcnSettings]):
    """A graph convolution whose edges are weighted by how well an item's content fits a user's preference.

    f_i       = LeakyReLU(W x_i + b), for each modality m
    p_u      += sum over i in N(u) of softmax_i(f_i . p_u) f_i, repeated n_routing times
    s^m(a<-b) = softmax of p_u . f_i over the neighbours b of node a
    s(a<-b)   = ReLU(max_m rho_a^m s^m(a<-b)), with rho a learned confidence
    e^l_a     = sum_b s(a<-b) e^(l-1)_b, and e = e^0 + ... + e^L
    score     = [e_u, p_u of each modality] . [e_i, f_i of each modality]

    f, p and e^0 have unit length. With `content_hop`, p and f each gain one hop over s^m before scoring.
    """

    settings_class = GrcnSettings
    table_copies = 16
    row_floats = 95
    loss_terms = ("bpr", "l2")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings, n_nodes = self.settings, self.n_users + self.n_items
        self.graph = ops.bipartite(self.interactions)  # row a holds the edges a <- b
        self.embedding = nn.Parameter(nn.init.xavier_normal_(torch.empty(n_nodes, settings.embedding_size)))
        features = self.load_features(dataset, projected=True)
        self.views = nn.ModuleList(ContentView(f, self.n_users, settings) for f in features)
        self.confidence = nn.Parameter(torch.full((len(self.views), n_nodes), 0.5))
        if settings.confidence_init == "random":
            nn.init.xavier_normal_(self.confidence)

    def _attend(self, view: ContentView, nodes: Tensor | None) -> tuple[Tensor, Tensor]:
        """One modality's content vectors of `nodes`, and its affinities s^m."""
        users, items = view(self.interactions)
        fit, content = self.interactions.edge_dots(users, items), torch.cat([users, items])
        affinity = self.graph.with_weights(torch.cat([fit.weights, fit.T.weights])).softmax()
        hop = affinity.times(content, nodes) if self.settings.content_hop else 0
        return ops.take(content, nodes) + hop, affinity.weights

    def _attend_all(self, nodes: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        size = self.graph.shape[0] * self.settings.content_size
        results = [ops.recomputed(self._attend, size, view, nodes) for view in self.views]
        return [content for content, _ in results], [weights for _, weights in results]

    def _refine(self, weights: list[Tensor]) -> ops.Graph:
        settings = self.settings
        if settings.weight_mode == "confidence":
            owners = self.graph.rows if settings.confidence_from == "receiver" else self.graph.cols
            weights = [s * ops.take(rho, owners) for s, rho in zip(weights, self.confidence, strict=True)]
        fused = torch.stack(weights).mean(0) if settings.weight_mode == "mean" else torch.stack(weights).amax(0)
        return self.graph.with_weights(fused.relu() if settings.pruning == "hard" else fused)

    def _embed(self, nodes: Tensor | None = None) -> Tensor:
        settings = self.settings
        contents, affinities = self._attend_all(nodes)
        mean = ops.light_gcn(self._refine(affinities), ops.normalize(self.embedding), settings.n_layers, nodes)
        parts = [mean * (settings.n_layers + 1), *(() if settings.fusion_mode == "id" else contents)]
        return torch.stack(parts).mean(0) if settings.fusion_mode == "mean" else torch.cat(parts, 1)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.split_nodes(self._embed())

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        nodes = self.batch_nodes(interaction)
        users, positives, negatives = self._embed(nodes).chunk(3)
        user_ids, item_ids = ops.take(self.embedding, nodes).tensor_split([len(users)])
        preferences = (ops.take(view.get_parameter("preference"), nodes[: len(users)]) for view in self.views)
        l2 = ops.mean_squares(user_ids, item_ids, *preferences)
        return ops.bpr_loss(users, positives - negatives), self.settings.reg_weight * l2

    @torch.no_grad()
    def interaction_weights(self) -> tuple[Tensor, Tensor]:
        """s(u<-i) and s(i<-u) for each edge of `self.interactions`."""
        refined, n_edges = self._refine(self._attend_all(None)[1]), len(self.interactions.cols)
        return refined.weights[:n_edges], refined.T.weights[:n_edges]
