"""CMF: Singh and Gordon, "Relational Learning via Collective Matrix Factorization", KDD 2008."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingPair
from recbole_mm.models.cross_domain.base import BatchSide, CrossDomainEmbeddingModel, table


class CmfSettings(Settings):
    embedding_size: PositiveInt
    alpha: Annotated[float, Field(ge=0, le=1)]
    source_reg: NonNegativeFloat
    target_reg: NonNegativeFloat


class CMF(CrossDomainEmbeddingModel[CmfSettings]):
    """Factorises both domains at once, with one vector for a person in both.

    score in X = p_u . q_i^X
    L          = alpha L_source + (1 - alpha) L_target
    L_X        = the cross-entropy of a positive and a negative + X_reg * the norms of the batch's vectors
    """

    settings_class = CmfSettings
    pairs_rows = False
    loss_terms = ("source", "target")

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        width = self.settings.embedding_size
        self.users = table(self.total_num_users, width)
        self.items = nn.ParameterList(table(part.item_num, width) for part in dataset.domains.values())

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        return {name: (self.users, items) for name, items in zip(self.people, self.items, strict=True)}

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        users = ops.take(self.users, self.batch_people(interaction))
        source, target = self.batch_sides(interaction)
        alpha = self.settings.alpha
        return (
            alpha * self._domain_loss(users, self.items[0], source, self.settings.source_reg),
            (1 - alpha) * self._domain_loss(users, self.items[1], target, self.settings.target_reg),
        )

    def _domain_loss(self, users: Tensor, all_items: Tensor, side: BatchSide, reg_weight: float) -> Tensor:
        items = ops.take(all_items, side.items)
        penalty = reg_weight * ops.pair_norms(users, items, side.present) if reg_weight else 0
        return ops.weighted_mean(ops.pair_entropy(users, items), side.present) + penalty
