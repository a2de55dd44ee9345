"""Reusing freed memory. C libraries other than glibc are left alone."""

import ctypes
import platform
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_MANY = 1 << 24

_spares: defaultdict[int, list[bytearray]] = defaultdict(list)  # by size


def keep_freed_memory(is_tight: bool = False) -> None:
    """Reuse large freed blocks.

    By default they go back to the kernel, and a training step spends most of its time faulting them in again.
    Where memory `is_tight`, the largest ones go back all the same, since the gaps between kept ones add a third.
    """
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 1 << (26 if is_tight else 30))
        _GLIBC.mallopt(_TRIM_THRESHOLD, 1 << 30)
        _GLIBC.mallopt(_ARENA_MAX, 1)  # or each thread would keep blocks of its own


def reusable_zeros(like: torch.Tensor) -> torch.Tensor:
    """Zeros on a CPU, in the memory of earlier ones that are no longer used.

    glibc would break a freed block up for smaller tensors, and then take a second one for the next of this size.
    """
    spares = _spares[like.nbytes]
    block = spares.pop() if spares else bytearray(like.nbytes)
    lent = memoryview(block)  # it lives as long as the tensor's storage
    weakref.finalize(lent, spares.append, block)
    return torch.frombuffer(lent, dtype=like.dtype).view_as(like).zero_()


def release_freed_memory() -> None:
    """Hand back what has been kept."""
    _spares.clear()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def recomputed(function: Callable[..., T], size: int, *arguments: Any) -> T:
    """Call a function whose activations have about `size` numbers each. If many, they are not kept."""
    if size < _MANY or not torch.is_grad_enabled():
        return function(*arguments)
    return checkpoint(function, *arguments, use_reentrant=False)
