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

_ALL_ROWS: list[Tensor | None] = [None] * 4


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
        source, target = (graph.row_sums() for graph in graphs)
        self.shares = [
            self._own_share("source", source, target, settings.lambda_source),
            self._own_share("target", target, source, settings.lambda_target),
        ]

    def _own_share(self, domain: str, degrees: Tensor, other_degrees: Tensor, weight: float) -> Tensor:
        """w [people, 1]. A user of this domain alone keeps their own vector."""
        share = (weight + degrees / (degrees + other_degrees).clamp_min(1)) / 2
        return share.index_fill(0, self.people[domain][self.overlapped_num_users :], 1)[:, None]

    def _hop(self, graph: ops.Graph, own: Tensor, other: Tensor, rows: Tensor | None) -> Tensor:
        own, around = ops.take(own, rows), graph.times(other, rows)
        return ops.dropout(torch.addcmul(own + around, own, around), self.settings.drop_rate, self.training)

    def _layer(self, vectors: list[Tensor], rows: list[Tensor | None]) -> list[Tensor]:
        """These `rows` of the next layer."""
        graphs, neighbours = self.to_users + self.to_items, vectors[2:] + vectors[:2]
        source, target, *items = map(self._hop, graphs, vectors, neighbours, rows)
        source_share, target_share = (ops.take(share, rows[0]) for share in self.shares)
        return [target.lerp(source, source_share), source.lerp(target, target_share), *items]

    def _embed(self, rows: list[Tensor | None]) -> list[list[Tensor]]:
        """For each of four tables, the `rows` of every layer.

        The tables are the source's users, the target's users, the source's items and the target's items.
        """
        vectors = [*self.users, *self.items]
        layers = [[ops.take(x, own)] for x, own in zip(vectors, rows, strict=True)]
        for _ in range(self.settings.n_layers - 1):
            vectors = self._layer(vectors, _ALL_ROWS)
            for of_table, x, own in zip(layers, vectors, rows, strict=True):
                of_table.append(ops.normalize(ops.take(x, own)))
        for of_table, x in zip(layers, self._layer(vectors, rows), strict=True):  # no later layer needs the other rows
            of_table.append(ops.normalize(x))
        return layers

    def _joined(self, layers: list[Tensor]) -> Tensor:
        return torch.cat(layers, 1) if self.settings.connect_way == "concat" else torch.stack(layers).mean(0)

    def forward(self) -> dict[str, tuple[Tensor, Tensor]]:
        source_users, target_users, source_items, target_items = map(self._joined, self._embed(_ALL_ROWS))
        return {"source": (source_users, source_items), "target": (target_users, target_items)}

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, ...]:
        people, sides = self.batch_people(interaction), self.batch_sides(interaction)
        layers = self._embed([people, people, *(items for items, _ in sides)])
        return tuple(
            ops.weighted_mean(ops.pair_entropy(self._joined(users), self._joined(items)), present)
            + self.settings.reg_weight * ops.pair_norms(users[0], items[0], present)
            for users, items, (_, present) in zip(layers[:2], layers[2:], sides, strict=True)
        )
