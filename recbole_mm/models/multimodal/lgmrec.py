"""LGMRec: Guo, Li, Li, Wang, Shi and Ruan, "LGMRec: Local and Global Graph Learning for Multimodal Recommendation",
AAAI 2024."""

from itertools import pairwise
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class LgmrecSettings(Settings):
    embedding_size: PositiveInt
    n_ui_layers: NonNegativeInt
    n_mm_layers: NonNegativeInt
    n_hyper_layer: PositiveInt
    hyper_num: PositiveInt
    keep_rate: Annotated[float, Field(gt=0, le=1)]
    alpha: NonNegativeFloat
    temperature: PositiveFloat
    cl_weight: NonNegativeFloat
    reg_weight: NonNegativeFloat
    train_batch_size: PositiveInt  # the rows over which the contrastive loss is summed, also where the batch has grown


class Hypergraph(NamedTuple):
    """One modality's global vectors, as the product `members @ edges`."""

    members: Tensor  # [U + I, hyperedges]
    edges: Tensor  # [hyperedges, d]

    def directions(self) -> Tensor:
        """`members`, scaled so that each node's vector has length 1."""
        squares = ops.dot(self.members @ (self.edges @ self.edges.T), self.members)
        return self.members * squares.clamp_min(1e-24).rsqrt()[:, None]


class LGMRec(MultimodalRecommender[LgmrecSettings]):
    """Local vectors from the user-item graph, and global ones from a few hyperedges that the content defines.

    c   = LightGCN, and l^m = A^n [the mean of x^m W_m over a user's items; x^m W_m]
    H^m = dropout(softmax(([R x^m V_m; x^m V_m] + Gumbel noise) / temperature)); scoring takes no noise
    g^m = H^m H_items^T c_items, with n_hyper_layer such rounds
    h   = c + sum_m l^m / |l^m| + alpha * g / |g|, with g = sum_m g^m
    L   = BPR + cl_weight * InfoNCE(g^m, g^(m+1)), summed over the batch's users and positives, each among all
          + reg_weight * (the Frobenius norms of the batch's users, positives and negatives) / batch size
    """

    settings_class = LgmrecSettings
    table_copies = 14
    loss_terms = ("bpr", "contrast", "norm")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.widths = [self.settings.embedding_size, self.settings.hyper_num]
        self.graph, self.means = ops.bipartite(self.interactions).normalized(), self.interactions.row_normalized()
        self.embedding = self.node_embedding(self.widths[0])
        self.features = self.load_features(dataset, projected=True)
        self.projections = nn.ParameterList(  # W above V
            torch.cat([nn.init.xavier_uniform_(torch.empty(n, f.width)) for n in self.widths]) for f in self.features
        )

    def _hypergraph(self, logits: Tensor, items: Tensor) -> Hypergraph:
        settings, logits = self.settings, torch.cat([self.interactions @ logits, logits])
        if self.training:
            members = ops.dropout(F.gumbel_softmax(logits.T, settings.temperature, dim=0).T, 1 - settings.keep_rate)
        else:
            members = (logits / settings.temperature).softmax(1)
        of_items = members[self.n_users + 1 :]
        edges = of_items.T @ items[1:]
        for _ in range(settings.n_hyper_layer - 1):
            edges = of_items.T @ of_items @ edges
        return Hypergraph(members, edges)

    def _embed(self, nodes: Tensor | None = None) -> tuple[Tensor, list[Hypergraph]]:
        behaviour = ops.light_gcn(self.graph, self.embedding, self.settings.n_ui_layers)
        local, hypergraphs = ops.take(behaviour, nodes), []
        for features, projection in zip(self.features, self.projections, strict=True):
            content, logits = ops.linear(features.table, projection).split(self.widths, 1)
            start = torch.cat([self.means @ content, content])
            local = local + ops.normalize(ops.hops(self.graph, start, self.settings.n_mm_layers, nodes))
            hypergraphs.append(self._hypergraph(logits, self.split_nodes(behaviour)[1]))
        overall = torch.stack([ops.take(members, nodes) @ edges for members, edges in hypergraphs]).sum(0)
        return local + self.settings.alpha * ops.normalize(overall), hypergraphs

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.split_nodes(self._embed()[0])

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        settings, (vectors, hypergraphs) = self.settings, self._embed(self.batch_nodes(interaction))
        (users, positives, negatives), contrast = vectors.chunk(3), vectors.new_zeros(())
        for first, second in pairwise(hypergraphs):  # cosines are products of rank hyper_num
            queries = self.split_nodes(first.directions() @ (first.edges @ second.edges.T / settings.temperature))
            batch = interaction[self.USER_ID], interaction[self.ITEM_ID]
            for asking, keys, rows in zip(queries, self.split_nodes(second.directions()), batch, strict=True):
                contrast = contrast + ops.softmax_loss(ops.take(asking, rows), keys[1:], rows - 1)
        return (
            ops.bpr_loss(users, positives - negatives),
            settings.cl_weight * settings.train_batch_size * contrast,
            settings.reg_weight * (users.norm() + positives.norm() + negatives.norm()) / len(users),
        )
