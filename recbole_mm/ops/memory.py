"""How glibc treats freed memory. Other C libraries are left alone."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Reuse large freed blocks.

    By default they go back to the kernel, and a training step spends most of its time faulting them in again.
    """
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 1 << 30)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 1 << 30)


def release_freed_memory() -> None:
    """Hand back what has been kept."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
