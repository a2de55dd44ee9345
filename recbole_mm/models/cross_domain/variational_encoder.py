"""The bipartite graph encoder that DisenCDR and CDRIB are built from, and the Gaussians that it outputs."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_mm import ops

Noise = Literal["none", "sampled", "expected"]

_MIN_HALVED_ENTRIES = 1 << 18  # a smaller table gains nothing from bfloat16
_SLOPE = 0.1  # of the released code's LeakyReLU


class Latent(NamedTuple):
    """A sample, or a Gaussian's mean and variance, which stand for all its samples."""

    value: Tensor
    variance: Tensor | None

    def plus(self, other: "Latent") -> "Latent":
        if self.variance is None or other.variance is None:
            return Latent(self.value + other.value, None)
        return Latent(self.value + other.value, self.variance + other.variance)

    def halves(self) -> list["Latent"]:
        variances = (None, None) if self.variance is None else self.variance.chunk(2)
        return list(map(Latent, self.value.chunk(2), variances))

    def rows(self, rows: Tensor | None) -> "Latent":
        return Latent(ops.take(self.value, rows), None if self.variance is None else ops.take(self.variance, rows))


def cross_entropy(users: Latent, items: Latent, label: int) -> Tensor:
    """For each row, the binary cross-entropy of the score `user . item`, or its expectation over all samples.

    The score is a sum of many independent terms, and so close to a Gaussian, under which the expectation of a ReLU is
    known. Softplus is a ReLU smoothed by logistic noise, for which Gaussian noise of variance 8 / pi stands in.
    """
    score = ops.dot(users.value, items.value)
    error = -score if label else score
    if users.variance is None or items.variance is None:
        return F.softplus(error)
    from_items = ops.dot(users.value.square() + users.variance, items.variance)
    variance = from_items + ops.dot(items.value.square(), users.variance)
    deviation = (variance + 8 / math.pi).sqrt()
    z = error / deviation
    return error * torch.special.ndtr(z) + deviation * torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)


class Gaussian(NamedTuple):
    """A diagonal Gaussian in the released code's terms, on which the model's accuracy depends.

    For a head's output t, the KL takes s = exp(0.1 + 0.9 softplus(t)) as the deviation, the prior has t = 1, and
    samples are drawn with the deviation exp(s).
    """

    mean: Tensor
    log_scale: Tensor

    @classmethod
    def from_heads(cls, mean: Tensor, spread: Tensor) -> "Gaussian":
        return cls(mean, 0.1 + 0.9 * F.softplus(spread))

    def draw(self, noise: Noise) -> "Latent":
        if noise == "none":
            return Latent(self.mean, None)
        deviation = self.log_scale.exp().exp()
        if noise == "sampled":
            return Latent(self.mean + torch.randn_like(self.mean) * deviation, None)
        return Latent(self.mean, deviation.square())

    def kl(self, other: "Gaussian | None" = None) -> Tensor:
        """KL(self, other or else the prior) for each row."""
        other = other or Gaussian.from_heads(self.mean.new_zeros(()), self.mean.new_ones(()))
        log_ratio = self.log_scale - other.log_scale
        distance = (self.mean - other.mean) * (-other.log_scale).exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(-1)


class Hops(NamedTuple):
    """Row-normalised adjacencies from a side's nodes to the other side, and back."""

    out: ops.Graph  # [other side, this side]
    back: ops.Graph  # [this side, other side]

    @classmethod
    def of_both_sides(cls, graph: ops.Graph) -> tuple["Hops", "Hops"]:
        """Those of the users, and those of the items."""
        to_items, to_users = graph.T.row_normalized(), graph.row_normalized()
        return cls(to_items, to_users), cls(to_users, to_items)


def _mapped(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`ops.linear`, in the precision of `x`."""
    return ops.linear(x, weight.to(x.dtype), bias)


def _convolve(graph: ops.Graph, x: Tensor, maps: Sequence[nn.Linear], rows: Tensor | None = None) -> list[Tensor]:
    """LeakyReLU(A x W + b) for each map. As (A x) W = A (x W), the maps run on the side with fewer rows."""
    if (graph.shape[0] if rows is None else len(rows)) <= len(x):
        gathered = graph.times(x, rows)
        return [F.leaky_relu_(_mapped(gathered, m.weight, m.bias), _SLOPE) for m in maps]
    return [F.leaky_relu_(graph.times(_mapped(x, m.weight), rows).add_(m.bias.to(x.dtype)), _SLOPE) for m in maps]


class Embedding(nn.Module):
    """A table that is stored divided by `gain`, so that Adam moves it `gain` times as fast as the layers.

    Training may take it `ops.halved`, and an encoder then works in that precision up to its heads.
    """

    def __init__(self, size: int, width: int, std: float, gain: float, may_halve: bool) -> None:
        super().__init__()
        self.weight, self.gain = nn.Parameter(std / gain * torch.randn(size, width)), gain
        self.may_halve = may_halve

    def forward(self) -> Tensor:
        is_halved = self.may_halve and self.training
        return self.gain * (
            ops.halved(self.weight, self.weight.device, _MIN_HALVED_ENTRIES) if is_halved else self.weight
        )


class Join(nn.Linear):
    """A linear map of two concatenated matrices, without concatenating them."""

    def forward(self, left: Tensor, right: Tensor) -> Tensor:  # type: ignore[override]
        for_left, for_right = self.weight.chunk(2, 1)
        return _mapped(left, for_left, self.bias).add_(_mapped(right, for_right))


class EncoderLayer(nn.Module):
    """Two hops, out and back, joined with the input by a linear map. Heads share the first hop."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.out = nn.Linear(width, width)
        self.back = nn.ModuleList(nn.Linear(width, width) for _ in range(heads))
        self.join = nn.ModuleList(Join(2 * width, width) for _ in range(heads))

    def forward(self, x: Tensor, hops: Hops, rows: Tensor | None = None) -> list[Tensor]:
        (other_side,) = _convolve(hops.out, x, [self.out])
        returned, own = _convolve(hops.back, other_side, self.back, rows), ops.take(x, rows)  # type: ignore[arg-type]
        return [join(head, own) for join, head in zip(self.join, returned, strict=True)]


class Encoder(nn.Module):
    """Inner layers that end in ReLU, then a layer with heads for a Gaussian's mean and spread."""

    def __init__(self, width: int, layers: int, dropout: float, drop_before_heads: bool) -> None:
        super().__init__()
        self.inner = nn.ModuleList(EncoderLayer(width, 1) for _ in range(layers - 1))
        self.last = EncoderLayer(width, 2)
        # The means must start large enough to be heard through the noise, and the spread where training drives it.
        # Otherwise the first steps silence the inner layers, and the means stay at zero.
        for name, parameter in self.named_parameters():
            if name.endswith("weight") and name != "last.join.1.weight":
                nn.init.kaiming_uniform_(parameter)
        nn.init.constant_(self.last.get_parameter("join.1.bias"), -2.1)
        self.dropout, self.last_dropout = dropout, dropout if drop_before_heads else 0.0

    def step(self, depth: int, x: Tensor, hops: Hops) -> Tensor:
        return self.inner[depth](ops.dropout(x, self.dropout, self.training), hops)[0].relu_()

    def heads(self, x: Tensor, hops: Hops, rows: Tensor | None) -> list[Tensor]:
        heads = self.last(ops.dropout(x, self.last_dropout, self.training), hops, rows)
        return [head.to(self.last.out.weight.dtype) for head in heads]

    def forward(self, x: Tensor, hops: Hops, rows: Tensor | None = None) -> Gaussian:
        for depth in range(len(self.inner)):
            x = self.step(depth, x, hops)
        return Gaussian.from_heads(*self.heads(x, hops, rows))
