"""EMCDR: Man, Shen, Jin and Cheng, "Cross-Domain Recommendation: An Embedding and Mapping Approach", IJCAI 2017."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings, xavier_linear
from recbole_mm.models.contract import Config, TrainingPair
from recbole_mm.models.cross_domain.base import CrossDomainEmbeddingModel, table


class EmcdrSettings(Settings):
    embedding_size: PositiveInt
    latent_factor_model: Literal["MF", "BPR"]
    factor_epochs: PositiveInt
    mapping_function: Literal["linear", "non_linear"]
    mlp_hidden_size: list[PositiveInt]
    mapped_users: Literal["cold", "shared"]
    reg_weight: NonNegativeFloat


def _mapping(settings: EmcdrSettings) -> nn.Sequential:
    """A matrix, or a perceptron with tanh between its layers."""
    width = settings.embedding_size
    if settings.mapping_function == "linear":
        return nn.Sequential(xavier_linear(width, width, bias=False))
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([width, *settings.mlp_hidden_size, width]):
        layers += [xavier_linear(inputs, outputs), nn.Tanh()]
    return nn.Sequential(*layers[:-1])


class Factors(nn.Module):
    """One domain's vectors, and the map to its users' vectors from the other domain's."""

    def __init__(self, graph: ops.Graph, user_numbers: Tensor, settings: EmcdrSettings) -> None:
        super().__init__()
        self.degrees, self.user_numbers = graph.row_sums(), user_numbers  # both by person
        self.users = table(int(user_numbers.max()) + 1, settings.embedding_size)
        self.items = table(graph.shape[1], settings.embedding_size)
        self.mapping = _mapping(settings)

    def of(self, people: Tensor | None = None) -> Tensor:
        """These people's vectors, or everyone's."""
        return ops.take(self.users, ops.take(self.user_numbers, people))


class EMCDR(CrossDomainEmbeddingModel[EmcdrSettings]):
    """Factorises each domain alone, and then learns to map a person's vector from one domain to the other.

    first: L   = sum over domains of [BPR, or the squared error of labels 1 and 0] + reg_weight * the batch's norms
    then:  L   = sum over both directions of |f_X(p_u^Y) - p_u^X|^2, over the people in both, with p frozen
    score in X = f_X(p_u^Y) . q_i^X for the `mapped_users`, and p_u^X . q_i^X for the others
    """

    settings_class = EmcdrSettings
    pairs_rows = False
    loss_terms = ("source", "target")

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        self.phases = {"factors": min(self.settings.factor_epochs, config["epochs"] - 1)}
        self.source, self.target = (
            Factors(self.people_graph(dataset, name), self.user_numbers(name), self.settings) for name in self.people
        )
        self.sides = (self.source, self.target), (self.target, self.source)

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        vectors: dict[str, tuple[Tensor, Tensor]] = {}
        for name, (own, other) in zip(self.people, self.sides, strict=True):
            is_mapped = (other.degrees > 0) & ((own.degrees == 0) | (self.settings.mapped_users == "shared"))
            vectors[name] = torch.where(is_mapped[:, None], own.mapping(other.of()), own.of()), own.items
        return vectors

    def _factor_loss(self, own: Factors, people: Tensor, rows: Tensor, present: Tensor) -> Tensor:
        users, items = own.of(people), ops.take(own.items, rows)
        positive, negative = ops.dot(users, items.unflatten(0, (2, -1)))
        if self.settings.latent_factor_model == "BPR":
            errors = F.softplus(negative - positive)
        else:
            errors = ((positive - 1).square() + negative.square()) / 2
        reg_weight = self.settings.reg_weight
        penalty = reg_weight * ops.pair_norms(users, items, present) if reg_weight else 0
        return ops.weighted_mean(errors, present) + penalty

    def _mapping_loss(self, own: Factors, other: Factors, people: Tensor) -> Tensor:
        in_source, in_target = self.source.degrees[people], self.target.degrees[people]
        is_in_both = (in_source * in_target).sign()
        weights = is_in_both / (in_source + in_target)  # so that each person counts once an epoch
        errors = own.mapping(other.of(people).detach()) - own.of(people).detach()
        return ops.weighted_mean(errors.square().mean(1), weights)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        people = self.batch_people(interaction)
        if self.phase == "factors":
            source, target = self.batch_sides(interaction)
            return self._factor_loss(self.source, people, *source), self._factor_loss(self.target, people, *target)
        return tuple(self._mapping_loss(own, other, people) for own, other in self.sides)
