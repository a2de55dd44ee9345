"""A sparse item-to-item score, from the items that users have together."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recbole_mm import ops

POWER = 1.5  # above 1, so that links count for little where a long history speaks for itself

_LONGEST_HISTORY = 200  # longer ones make no links, so the work stays linear in the interactions
_PAIRS_PER_BLOCK = 1 << 21


def _strongest(graph: ops.Graph, k: int) -> tuple[Tensor, Tensor]:
    """The columns and weights [rows, k] of each row's k heaviest edges. Unfilled places hold 0."""
    order = graph.weights.argsort(descending=True, stable=True)
    order = order[graph.rows[order].argsort(stable=True)]
    places = torch.arange(len(order), device=order.device) - graph.pattern.offsets[graph.rows]
    kept, at = order[places < k], (graph.rows[places < k], places[places < k])
    cols, weights = (
        part.new_zeros(graph.shape[0], k).index_put_(at, part[kept]) for part in (graph.cols, graph.weights)
    )
    return cols, weights


@dataclass(frozen=True)
class ItemLinks:
    """score(u, i) = n_u^-POWER * sum over u's n_u items j of L_ji.

    Row j of L holds the k largest of n_i^-1/4 * sum over the users v who have both j and i of n_v^-1/2, for i other
    than j, scaled to the length `weight`.
    """

    histories: ops.Graph  # [U, I], weighing n_u^-POWER
    items: Tensor  # [I, k]
    weights: Tensor  # [I, k]

    @classmethod
    def fit(cls, interactions: ops.Graph, k: int, weight: float) -> Self:
        lengths, popularity = interactions.row_sums()[interactions.rows], interactions.T.row_sums()
        short = lengths <= _LONGEST_HISTORY
        owners = ops.Graph.from_edges(
            interactions.cols[short], interactions.rows[short], interactions.shape[::-1], lengths[short].rsqrt()
        )
        blocks = owners.with_weights(owners.weights**-2).row_sums().double().cumsum(0) // _PAIRS_PER_BLOCK
        parts = []
        sizes = blocks.unique_consecutive(return_counts=True)[1].tolist()
        for block in torch.arange(len(blocks), device=blocks.device).split(sizes):
            users = owners.take_rows(block)
            pairs = interactions.take_rows(users.cols)
            rows, cols = users.rows[pairs.rows], pairs.cols
            values = users.weights[pairs.rows] * popularity[cols] ** -0.25 * (cols != block[rows])
            parts.append(_strongest(ops.Graph.from_edges(rows, cols, (len(block), len(blocks)), values), k))
        items, weights = map(torch.cat, zip(*parts, strict=True))
        return cls(interactions.with_weights(lengths**-POWER), items, weight * ops.normalize(weights))

    def _reached(self, users: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each item of each user, the user's place in `users`, and the linked items and their scores [.., k]."""
        own = self.histories.take_rows(users)
        return own.rows, ops.take(self.items, own.cols), own.weights[:, None] * ops.take(self.weights, own.cols)

    def pair_scores(self, users: Tensor, items: Tensor) -> Tensor:
        distinct, places = users.unique(return_inverse=True)
        rows, linked, scores = self._reached(distinct)
        asked, reached = places * len(self.items) + items, (rows[:, None] * len(self.items) + linked).flatten()
        pairs, numbers = torch.cat([asked, reached]).unique(return_inverse=True)
        return scores.new_zeros(len(pairs)).index_add_(0, numbers[len(asked) :], scores.flatten())[
            numbers[: len(asked)]
        ]

    def add_to(self, all_scores: Tensor, users: Tensor) -> Tensor:
        """Add to flat scores [users x I], in place."""
        rows, linked, scores = self._reached(users)
        return all_scores.scatter_add_(0, (rows[:, None] * len(self.items) + linked).flatten(), scores.flatten())
