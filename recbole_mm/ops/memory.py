"""How glibc treats freed memory. Other C libraries are left alone."""

import ctypes
import platform

import torch

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Reuse large freed blocks.

    By default they go back to the kernel, and a training step spends most of its time faulting them in again.
    """
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 1 << 30)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 1 << 30)


def reusable_zeros(like: torch.Tensor) -> torch.Tensor:
    """Zeros on a CPU. glibc cannot fit one of torch's aligned blocks into a freed one of its size, and so holds two."""
    return torch.frombuffer(bytearray(like.nbytes), dtype=like.dtype).view_as(like)


def release_freed_memory() -> None:
    """Hand back what has been kept."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
