"""Losses that several models share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_mm.ops.dense import as_weight, linear, normalize

_CACHED_LOGITS = 1 << 18  # at a time on a CPU, where they then stay in the cache
_DEVICE_LOGITS = 1 << 27  # at a time on a GPU: half a gigabyte
_FEWEST_QUERIES = 128  # at a time; with fewer, the products are bound by reading the keys and writing their gradient


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Row-wise dot products."""
    return (left * right).sum(-1)


def bpr_loss(users: Tensor, differences: Tensor) -> Tensor:
    """Mean of -log sigmoid(u . (positive - negative)), given the users and the differences as [batch, d]."""
    return -F.logsigmoid(dot(users, differences)).mean()


def pair_entropy(users: Tensor, items: Tensor) -> Tensor:
    """[batch]: the mean binary cross-entropy of each user's positive and negative item.

    `users` is [batch, d]. `items` [2 x batch, d] has all positives, and then all negatives.
    """
    positive, negative = dot(users, items.unflatten(0, (2, -1)))
    return (F.softplus(-positive) + F.softplus(negative)) / 2


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of `values` under `weights` of the same shape, or 0 if all those are 0."""
    return (values * weights).sum() / weights.sum().clamp_min(1e-12)


def pair_norms(users: Tensor, items: Tensor, present: Tensor) -> Tensor:
    """RecBole's `EmbLoss`: (|users| + |items|) / n, for the arguments of `pair_entropy`.

    Only the rows with 1 in `present` [batch] count. Each counts as two labelled rows, a positive and a negative.
    """
    squares = 2 * dot(users, users) @ present, dot(items, items) @ present.repeat(2)
    return torch.stack(squares).clamp_min(1e-24).sqrt().sum() / (2 * present.sum().clamp_min(1))


def l2_loss(users: Tensor, *others: Tensor) -> Tensor:
    """Half the sum of the squares in all arguments, divided by the number of `users`, which is the batch's size."""
    return torch.stack([x.square().sum() for x in (users, *others)]).sum() / (2 * len(users))


def mean_squares(*parts: Tensor) -> Tensor:
    """The sum of each part's mean square."""
    return torch.stack([part.square().mean() for part in parts]).sum()


class _SoftmaxLoss(torch.autograd.Function):
    """Takes the gradients with the loss, a few rows at a time, so that the logits are never whole in memory."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, partners: Tensor) -> Tensor:
        step = max((_CACHED_LOGITS if queries.is_cpu else _DEVICE_LOGITS) // len(keys), _FEWEST_QUERIES)
        keys, across = keys.contiguous(), as_weight(keys)
        # Small results kept between the large logits would stop glibc from reusing those, so all go into one tensor.
        total, for_queries, for_keys = queries.new_zeros(()), torch.empty_like(queries), torch.zeros_like(across).T
        blocks = (whole.split(step) for whole in (queries, partners[:, None], for_queries))
        for part, places, for_part in zip(*blocks, strict=True):
            shares = linear(part, across).softmax(1)
            found = shares.gather(1, places)
            total -= found.clamp_min(torch.finfo(found.dtype).tiny).log().sum()
            errors = shares.scatter_(1, places, found - 1)
            for_part.copy_(linear(errors, across.T))
            for_keys += linear(part.T, errors.T)
        ctx.save_for_backward(for_queries, for_keys.T)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * part for part in ctx.saved_tensors), None


def softmax_loss(queries: Tensor, keys: Tensor, partners: Tensor) -> Tensor:
    """The mean cross-entropy of finding `keys[partners[n]]` among all keys by the dot product with `queries[n]`."""
    return _SoftmaxLoss.apply(queries, keys, partners) / len(queries)


def in_batch_loss(left: Tensor, right: Tensor, group: int) -> Tensor:
    """The mean cross-entropy of finding `right[n]` by its dot product with `left[n]`.

    The batch is cut into parts of `group` rows, and a row's negatives are the others of its part. So the loss keeps its
    meaning and its cost when the batch grows.
    """
    groups = zip(left.split(group), right.split(group), strict=True)
    sums = [_SoftmaxLoss.apply(a, b, torch.arange(len(a), device=a.device)) for a, b in groups]
    return torch.stack(sums).sum() / len(left)


def info_nce(left: Tensor, right: Tensor, temperature: float, group: int) -> Tensor:
    """InfoNCE between two views [batch, d] of the same rows: `in_batch_loss` by cosine over `temperature`."""
    return in_batch_loss(normalize(left) / temperature, normalize(right), group)
