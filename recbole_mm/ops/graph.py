"""A sparse matrix with differentiable products, per-edge dot products and per-row softmax."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def take(x: Tensor, rows: Tensor | None) -> Tensor:
    """Return `x[rows]`, or all of `x` for None. Its gradient is faster than indexing's, and repeatable on a CPU."""
    return x if rows is None else x.index_select(0, rows)


def _offsets(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0), (1, 0))


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a sparse matrix has entries, in CSR form. Graphs that differ only in their weights share one."""

    offsets: Tensor  # [rows + 1]
    cols: Tensor  # [edges]
    shape: tuple[int, int]

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.cols))

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """The transpose, and for each of its edges that edge's position here."""
        order = torch.argsort(self.cols.int(), stable=True)
        # On a GPU, `bincount` would make the host wait.
        counts = self.cols.new_zeros(self.shape[1]).scatter_add_(0, self.cols, torch.ones_like(self.cols))
        return Pattern(_offsets(counts), take(self.rows, order), (self.shape[1], self.shape[0])), order

    def _as_csr(self, weights: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(
            self.offsets, self.cols, weights, self.shape, device=weights.device, check_invariants=False
        )

    def times(self, weights: Tensor, x: Tensor) -> Tensor:
        """The matrix with these `weights`, times `x`. It has no gradient."""
        weights, x = weights.detach().to(x.dtype).contiguous(), x.detach().contiguous()
        if x.is_cpu:
            return F.embedding_bag(
                self.cols, x, self.offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
            )
        # On a GPU, `embedding_bag` sums each row in one thread, so that the most popular item holds up all the rest.
        return torch.sparse.mm(self._as_csr(weights), x)

    def transposed_times(self, weights: Tensor, x: Tensor) -> Tensor:
        pattern, order = self.transposed
        return pattern.times(take(weights, order), x)

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """For each edge (r, c), `left[r] . right[c]`. It has no gradient."""
        mask = self._as_csr(left.new_zeros(len(self.cols)))
        return torch.sparse.sampled_addmm(mask, left.detach().contiguous(), right.detach().contiguous().T).values()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, weights: Tensor, x: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights, x if weights.requires_grad else None)
        return pattern.times(weights, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weights, x = ctx.saved_tensors
        _, for_weights, for_x = ctx.needs_input_grad
        return (
            None,
            ctx.pattern.dots(grad, x) if for_weights else None,
            ctx.pattern.transposed_times(weights, grad) if for_x else None,
        )


class _EdgeDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        return pattern.dots(left, right).clone()  # the values of a sparse tensor are a view of it

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        _, for_left, for_right = ctx.needs_input_grad
        return (
            None,
            ctx.pattern.times(grad, right) if for_left else None,
            ctx.pattern.transposed_times(grad, left) if for_right else None,
        )


@dataclass(frozen=True, eq=False)
class Graph:
    """A sparse matrix whose edges are ordered by row. Everything here is differentiable in `weights`.

    No operation makes a tensor of size edges x width.
    """

    pattern: Pattern
    weights: Tensor
    """[edges]: each edge's weight."""

    @classmethod
    def from_edges(cls, rows: Tensor, cols: Tensor, shape: tuple[int, int], weights: Tensor | None = None) -> Graph:
        """Build from edges in any order. The weights of a repeated edge add up; without weights each edge has 1."""
        keys, positions = torch.unique(rows * shape[1] + cols, return_inverse=True)
        pattern = Pattern(_offsets(torch.bincount(keys // shape[1], minlength=shape[0])), keys % shape[1], shape)
        if weights is None:
            return cls(pattern, torch.ones(len(keys), device=keys.device))
        return cls(pattern, weights.new_zeros(len(keys)).index_add(0, positions, weights))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.pattern.shape

    @property
    def rows(self) -> Tensor:
        """[edges]: each edge's row."""
        return self.pattern.rows

    @property
    def cols(self) -> Tensor:
        """[edges]: each edge's column."""
        return self.pattern.cols

    @property
    def T(self) -> Graph:
        """The transpose. Its pattern is computed once."""
        pattern, order = self.pattern.transposed
        return Graph(pattern, take(self.weights, order))

    def with_weights(self, weights: Tensor) -> Graph:
        """The same edges under other `weights` [edges], which may be learnt. A weight of 0 drops an edge."""
        return Graph(self.pattern, weights)

    def __matmul__(self, x: Tensor) -> Tensor:
        """`graph @ x` is the product [rows, d] with a dense `x` [columns, d]."""
        return _Product.apply(self.pattern, self.weights, x)

    def __rmul__(self, factor: float) -> Graph:
        """`0.5 * graph` scales the weights."""
        return self.with_weights(factor * self.weights)

    def __add__(self, other: Graph) -> Graph:
        """`graph + other` has the edges of both. It sorts them, so build a sum once, and not in every step."""
        rows, cols = torch.cat([self.rows, other.rows]), torch.cat([self.cols, other.cols])
        return Graph.from_edges(rows, cols, self.shape, torch.cat([self.weights, other.weights]))

    def maximum(self, other: Graph) -> Graph:
        """The larger weight at each edge of either graph. Weights are not negative."""
        mine, theirs = self + 0 * other, 0 * self + other  # both now have the same edges
        return mine.with_weights(torch.maximum(mine.weights, theirs.weights))

    def times(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return `(self @ x)[rows]`. A CPU computes only those rows; a GPU would wait on the host to count them."""
        if rows is None or not x.is_cpu or len(rows) >= self.shape[0]:
            return take(self @ x, rows)
        if self._counts(rows).sum() >= len(self.cols):  # a batch can hold a hub hundreds of times
            return take(self @ x, rows)
        return self.take_rows(rows) @ x

    def _counts(self, rows: Tensor) -> Tensor:
        return take(self.pattern.offsets, rows + 1) - take(self.pattern.offsets, rows)

    def take_rows(self, rows: Tensor) -> Graph:
        """The graph [len(rows), columns] of these rows. On a GPU it waits for the host, so in a step use `times`."""
        starts, counts = take(self.pattern.offsets, rows), self._counts(rows)
        offsets = _offsets(counts)
        edges = torch.repeat_interleave(starts - offsets[:-1], counts)
        edges += torch.arange(len(edges), device=edges.device)
        pattern = Pattern(offsets, take(self.cols, edges), (len(rows), self.shape[1]))
        return Graph(pattern, take(self.weights, edges))

    def edge_dots(self, left: Tensor, right: Tensor) -> Graph:
        """Weight each edge (r, c) by `left[r] . right[c]`."""
        return self.with_weights(_EdgeDots.apply(self.pattern, left, right))

    def row_sums(self) -> Tensor:
        """[rows]: the sum of each row's weights, which for weights of 1 is its degree."""
        return self.weights.new_zeros(self.shape[0]).index_add(0, self.rows, self.weights)

    def softmax(self) -> Graph:
        """Softmax of the weights over each row's edges."""
        peaks = torch.segment_reduce(self.weights.detach(), "max", offsets=self.pattern.offsets, unsafe=True)
        return self.with_weights((self.weights - take(peaks, self.rows)).exp()).row_normalized()

    def row_normalized(self) -> Graph:
        """D^-1 A: each row's weights, which must be positive, scaled to a sum of 1."""
        return self.with_weights(self.weights / take(self.row_sums(), self.rows))

    def normalized(self) -> Graph:
        """D^-1/2 A D^-1/2 for a square graph, with D the row sums. A node whose sum is not positive is cut off."""
        sums = self.row_sums()
        scale = torch.where(sums > 0, sums.clamp_min(1e-12).rsqrt(), 0)
        return self.with_weights(take(scale, self.rows) * self.weights * take(scale, self.cols))
