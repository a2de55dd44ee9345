"""DisenCDR: Cao, Lin, Cong, Ya, Liu and Wang, "DisenCDR: Learning Disentangled Representations for Cross-Domain
Recommendation", SIGIR 2022."""

from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingPair
from recbole_mm.models.cross_domain.base import CrossDomainEmbeddingModel
from recbole_mm.models.cross_domain.variational_encoder import Embedding, Encoder, Gaussian, Hops, Noise, cross_entropy


class DisenCdrSettings(Settings):
    embedding_size: PositiveInt
    n_layers: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    beta: Annotated[float, Field(ge=0, le=1)]
    kl_weight: NonNegativeFloat
    kl_ramp_epochs: PositiveInt
    reconstruction: Literal["expected", "sampled"]
    init_std: PositiveFloat
    embedding_gain: PositiveFloat
    warmup_epochs: NonNegativeInt
    noisy_warmup: bool
    use_shared: bool


def _encoded(encoder: Encoder, embedding: Embedding, hops: Hops, rows: Tensor | None) -> Gaussian:
    size = sum(hops.out.shape) * embedding.weight.shape[1]
    return ops.recomputed(lambda own: encoder(embedding(), hops, own), size, rows)


class Side(nn.Module):
    """One domain's graph, embeddings and encoders. Its user rows are all people, whether in this domain or not."""

    def __init__(self, graph: ops.Graph, settings: DisenCdrSettings, may_halve: bool) -> None:
        super().__init__()
        self.degrees = graph.row_sums()
        self.user_hops, self.item_hops = Hops.of_both_sides(graph)
        (n_people, n_items), width = graph.shape, settings.embedding_size
        table = partial(
            Embedding, width=width, std=settings.init_std, gain=settings.embedding_gain, may_halve=may_halve
        )
        self.user_embedding, self.shared_embedding, self.item_embedding = map(table, (n_people, n_people, n_items))
        encoder = partial(Encoder, width, settings.n_layers, settings.dropout)
        self.user_encoder, self.item_encoder = encoder(drop_before_heads=True), encoder(drop_before_heads=True)
        self.shared_encoder, self.guess_encoder = encoder(drop_before_heads=False), encoder(drop_before_heads=False)

    def users(self, people: Tensor | None = None) -> Gaussian:
        return _encoded(self.user_encoder, self.user_embedding, self.user_hops, people)

    def specific(self) -> Tensor:
        """The means of `users`. One who has no row here takes the average of those who have."""
        means, present = self.users().mean, self.degrees.sign()
        return torch.where(present[:, None] > 0, means, present @ means / present.sum())

    def items(self, items: Tensor | None = None) -> Gaussian:
        return _encoded(self.item_encoder, self.item_embedding, self.item_hops, items)

    def guess(self, people: Tensor | None = None) -> Gaussian:
        """The shared latent as this domain alone predicts it."""
        return _encoded(self.guess_encoder, self.user_embedding, self.user_hops, people)


class DisenCDR(CrossDomainEmbeddingModel[DisenCdrSettings]):
    """Each user is a latent shared by the domains X and Y, plus one specific to each.

    score in X = (z_u^shared + z_u^X) . z_i^X, from samples in training and from means in evaluation
    z^shared   = an encoder on each graph, mixed after every layer by lambda_u = |N_X(u)| / (|N_X(u)| + |N_Y(u)|)
    L          = sum over domains of [cross-entropy of a positive and a negative + KL(z_u^X, prior) + KL(z_i^X, prior)
                 + beta KL(z^shared, X's guess)] + (1 - beta) KL(z^shared, prior)

    Each KL is a mean over nodes, estimated from the batch: users are weighted against how often batches hold them,
    and for items the uniformly drawn negatives stand in. The warm-up trains the specific parts alone, and
    unless `noisy_warmup` is set, without noise or KL.
    """

    settings_class = DisenCdrSettings
    table_copies = 10
    row_floats = 190
    loss_terms = (
        "source_bce",
        "source_kl",
        "source_guess_kl",
        "target_bce",
        "target_kl",
        "target_guess_kl",
        "shared_kl",
    )

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        self.phases = {"warm-up": min(self.settings.warmup_epochs, config["epochs"] - 1)}
        graphs = (self.people_graph(dataset, name) for name in dataset.domains)
        self.source, self.target = (Side(graph, self.settings, self._may_halve) for graph in graphs)
        self.degrees = (self.source.degrees + self.target.degrees).clamp_min(1)
        self.source_share = (self.source.degrees / self.degrees)[:, None]  # lambda

    @property
    def _shares(self) -> bool:
        return self.settings.use_shared and self.phase is None

    def shared(self, people: Tensor | None = None) -> Gaussian:
        domains = self.source, self.target
        inputs: list[Tensor] = [domain.shared_embedding() for domain in domains]
        for depth in range(self.settings.n_layers - 1):
            x, y = (d.shared_encoder.step(depth, z, d.user_hops) for d, z in zip(domains, inputs, strict=True))
            inputs = [y.lerp(x, self.source_share.to(x.dtype))] * 2
        heads = (d.shared_encoder.heads(z, d.user_hops, people) for d, z in zip(domains, inputs, strict=True))
        share = ops.take(self.source_share, people)
        return Gaussian.from_heads(*(y.lerp(x, share) for x, y in zip(*heads, strict=True)))

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        shared = self.shared().mean if self._shares else 0
        return {
            name: (domain.specific() + shared, domain.items().mean)
            for name, domain in (("source", self.source), ("target", self.target))
        }

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        settings = self.settings
        people = self.batch_people(interaction)
        rarity = 1 / self.degrees[people]  # a person is in as many rows as they have items
        # User latents are computed for the batch's rows, or once for everyone if that is less. In that case,
        # `picks` takes the batch's rows from them.
        rows, picks = (people, None) if len(people) < self.total_num_users else (None, people)
        size = self.source.shared_embedding.weight.numel()
        shared = ops.recomputed(self.shared, size, rows) if self._shares else None
        quiet = self.phase == "warm-up" and not settings.noisy_warmup
        ramp = min(1, self.epoch / settings.kl_ramp_epochs)
        noise: Noise = "none" if quiet else settings.reconstruction
        kl_weight = 0.0 if quiet else ramp * settings.kl_weight
        z_shared = shared.draw(noise) if shared else None
        zero = rarity.new_zeros(())

        terms = []
        for domain, (item_rows, present) in zip((self.source, self.target), self.batch_sides(interaction), strict=True):
            users, items = domain.users(rows), domain.items(item_rows)
            positives, negatives = map(Gaussian, items.mean.chunk(2), items.log_scale.chunk(2))
            z_own = users.draw(noise)
            z_users = (z_own.plus(z_shared) if z_shared else z_own).rows(picks)
            entropy = cross_entropy(z_users, positives.draw(noise), 1)
            entropy = entropy + cross_entropy(z_users, negatives.draw(noise), 0)
            prior_kl = ops.weighted_mean(ops.take(users.kl(), picks), present * rarity) + negatives.kl().mean()
            guess_kl = zero
            if shared:
                guess_kl = ops.weighted_mean(ops.take(shared.kl(domain.guess(rows)), picks), present * rarity)
            terms += [
                ops.weighted_mean(entropy, present),
                kl_weight * prior_kl,
                kl_weight * settings.beta * guess_kl,
            ]
        shared_kl = ops.weighted_mean(ops.take(shared.kl(), picks), rarity) if shared else zero
        return *terms, kl_weight * (1 - settings.beta) * shared_kl
