"""Dense layers that are faster on a CPU than torch's defaults."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from recbole_mm.ops.division import is_divided, own_part, summed
from recbole_mm.ops.memory import reusable_zeros

# On x86, torch sends float32 products to MKL, which uses no AVX-512 on AMD processors and so runs at less than half of
# oneDNN's speed. Without AVX-512 the two multiply alike, and MKL's weight gradient is the faster.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_MIN_ONEDNN_MULTIPLIES = 1 << 22  # a smaller product does not repay oneDNN's cost of a call
_IMAGE_ROWS = 256  # of one "image" in `_weight_gradient`
_GATHERED_ENTRIES = 1 << 20  # at a time, so that they stay in the cache
_DIVIDED_RATIO = 4  # of a row's width to its product's, below which the traffic costs more than it saves
_MIN_HALVED_ENTRIES = 1 << 22  # a smaller table gains too little to give up precision
_DRAW_VALUES = 1 << 16  # of the 16 random bits that dropout takes for an entry


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # The public route, `to_mkldnn()`, copies both operands and the result.
    return torch.ops.mkldnn._linear_pointwise(x.detach(), weight.detach(), bias, "none", [], "")


def _weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    """`grad.T @ x` as the gradient of a 1 x 1 convolution, which needs no transposed copy.

    As one image of all rows, it is three times slower for some numbers of rows, so they form several.
    """
    whole = len(x) // _IMAGE_ROWS * _IMAGE_ROWS
    rest = grad[whole:].T @ x[whole:]
    if not whole:
        return rest
    images = (part[:whole].reshape(-1, _IMAGE_ROWS, 1, part.shape[1]).permute(0, 3, 1, 2) for part in (x, grad))
    # The dilation changes nothing, but without one, torch keeps a single thread away from oneDNN.
    return rest.add_(conv2d_weight(next(images), (*rest.shape, 1, 1), next(images), dilation=2).flatten(1))


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _onednn_linear(grad, weight.T) if for_x else None,
            _weight_gradient(x, grad) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def halved(x: Tensor, device: torch.device, least: int = _MIN_HALVED_ENTRIES) -> Tensor:
    """`x` in bfloat16, if it has at `least` so many entries and this is a CPU that multiplies those faster."""
    is_faster = _HAS_ONEDNN and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return x.bfloat16() if is_faster and x.numel() >= least else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias` for matrices [n, d] and [m, d]. `x` may be `halved`.

    If `x` has the attribute `is_everyones`, all training processes hold it, and each multiplies a part.
    """
    if is_divided() and hasattr(x, "is_everyones") and x.shape[1] >= _DIVIDED_RATIO * len(weight):
        rows = own_part(len(x))
        return summed(F.pad(linear(x[rows], weight, bias), (0, 0, rows.start, len(x) - rows.stop)))
    if x.dtype == torch.bfloat16:
        return F.linear(x, weight.bfloat16(), None if bias is None else bias.bfloat16()).to(weight.dtype)
    large = x.dim() == 2 and x.numel() * len(weight) >= _MIN_ONEDNN_MULTIPLIES
    if _HAS_ONEDNN and large and x.is_cpu and x.dtype == weight.dtype == torch.float32:
        return _OneDnnLinear.apply(x.contiguous(), weight if weight.T.is_contiguous() else weight.contiguous(), bias)
    return F.linear(x, weight, bias)


class _RowsLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, weight)
        ctx.step, laid_out = max(1, _GATHERED_ENTRIES // table.shape[1]), as_weight(weight)
        return torch.cat([linear(table.index_select(0, part), laid_out) for part in rows.split(ctx.step)])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, weight = ctx.saved_tensors
        for_table = reusable_zeros(table) if ctx.needs_input_grad[0] else None
        for_weight, weight = torch.zeros_like(weight), weight.contiguous()
        for part, part_grad in zip(rows.split(ctx.step), grad.split(ctx.step), strict=True):
            for_weight += linear(part_grad.T, table.index_select(0, part).T)
            if for_table is not None:
                for_table.index_add_(0, part, linear(part_grad, weight.T))
        return for_table, None, for_weight


def rows_linear(table: Tensor, rows: Tensor | None, weight: Tensor) -> Tensor:
    """Return `table[rows] @ weight.T`. A CPU gathers a few rows at a time, which stay in its cache."""
    if rows is None or not table.is_cpu:
        return linear(table if rows is None else table.index_select(0, rows), weight)
    return _RowsLinear.apply(table, rows, weight)


def as_weight(x: Tensor) -> Tensor:
    """The same matrix, laid out for many calls of `linear`."""
    return x.T.contiguous().T if x.is_cpu else x


class Linear(nn.Linear):
    """`nn.Linear` through `linear`, so that it is faster on a CPU and takes `halved` input."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _random_words(count: int) -> Tensor:
    """64 bits each, from a generator that is faster than torch's, and is seeded by it."""
    return torch.from_numpy(np.asarray(np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(count)).view(np.int64))


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """`F.dropout`, with the rate rounded to a multiple of 1/65536 on a CPU so that one draw serves four entries."""
    if not (x.is_cpu and training and 0 < rate < 1):
        return F.dropout(x, rate, training)
    draws = _random_words(math.ceil(x.numel() / 4)).view(torch.int16)[: x.numel()].view_as(x)
    n_dropped = min(round(rate * _DRAW_VALUES), _DRAW_VALUES - 1)  # the lowest values of a draw
    is_kept = draws.ge_(torch.iinfo(torch.int16).min + n_dropped)
    return x * is_kept.to(x.dtype).mul_(_DRAW_VALUES / (_DRAW_VALUES - n_dropped))


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        scale = x.norm(dim=-1, keepdim=True).clamp_min_(1e-12).reciprocal_()
        unit = x * scale
        ctx.save_for_backward(unit, scale)
        return unit

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, scale = ctx.saved_tensors
        result = grad * unit
        return torch.addcmul(grad, unit, result.sum(-1, keepdim=True), value=-1, out=result).mul_(scale)


def normalize(x: Tensor) -> Tensor:
    """`F.normalize` over the last dimension, with a gradient that takes fewer passes."""
    return _Normalize.apply(x)
