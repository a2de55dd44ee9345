"""Work that all training processes would repeat, divided among them. Alone, a process does all of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_is_divided = ContextVar("is_divided", default=False)


@contextmanager
def dividing(enabled: bool) -> Iterator[None]:
    """Within this, every process of the group must make the same calls."""
    token = _is_divided.set(enabled)
    try:
        yield
    finally:
        _is_divided.reset(token)


def is_divided() -> bool:
    return _is_divided.get()


def own_part(size: int) -> slice:
    """This process's share of `size` rows."""
    rank, count = (dist.get_rank(), dist.get_world_size()) if is_divided() else (0, 1)
    return slice(size * rank // count, size * (rank + 1) // count)


class _Summed(torch.autograd.Function):
    """Each process's term enters every process's loss, so its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, term: Tensor) -> Tensor:
        dist.all_reduce(total := term.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _Summed.forward(ctx, grad)


def summed(term: Tensor) -> Tensor:
    """The sum of all processes' terms."""
    return _Summed.apply(term) if is_divided() else term
