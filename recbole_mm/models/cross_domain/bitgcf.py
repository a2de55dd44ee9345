"""BiTGCF: Liu, Li, Li and Pan, "Cross Domain Recommendation via Bi-directional Transfer Graph Collaborative Filtering
Networks", CIKM 2020."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingPair
from recbole_mm.models.cross_domain.base import CrossDomainEmbeddingModel, table

Share = Annotated[float, Field(ge=0, le=1)]


class BitgcfSettings(Settings):
    embedding_size: PositiveInt
    n_layers: PositiveInt
    lambda_source: Share
    lambda_target: Share
    drop_rate: Annotated[float, Field(ge=0, lt=1)]
    connect_way: Literal["concat", "mean"]
    reg_weight: NonNegativeFloat


class BiTGCF(CrossDomainEmbeddingModel[BitgcfSettings]):
    """A graph convolution in each domain, between whose layers a person's two vectors are mixed.

    e'    = dropout(e + A e + e * A e), with A the domain's normalised user-item graph
    e_u^X = w e'_u^X + (1 - w) e'_u^Y for a shared user, with w = (lambda_X + |N_X(u)| / (|N_X(u)| + |N_Y(u)|)) / 2
    h     = e^0 and each later layer at length 1, side by side or averaged
    L     = sum over domains of [the cross-entropy of a positive and a negative + reg_weight * the norms of e^0]
    """

    settings_class = BitgcfSettings
    pairs_rows = False
    table_copies = 11
    row_floats = 50
    loss_terms = ("source", "target")

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        settings, graphs = self.settings, [self.people_graph(dataset, name) for name in self.people]
        self.to_users = [ops.two_sided(graph) for graph in graphs]
        self.to_items = [graph.T for graph in self.to_users]
        self.users = nn.ParameterList(table(self.total_num_users, settings.embedding_size) for _ in graphs)
        self.items = nn.ParameterList(table(graph.shape[1], settings.embedding_size) for graph in graphs)
        degrees, self.shares = torch.stack([graph.row_sums() for graph in graphs]), []  # w, for each person
        for own, rows, weight in zip(
            degrees, self.people.values(), (settings.lambda_source, settings.lambda_target), strict=True
        ):
            share = (weight + own / degrees.sum(0).clamp_min(1)) / 2
            self.shares.append(share.index_fill(0, rows[self.overlapped_num_users :], 1)[:, None])

    def _hop(self, graph: ops.Graph, own: Tensor, other: Tensor, rows: Tensor | None) -> Tensor:
        own, around = ops.take(own, rows), graph.times(other, rows)
        return ops.dropout(torch.addcmul(own + around, own, around), self.settings.drop_rate, self.training)

    def _embed(self, rows: list[Tensor | None]) -> list[list[Tensor]]:
        """Each layer's vectors of some users of the source and of the target, and then of some items of each."""
        vectors = [*self.users, *self.items]
        layers = [[ops.take(x, own)] for x, own in zip(vectors, rows, strict=True)]
        for depth in range(self.settings.n_layers, 0, -1):
            computed, taken = (rows, [None] * 4) if depth == 1 else ([None] * 4, rows)
            source, target, *items = map(
                self._hop, self.to_users + self.to_items, vectors, vectors[2:] + vectors[:2], computed
            )
            shares = [ops.take(share, computed[0]) for share in self.shares]
            vectors = [target.lerp(source, shares[0]), source.lerp(target, shares[1]), *items]
            for own, x, kept in zip(layers, vectors, taken, strict=True):
                own.append(ops.normalize(ops.take(x, kept)))
        return layers

    def _joined(self, layers: list[Tensor]) -> Tensor:
        return torch.cat(layers, 1) if self.settings.connect_way == "concat" else torch.stack(layers).mean(0)

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        vectors = list(map(self._joined, self._embed([None] * 4)))
        return {name: (vectors[n], vectors[n + 2]) for n, name in enumerate(self.people)}

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        people, sides = self.batch_people(interaction), self.batch_sides(interaction)
        layers = self._embed([people, people, *(items for items, _ in sides)])
        return tuple(
            ops.weighted_mean(ops.pair_entropy(self._joined(users), self._joined(items)), present)
            + self.settings.reg_weight * ops.pair_norms(users[0], items[0], present)
            for users, items, (_, present) in zip(layers[:2], layers[2:], sides, strict=True)
        )
