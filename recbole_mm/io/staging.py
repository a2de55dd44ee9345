"""Folders that appear whole or not at all, even if the process is killed."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock, Timeout

_PREFIX = ".partial-"
_SECONDS_TO_LOCK = 60  # a younger stage that holds nothing may belong to a process that is about to lock it


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _settle(stage: Path) -> None:
    """Put the new entries in place if they were ready, or else the old ones back."""
    for entry in sorted(stage.glob("ready/*" if (stage / "ready").exists() else "old/*")):
        if not (stage.parent / entry.name).exists():
            entry.rename(stage.parent / entry.name)


def clear_leftovers(parent: Path) -> None:
    """Finish or undo what killed processes have staged in `parent`. A living one holds the lock of its stage."""
    for stage in list(parent.glob(f"{_PREFIX}*/")):
        with suppress(Timeout, OSError):
            if any(stage.glob("*/")) or time.time() - stage.stat().st_mtime > _SECONDS_TO_LOCK:
                with FileLock(stage / "lock", blocking=False):
                    _settle(stage)
                shutil.rmtree(stage)


@contextmanager
def staged(parent: Path, names: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder with an empty subfolder for each name. Its entries replace `parent`'s once the block ends."""
    parent.mkdir(parents=True, exist_ok=True)
    stage = Path(mkdtemp(prefix=_PREFIX, dir=parent))
    new, old = stage / "new", stage / "old"
    lock = FileLock(stage / "lock")
    lock.acquire()
    try:
        for folder in (old, new, *(new / name for name in names)):
            folder.mkdir()
        yield new
        for entry in new.iterdir():
            if (parent / entry.name).exists():
                (parent / entry.name).rename(old / entry.name)
        new.rename(stage / "ready")
    finally:
        try:
            _settle(stage)
        finally:
            lock.release()
        shutil.rmtree(stage, ignore_errors=True)
