"""A cache of arrays on disk, keyed by a hash of everything they were computed from."""

import hashlib
import logging
import os
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from recbole_mm.io.arrays import Arrays
from recbole_mm.io.files import replacing

_VERSION = 1  # raise it when a cached computation changes

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("RECBOLE_MM_CACHE") or user_cache_path("recbole_mm"))


def digest(*parts: object) -> str:
    """Hash the content of arrays and files, and the `repr` of anything else."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        elif isinstance(part, Path):
            with part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        else:
            total.update(repr(part).encode() + b"\0")
    return total.hexdigest()[:32]


def cached(kind: str, inputs: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
    """Return `compute()`, from the cache if it ran on equal inputs before. Parallel runs compute it once."""
    path = cache_folder() / f"{kind}-{digest(_VERSION, *inputs)}.npz"
    with ExitStack() as stack:
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            with path.open("rb") as file:
                return dict(np.load(file, allow_pickle=False))
        for leftover in path.parent.glob(f".partial-*-{path.name}"):  # of a killed process, since we hold the lock
            leftover.unlink(missing_ok=True)
        arrays = compute()
        try:
            with replacing(path) as partial:
                np.savez(partial, allow_pickle=False, **arrays)
        except OSError as error:
            logger.warning("Not cached (%s). RECBOLE_MM_CACHE names another folder.", error)
        return arrays
