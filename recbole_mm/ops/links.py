"""A sparse item-to-item score, for a model. `events.links` computes it, here and in serving."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_mm.events import links
from recbole_mm.events.table import Table
from recbole_mm.ops.graph import Graph


def table_of(graph: Graph) -> Table:
    """A graph as plain arrays."""
    return Table(*(part.numpy(force=True) for part in (graph.pattern.offsets, graph.cols, graph.weights)))


def padded_rows(table: Table, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The columns and the values [rows, width] of a table. Unfilled places hold 0."""
    is_filled = np.arange(width) < table.lengths[:, None]
    columns, values = np.zeros(is_filled.shape, np.int64), np.zeros(is_filled.shape, np.float32)
    columns[is_filled], values[is_filled] = table.items, table.values
    return torch.from_numpy(columns).to(device), torch.from_numpy(values).to(device)


@dataclass(frozen=True)
class Links:
    """score(u, i) = n_u^-power * sum over u's n_u items j of L_ji, where row j of L has k entries."""

    histories: Graph  # [U, I], weighing n_u^-power
    items: Tensor  # [I, k]
    weights: Tensor  # [I, k]
    power: float
    place_power: float | None = None  # if set, an item weighs (1 + the items taken since)^-place_power instead

    @cached_property
    def arrays(self) -> links.Links:
        n_rows, k = self.items.shape
        table = Table(np.arange(n_rows + 1) * k, *(x.numpy(force=True).ravel() for x in (self.items, self.weights)))
        return links.Links(table_of(self.histories), table.where(table.values != 0), self.power, self.place_power)

    def pair_scores(self, users: Tensor, items: Tensor) -> Tensor:
        """The scores of (user, item) pairs."""
        scores = self.arrays.pair_scores(users.numpy(force=True), items.numpy(force=True), len(self.items))
        return torch.from_numpy(scores).to(items.device)

    def add_to(self, all_scores: Tensor, users: Tensor) -> Tensor:
        """Add to flat scores [users x I], in place."""
        on_host = all_scores.detach() if all_scores.is_cpu else torch.zeros(len(all_scores))
        self.arrays.of_users(users.numpy(force=True)).add_to(on_host.numpy().reshape(len(users), -1))
        return all_scores if all_scores.is_cpu else all_scores.add_(on_host.to(all_scores.device))
