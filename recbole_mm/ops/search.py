"""Exact top-k selection, and nearest neighbours, in bounded memory."""

import math
import sys

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_mm.ops.approximate import approximate_neighbours
from recbole_mm.ops.dense import linear

MAX_EXACT_ROWS = 100_000  # above this, a CPU tries an approximate index

HAS_FAISS = sys.platform != "darwin"  # there, its copy of OpenMP and torch's cannot share a process
_BLOCK_ROWS = 2048  # the cosines of two such blocks take 16 MB
_MIN_DEPTH, _MAX_DEPTH = 4, 12  # columns in a group of `top_k`; outside this range, grouping gains nothing more


def top_k(scores: Tensor, k: int, ordered: bool = True) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` for a matrix. As there, NaN ranks first and the order of ties is arbitrary.

    A CPU deals the columns into groups and searches only the k groups with the largest maxima, which must hold the
    k largest entries.
    """
    n_rows, n_cols = scores.shape
    depth = min(math.isqrt(n_cols // k), _MAX_DEPTH)
    if depth < _MIN_DEPTH or not scores.is_cpu:
        values, indices = scores.topk(k, sorted=ordered)
        return values, indices
    n_groups = n_cols // depth
    dealt = scores[:, : depth * n_groups].unflatten(1, (depth, n_groups))
    _, groups = top_k(dealt.amax(1), k, ordered=False)
    columns = (groups[:, None, :] + torch.arange(depth)[:, None] * n_groups).flatten(1)
    columns = torch.cat([columns, torch.arange(depth * n_groups, n_cols).expand(n_rows, -1)], 1)
    values, positions = scores.gather(1, columns).topk(k, sorted=ordered)
    return values, columns.gather(1, positions)


def _nearest_distinct(vectors: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Cosines and positions in `rows` of the k nearest of `vectors[rows]` to each of them, itself first."""
    best = vectors.new_full((len(rows), k), -math.inf)
    nearest = rows.new_zeros((len(rows), k))

    def merge(cosines: Tensor, row: int, col: int) -> None:
        span = slice(row, row + len(cosines))
        values, indices = top_k(cosines, min(k, cosines.shape[1]), ordered=False)
        best[span], positions = torch.cat([best[span], values], 1).topk(k)
        nearest[span] = torch.cat([nearest[span], indices + col], 1).gather(1, positions)

    inverse_norms = 1 / vectors.norm(dim=1)[rows]
    if len(rows) > MAX_EXACT_ROWS and k > 1 and vectors.is_cpu and HAS_FAISS:
        found = approximate_neighbours(vectors.index_select(0, rows).mul_(inverse_norms[:, None]), k)
        if found:
            return found

    def block(start: int) -> Tensor:
        span = slice(start, start + _BLOCK_ROWS)
        return vectors.index_select(0, rows[span]).mul_(inverse_norms[span, None])

    for row in range(0, len(rows), _BLOCK_ROWS):
        left = block(row)
        merge(linear(left, left).fill_diagonal_(math.inf), row, row)
        for col in range(row + _BLOCK_ROWS, len(rows), _BLOCK_ROWS):  # cosine is symmetric: half the blocks suffice
            cosines = linear(left, block(col))
            merge(cosines, row, col)
            merge(cosines.T, col, row)
    return best.clamp_(max=1), nearest


@torch.no_grad()
def nearest_neighbours(vectors: Tensor, k: int, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the cosines and row numbers [n, k] of each row's k nearest rows, itself first.

    A row of zeros has no neighbours and is nobody's. Unfilled places hold 0 in both results.
    `groups` [n] gives equal rows equal numbers. They are then picked in rotation, so none of them becomes a hub.
    """
    device = vectors.device
    cosines, neighbours = (
        vectors.new_zeros((len(vectors), k)),
        torch.zeros((len(vectors), k), dtype=torch.long, device=device),
    )
    rows = vectors.norm(dim=1).nonzero().flatten()
    if len(rows) == 0:
        return cosines, neighbours
    _, group, sizes = torch.unique(rows if groups is None else groups[rows], return_inverse=True, return_counts=True)
    order = group.argsort(stable=True)
    members, group = rows[order], group[order]
    starts = F.pad(sizes.cumsum(0), (1, 0))[:-1]
    best, nearest = _nearest_distinct(vectors, members[starts], min(k, len(sizes)))

    # Fill each member's places from its nearest groups in turn, entering each group at the member's own turn.
    width = min(k, len(members))
    places = torch.arange(width, device=device).repeat(len(members), 1)
    ranks = torch.searchsorted(sizes[nearest].cumsum(1)[group], places, right=True)
    chosen = nearest[group].gather(1, ranks)
    turns = torch.arange(len(members), device=device)[:, None] + places - starts[chosen]
    neighbours[members, :width] = members[starts[chosen] + turns % sizes[chosen]]
    cosines[members, :width] = best[group].gather(1, ranks)
    return cosines, neighbours
