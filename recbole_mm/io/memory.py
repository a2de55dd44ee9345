"""Refusing work that cannot fit in memory."""

from pathlib import Path

import psutil

from recbole_mm.errors import OutOfMemory

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else "max"
    return free if limit == "max" else min(free, int(limit) - psutil.Process().memory_info().rss)


def require_memory(needed: float, what: str, advice: str, free: int | None = None) -> None:
    free = free_memory() if free is None else free
    if needed > free:
        raise OutOfMemory(f"{what} needs at least {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {advice}")
