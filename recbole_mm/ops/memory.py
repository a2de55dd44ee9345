"""Reusing freed memory, and trading time for memory. C libraries other than glibc are left alone."""

import ctypes
import platform
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # the numbers of `mallopt`'s parameters
_USUAL_MMAP_MAX = 65536
_MIB = 1 << 20
_KEPT_BYTES, _KEPT_BYTES_IF_TIGHT = 1024 * _MIB, 64 * _MIB  # smaller blocks are reused
_KEPT_BYTES_OF_OLD_GLIBC = 32 * _MIB  # up to version 2.34, it refuses a higher threshold
_MANY = 1 << 24  # numbers in an activation, from which computing it again is worth the memory that it saves

_spares: defaultdict[int, list[bytearray]] = defaultdict(list)  # by size


def keep_freed_memory(is_tight: bool = False) -> None:
    """Reuse large freed blocks.

    By default they go back to the kernel, and a training step spends most of its time faulting them in again.
    Where memory `is_tight`, the largest ones go back all the same, since the gaps between kept ones add a third.
    """
    if not _GLIBC:
        return
    is_accepted = _GLIBC.mallopt(_MMAP_THRESHOLD, _KEPT_BYTES_IF_TIGHT if is_tight else _KEPT_BYTES)
    if not is_accepted:  # the next call would freeze the threshold at its small default
        _GLIBC.mallopt(_MMAP_THRESHOLD, _KEPT_BYTES_OF_OLD_GLIBC)
        _GLIBC.mallopt(_MMAP_MAX, _USUAL_MMAP_MAX if is_tight else 0)  # 0 keeps blocks of any size
    _GLIBC.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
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


class _RewoundGpus:
    """Within this, every GPU draws the random numbers that it drew after this was made.

    torch's `checkpoint` rewinds the CPU, but only those GPUs on which a tensor among its arguments lies.
    """

    def __init__(self) -> None:
        self.then = self._states()

    @staticmethod
    def _states() -> list[torch.Tensor]:
        return torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def __enter__(self) -> None:
        self.now = self._states()
        torch.cuda.set_rng_state_all(self.then)

    def __exit__(self, *error: object) -> None:
        torch.cuda.set_rng_state_all(self.now)


def recomputed(function: Callable[..., T], size: int, *arguments: Any) -> T:
    """Return `function(*arguments)`, whose activations have about `size` numbers each.

    If those are many, they are not kept, but computed again for the gradient, with the same random draws.
    """
    if size < _MANY or not torch.is_grad_enabled():
        return function(*arguments)
    return checkpoint(function, *arguments, use_reentrant=False, context_fn=lambda: (nullcontext(), _RewoundGpus()))
