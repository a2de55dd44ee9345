"""An example of a cross-domain model. Try it with `recbole-mm check --model=shared_taste.py:SharedTaste`."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingPair
from recbole_mm.models.cross_domain import CrossDomainEmbeddingModel


class SharedTasteSettings(Settings):
    embedding_size: PositiveInt = 64
    own_weight: NonNegativeFloat = 0.5


class SharedTaste(CrossDomainEmbeddingModel[SharedTasteSettings]):
    """A person has one taste for both domains, and departs from it a little in each.

    score in X = (taste_u + own_weight * own_u^X) . item_i^X
    """

    settings_class = SharedTasteSettings
    loss_terms = ("source", "target")

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        width, n_people = self.settings.embedding_size, self.total_num_users
        self.taste = nn.Parameter(0.01 * torch.randn(n_people, width))
        self.own, self.item_vectors = nn.ParameterDict(), nn.ParameterDict()
        for name, domain in dataset.domains.items():  # "source", and then "target"
            self.own[name] = nn.Parameter(torch.zeros(n_people, width))
            self.item_vectors[name] = nn.Parameter(0.01 * torch.randn(domain.item_num, width))

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        return {
            name: (self.taste + self.settings.own_weight * own, self.item_vectors[name])
            for name, own in self.own.items()
        }

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        people, terms = self.batch_people(interaction), []
        for (users, items), side in zip(self().values(), self.batch_sides(interaction), strict=True):
            losses = ops.pair_entropy(ops.take(users, people), ops.take(items, side.items))
            terms.append(ops.weighted_mean(losses, side.present))  # a person may have no row in this domain
        return tuple(terms)
