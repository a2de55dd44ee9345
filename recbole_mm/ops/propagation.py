"""The graphs that recommenders build, and propagation over them."""

import operator
from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor

from recbole_mm.ops.graph import Graph, Pattern, take

_PIECE_WIDTH = 128  # rows that are read in such short pieces stay in the processor's cache


def bipartite(interactions: Graph) -> Graph:
    """Turn R [U, I] into the symmetric [[0, R], [R^T, 0]] over users followed by items."""
    (n_users, n_items), reverse = interactions.shape, interactions.T
    offsets = torch.cat([interactions.pattern.offsets, reverse.pattern.offsets[1:] + len(interactions.cols)])
    cols = torch.cat([interactions.cols + n_users, reverse.cols])
    size = n_users + n_items
    return Graph(Pattern(offsets, cols, (size, size)), torch.cat([interactions.weights, reverse.weights]))


def neighbour_graph(neighbours: Tensor, weights: Tensor | None = None) -> Graph:
    """The graph [n, n] that links row r to `neighbours[r]` [n, k], under `weights` [n, k]. Padding makes no edge."""
    rows, slots = neighbours.nonzero(as_tuple=True)
    size = len(neighbours)
    return Graph.from_edges(
        rows, neighbours[rows, slots], (size, size), None if weights is None else weights[rows, slots]
    )


def sample_edges(graph: Graph, odds: Tensor, count: int) -> Graph:
    """Keep `count` edges, drawn without replacement in proportion to `odds` [edges]."""
    # The smallest of these exponential waiting times are such a draw, with no limit on the number of edges.
    waits = -torch.log1p(-torch.rand_like(odds)) / odds
    kept = waits.topk(count, largest=False, sorted=False).indices
    return Graph.from_edges(graph.rows[kept], graph.cols[kept], graph.shape, graph.weights[kept])


def two_sided(interactions: Graph) -> Graph:
    """D_users^-1/2 R D_items^-1/2 for interactions R [U, I] with weights of 0 or 1, where D holds the degrees."""
    users, items = (side.row_sums().clamp_min(1).rsqrt() for side in (interactions, interactions.T))
    scales = take(users, interactions.rows), take(items, interactions.cols)
    return interactions.with_weights(interactions.weights * scales[0] * scales[1])


def pruned(interactions: Graph, share: float) -> Graph:
    """The normalised `bipartite` graph of a `share` of the edges, drawn with weight 1 / sqrt(deg u * deg i)."""
    odds = two_sided(interactions).weights
    return bipartite(sample_edges(interactions, odds, int(len(odds) * share))).normalized()


def blend(weights: Iterable[float | Tensor], graphs: Iterable[Graph]) -> Graph:
    """The weighted sum of graphs of one shape."""
    return reduce(
        operator.add,
        (graph.with_weights(weight * graph.weights) for weight, graph in zip(weights, graphs, strict=True)),
    )


def hops(graph: Graph, x: Tensor, count: int, rows: Tensor | None = None) -> Tensor:
    """Return `rows` of A^count x, where A is the square `graph`. Without `rows`, return all."""
    for _ in range(count - 1):
        x = graph @ x
    return graph.times(x, rows) if count else take(x, rows)


def light_gcn(graph: Graph, x: Tensor, layers: int, rows: Tensor | None = None) -> Tensor:
    """LightGCN: return `rows` of the mean of x, Ax, ..., A^layers x. Without `rows`, return all."""
    if layers == 0:
        return take(x, rows)
    inner = x  # by Horner's rule: x + A(x + A(x + ...))
    for _ in range(layers - 1):
        inner = (graph @ inner).add_(x)
    return (take(x, rows) + graph.times(inner, rows)) / (layers + 1)


def row_differences(x: Tensor, first: Tensor, second: Tensor, scale: Tensor) -> Tensor:
    """Return `scale[:, None] * (x[first] - x[second])` in one pass over the rows."""
    pieces = x.shape[1] // _PIECE_WIDTH if x.shape[1] % _PIECE_WIDTH == 0 else 1
    cols = torch.stack([first, second], 1)[:, None] * pieces + torch.arange(pieces, device=x.device)[:, None]
    weights = torch.stack([scale, -scale], 1)[:, None].expand_as(cols)
    offsets = torch.arange(0, cols.numel() + 1, 2, device=x.device)
    graph = Graph(Pattern(offsets, cols.flatten(), (len(first) * pieces, len(x) * pieces)), weights.flatten())
    return (graph @ x.view(len(x) * pieces, -1)).view(len(first), -1)


def scaled_rows(x: Tensor, rows: Tensor, scale: Tensor) -> Tensor:
    """Return `scale[:, None] * x[rows]` in one pass."""
    return Graph(Pattern(torch.arange(len(rows) + 1, device=x.device), rows, (len(rows), len(x))), scale) @ x
