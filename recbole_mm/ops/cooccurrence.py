"""The largest entries of a product of sparse matrices, without the product itself."""

import torch
from torch import Tensor

from recbole_mm.ops.graph import Graph, take

_PAIRS_PER_BLOCK = 1 << 21


def _strongest(graph: Graph, k: int) -> tuple[Tensor, Tensor]:
    order = graph.weights.argsort(descending=True, stable=True)
    order = order[graph.rows[order].argsort(stable=True)]
    places = torch.arange(len(order), device=order.device) - graph.pattern.offsets[graph.rows]
    kept, at = order[places < k], (graph.rows[places < k], places[places < k])
    cols, weights = (
        part.new_zeros(graph.shape[0], k).index_put_(at, part[kept]) for part in (graph.cols, graph.weights)
    )
    return cols, weights


def strongest_pairs(left: Graph, right: Graph, k: int, hub: int) -> tuple[Tensor, Tensor]:
    """The columns and values [n, k] of each row's k largest entries of `left @ right` [n, n], off its diagonal.

    Unfilled places hold 0. A row of `right` with more than `hub` entries is left out, so that the work stays linear.
    """
    lengths = take(right.pattern.offsets.diff(), left.cols)
    short = lengths <= hub
    left = Graph.from_edges(left.rows[short], left.cols[short], left.shape, left.weights[short])
    blocks = left.with_weights(lengths[short]).row_sums().cumsum(0) // _PAIRS_PER_BLOCK
    sizes, parts = blocks.unique_consecutive(return_counts=True)[1].tolist(), []
    for block in torch.arange(len(blocks), device=blocks.device).split(sizes):
        first = left.take_rows(block)
        second = right.take_rows(first.cols)
        rows, cols = first.rows[second.rows], second.cols
        values = first.weights[second.rows] * second.weights * (cols != block[rows])
        parts.append(_strongest(Graph.from_edges(rows, cols, (len(block), len(blocks)), values), k))
    cols, values = map(torch.cat, zip(*parts, strict=True))
    return cols * (values > 0), values
