"""A sparse item-to-item score, from the items that users have together."""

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


def fit_links(interactions: ops.Graph, k: int) -> ops.Links:
    """Row j holds the k largest of n_i^-1/4 * sum over the users v who have both j and i of n_v^-1/2, at length 1."""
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
    return ops.Links(interactions.with_weights(lengths**-POWER), items, ops.normalize(weights), POWER)
