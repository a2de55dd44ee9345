"""A sparse item-to-item score."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_mm.ops.graph import Graph, take


@dataclass(frozen=True)
class Links:
    """score(u, i) = n_u^-power * sum over u's n_u items j of L_ji, where row j of L has k entries."""

    histories: Graph  # [U, I], weighing n_u^-power
    items: Tensor  # [I, k]
    weights: Tensor  # [I, k]
    power: float

    def _reached(self, users: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each item of each user, the user's place in `users`, and the linked items and their scores [.., k]."""
        own = self.histories.take_rows(users)
        return own.rows, take(self.items, own.cols), own.weights[:, None] * take(self.weights, own.cols)

    def pair_scores(self, users: Tensor, items: Tensor) -> Tensor:
        distinct, places = users.unique(return_inverse=True)
        rows, linked, scores = self._reached(distinct)
        asked, reached = places * len(self.items) + items, (rows[:, None] * len(self.items) + linked).flatten()
        pairs, numbers = asked.unique(return_inverse=True)
        nearest = torch.searchsorted(pairs, reached).clamp_max_(len(pairs) - 1)
        return scores.new_zeros(len(pairs)).index_add_(0, nearest, scores.flatten() * (pairs[nearest] == reached))[
            numbers
        ]

    def add_to(self, all_scores: Tensor, users: Tensor) -> Tensor:
        """Add to flat scores [users x I], in place."""
        rows, linked, scores = self._reached(users)
        return all_scores.scatter_add_(0, (rows[:, None] * len(self.items) + linked).flatten(), scores.flatten())
