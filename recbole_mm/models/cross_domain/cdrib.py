"""CDRIB: Cao, Sheng, Cong, Liu and Wang, "Cross-Domain Recommendation to Cold-Start Users via Variational Information
Bottleneck", ICDE 2022."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings, interaction_graph
from recbole_mm.models.contract import Config, TrainingPair
from recbole_mm.models.cross_domain.base import CrossDomainEmbeddingModel
from recbole_mm.models.cross_domain.variational_encoder import Embedding, Encoder, Gaussian, Hops, Latent, cross_entropy

_WIDEST = 0.4  # the released code's bound on the spread, which its prior has too


class CdribSettings(Settings):
    embedding_size: PositiveInt
    n_layers: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    beta: NonNegativeFloat
    kl_weight: NonNegativeFloat
    cl_weight: NonNegativeFloat
    in_domain: bool
    reconstruction: Literal["expected", "sampled"]
    init_std: PositiveFloat
    embedding_gain: PositiveFloat


class Nodes(nn.Module):
    """The users or the items of one domain. A node is its inner layers' outputs beside the last layer's Gaussian."""

    def __init__(self, hops: Hops, settings: CdribSettings, may_halve: bool) -> None:
        super().__init__()
        self.hops, width = hops, settings.embedding_size
        self.embedding = Embedding(hops.back.shape[0], width, settings.init_std, settings.embedding_gain, may_halve)
        self.encoder = Encoder(width, settings.n_layers, settings.dropout, drop_before_heads=True)

    def forward(self, rows: Tensor | None = None) -> tuple[Latent, Tensor]:
        """The means and variances, and each row's KL from the prior."""
        x, inner = self.embedding(), []
        for depth in range(len(self.encoder.inner)):
            x = self.encoder.step(depth, x, self.hops)
            inner.append(ops.take(x, rows))
        mean, spread = self.encoder.heads(x, self.hops, rows)
        last = Gaussian.from_heads(mean, spread.clamp_max(_WIDEST))
        prior = Gaussian.from_heads(mean.new_zeros(()), mean.new_full((), _WIDEST))
        variance = F.pad((2 * last.log_scale).exp(), (len(inner) * mean.shape[1], 0))
        return Latent(torch.cat([*inner, mean], 1), variance), last.kl(prior)


class CDRIB(CrossDomainEmbeddingModel[CdribSettings]):
    """A user's latent in one domain must predict their items in the other, through a bottleneck.

    z = a variational graph encoder in each domain, from samples in training and from means in evaluation
    L = sum over domains X of [cross-entropy of z_u^Y . z_i^X for the people in both, and of z_u^X . z_i^X,
        each for a positive and a negative, + kl_weight * (beta KL(z_u^X, prior) + KL(z_i^X, prior))]
        + cl_weight * the cross-entropy of a critic that tells (z_u^X, z_u^Y) from (z_u^X, z_v^Y)

    A user is scored in X by z_u^X, or by z_u^Y if they have no row in X. Without `in_domain`, z_u^Y stands in for
    z_u^X wherever there is one. The KL terms are estimated from the batch, as in DisenCDR.
    """

    settings_class = CdribSettings
    pairs_rows = False
    table_copies = 10
    row_floats = 80
    loss_terms = ("source_bce", "source_kl", "target_bce", "target_kl", "critic")

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        settings, self.users, self.items = self.settings, nn.ModuleList(), nn.ModuleList()
        self.degrees, self.numbers = [], []  # by domain: each person's count of items, and user number or 0
        for name in self.people:
            user_hops, item_hops = Hops.of_both_sides(interaction_graph(dataset.domains[name], self.device))
            self.users.append(Nodes(user_hops, settings, self._may_halve))
            self.items.append(Nodes(item_hops, settings, self._may_halve))
            self.degrees.append(self.people_graph(dataset, name).row_sums())
            self.numbers.append(self.user_numbers(name))
        width = settings.embedding_size
        first = ops.Linear(2 * width * settings.n_layers, width)
        self.critic = nn.Sequential(first, nn.ReLU(), ops.Linear(width, 100), nn.ReLU(), nn.Linear(100, 1))

    def _takes_other(self, own: Tensor, other: Tensor) -> Tensor:
        """Whom the other domain's latent scores, by their degrees in both."""
        return (other > 0) & ((own == 0) | (not self.settings.in_domain))

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        means = [ops.take(nodes()[0].value, rows) for nodes, rows in zip(self.users, self.numbers, strict=True)]
        vectors = {}
        for x, name in enumerate(self.people):
            is_other = self._takes_other(self.degrees[x], self.degrees[1 - x])
            vectors[name] = torch.where(is_other[:, None], means[1 - x], means[x]), self.items[x]()[0].value
        return vectors

    def _drawn(self, latent: Latent) -> Latent:
        if self.settings.reconstruction == "expected" or latent.variance is None:
            return latent
        return Latent(latent.value + torch.randn_like(latent.value) * latent.variance.clamp_min(1e-20).sqrt(), None)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        settings, people, terms = self.settings, self.batch_people(interaction), []
        degrees = [own[people] for own in self.degrees]
        encoded = [nodes(rows[people]) for nodes, rows in zip(self.users, self.numbers, strict=True)]
        users, in_both = [self._drawn(latent) for latent, _ in encoded], (degrees[0] * degrees[1]).sign()
        for x, (item_rows, present) in enumerate(self.batch_sides(interaction)):
            items, item_kl = self.items[x](item_rows)
            positives, negatives = self._drawn(items).halves()
            own, other = (
                cross_entropy(z, positives, 1) + cross_entropy(z, negatives, 0) for z in (users[x], users[1 - x])
            )
            own_weight = 1 if settings.in_domain else 1 - in_both
            entropy = in_both * other + own_weight * own
            user_kl = ops.weighted_mean(encoded[x][1], present / degrees[x].clamp_min(1))
            kl = settings.beta * user_kl + item_kl.chunk(2)[1].mean()
            terms += [ops.weighted_mean(entropy, present), settings.kl_weight * kl]

        return *terms, settings.cl_weight * self._critic_loss(users[0].value, users[1].value, degrees)

    def _critic_loss(self, source: Tensor, target: Tensor, degrees: list[Tensor]) -> Tensor:
        """The stranger that a person is paired with is the one in the batch's row before."""
        same, strangers = (self.critic(torch.cat([source, z], 1))[:, 0] for z in (target, target.roll(1, 0)))
        in_source, in_target = (own.sign() for own in degrees)
        of_same = ops.weighted_mean(F.softplus(-same), in_source * in_target)
        return of_same + ops.weighted_mean(F.softplus(strangers), in_source * in_target.roll(1))
