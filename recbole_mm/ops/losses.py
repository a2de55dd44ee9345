"""Losses that several models share."""

import torch.nn.functional as F
from torch import Tensor


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Row-wise dot products."""
    return (left * right).sum(-1)


def bpr_loss(users: Tensor, differences: Tensor) -> Tensor:
    """Mean of -log sigmoid(u . (positive - negative)), given the users and the differences as [batch, d]."""
    return -F.logsigmoid(dot(users, differences)).mean()
