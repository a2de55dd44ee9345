"""BM3: Zhou, Zhou, Liu, Zeng, Miao, Wang, You and Jiang, "Bootstrap Latent Representations for Multi-modal
Recommendation", WWW 2023."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class Bm3Settings(Settings):
    embedding_size: PositiveInt
    n_layers: NonNegativeInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    reg_weight: NonNegativeFloat
    cl_weight: NonNegativeFloat
    train_features: bool


class BM3(MultimodalRecommender[Bm3Settings]):
    """Learns without negatives: a predictor's output must match a dropped-out copy that has no gradient.

    h       = LightGCN, plus its own embedding for an item; h^m = x^m W_m + b_m; P = a linear predictor
    C(a, b) = 1 - cos(P a, dropout(stop_gradient(b)))
    L       = C(h_u, h_i) + C(h_i, h_u) + cl_weight * sum_m [C(h_i^m, h_i) + C(h_i^m, h_i^m)]
              + reg_weight * (|h_users| + |h_items|) / number of items
    score   = P h_u . P h_i
    """

    settings_class = Bm3Settings
    input_type = InputType.POINTWISE
    takes_negatives = False
    loss_terms = ("graph", "modality", "norm")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        width = self.settings.embedding_size
        self.graph = ops.bipartite(self.interactions).normalized()
        self.embedding = self.node_embedding(width)
        self.features = self.load_features(dataset, self.settings.train_features)
        self.projections = nn.ModuleList(ops.Linear(f.width, width) for f in self.features)
        self.predictor = ops.Linear(width, width)
        for linear in (*self.projections, self.predictor):
            nn.init.xavier_normal_(linear.get_parameter("weight"))

    def _embed(self) -> tuple[Tensor, Tensor]:
        users, items = self.split_nodes(ops.light_gcn(self.graph, self.embedding, self.settings.n_layers))
        return users, items + self.split_nodes(self.embedding)[1]

    def forward(self) -> tuple[Tensor, Tensor]:
        users, items = self._embed()
        return self.predictor(users), self.predictor(items)

    def _views(self, x: Tensor, nodes: Tensor, n_nodes: int) -> tuple[Tensor, Tensor]:
        """The online and the target view, as unit vectors. Rows of the same node share their dropout."""
        kept = ops.take(ops.dropout(x.new_ones(n_nodes, x.shape[1]), self.settings.dropout), nodes)
        return ops.normalize(self.predictor(x)), ops.normalize(x.detach() * kept)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        all_users, all_items = self._embed()
        batch_users, batch_items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        user, user_target = self._views(ops.take(all_users, batch_users), batch_users, self.n_users)
        item, item_target = self._views(ops.take(all_items, batch_items), batch_items, self.n_items)
        graph_loss = 2 - ops.dot(user, item_target) - ops.dot(item, user_target)

        modality_loss = torch.zeros_like(graph_loss)
        for features, project in zip(self.features, self.projections, strict=True):
            weight, bias = project.parameters()
            content = ops.rows_linear(features.table, batch_items, weight) + bias
            online, target = self._views(content, batch_items, self.n_items)
            modality_loss = modality_loss + features.present[batch_items] * (2 - ops.dot(online, item_target + target))
        norms = (all_users[1:].norm() + all_items[1:].norm()) / (self.n_items - 1)
        return graph_loss.mean(), self.settings.cl_weight * modality_loss.mean(), self.settings.reg_weight * norms
