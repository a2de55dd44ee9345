"""Losses that several models share."""

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_mm.ops.dense import linear, normalize


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Row-wise dot products."""
    return (left * right).sum(-1)


def bpr_loss(users: Tensor, differences: Tensor) -> Tensor:
    """Mean of -log sigmoid(u . (positive - negative)), given the users and the differences as [batch, d]."""
    return -F.logsigmoid(dot(users, differences)).mean()


def l2_loss(users: Tensor, *others: Tensor) -> Tensor:
    """Half the sum of all squares, for each of the batch's users."""
    return torch.stack([x.square().sum() for x in (users, *others)]).sum() / (2 * len(users))


def info_nce(left: Tensor, right: Tensor, temperature: float, group: int) -> Tensor:
    """The cross-entropy of finding, by cosine, each row's partner among its `group` of consecutive rows of `right`."""
    groups = zip((normalize(left) / temperature).split(group), normalize(right).split(group), strict=True)
    sums = [F.cross_entropy(linear(a, b), torch.arange(len(a), device=a.device), reduction="sum") for a, b in groups]
    return torch.stack(sums).sum() / len(left)
