"""Refusing work that cannot fit in memory."""

from pathlib import Path

import psutil

from recbole_mm.errors import OutOfMemory

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    """The bytes that this process can still take, within the limits of its container and of `ulimit -v`."""
    process, rooms = psutil.Process(), [psutil.virtual_memory().available]
    if _CONTAINER_LIMIT.is_file() and (limit := _CONTAINER_LIMIT.read_text().strip()) != "max":
        rooms.append(int(limit) - process.memory_info().rss)
    if hasattr(psutil, "RLIMIT_AS") and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(addresses - process.memory_info().vms)
    return min(rooms)


def require_memory(needed: float, what: str, advice: str, free: int | None = None) -> None:
    free = free_memory() if free is None else free
    if needed > free:
        raise OutOfMemory(
            f"{what} needs about {needed / 1e9:,.1f} GB more, and {free / 1e9:,.1f} GB are free. {advice}"
        )
