"""VBPR: He and McAuley, "VBPR: Visual Bayesian Personalized Ranking from Implicit Feedback", AAAI 2016."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class VbprSettings(Settings):
    embedding_size: PositiveInt
    reg_weight: NonNegativeFloat


class VBPR(MultimodalRecommender[VbprSettings]):
    """Matrix factorisation with a second set of item factors, projected from the content.

    score = gamma_u . gamma_i + theta_u . (E x_i + b), with x_i the modalities side by side
    L     = BPR + reg_weight * (the Frobenius norms of the batch's users, positives and negatives) / batch size
    """

    settings_class = VbprSettings
    row_floats = 20
    loss_terms = ("bpr", "norm")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        width = self.settings.embedding_size
        self.user_embedding = nn.Parameter(nn.init.xavier_uniform_(torch.empty(self.n_users, 2 * width)))
        self.item_embedding = nn.Parameter(nn.init.xavier_uniform_(torch.empty(self.n_items, width)))
        self.features = self.load_features(dataset)
        self.projection = nn.Parameter(nn.init.xavier_normal_(torch.empty(width, sum(f.width for f in self.features))))
        self.bias = nn.Parameter(torch.zeros(width))

    def _items(self, items: Tensor | None = None) -> Tensor:
        content: Tensor = self.bias
        for features, weight in zip(
            self.features, self.projection.split([f.width for f in self.features], 1), strict=True
        ):
            content = content + ops.rows_linear(features.table, items, weight)
        return torch.cat([ops.take(self.item_embedding, items), content], 1)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.user_embedding, self._items()

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        users = ops.take(self.user_embedding, interaction[self.USER_ID])
        positives, negatives = self._items(self.batch_items(interaction)).chunk(2)
        norms = users.norm() + positives.norm() + negatives.norm()
        return ops.bpr_loss(users, positives - negatives), self.settings.reg_weight * norms / len(users)
