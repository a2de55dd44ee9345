"""Letting the server's processes share one copy of each large array."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mm.io.files import replacing

_LEAST_BYTES = 1 << 16
_PACKAGES = ("recbole_mm.serving.", "scipy.sparse.")


def _arrays(holder: dict[Any, Any]) -> Iterator[tuple[dict[Any, Any], Any]]:
    for key, value in holder.items():
        if isinstance(value, np.ndarray):
            if value.nbytes >= _LEAST_BYTES and not value.dtype.hasobject:
                yield holder, key
        elif isinstance(value, dict):
            yield from _arrays(value)
        elif type(value).__module__.startswith(_PACKAGES):
            yield from _arrays(vars(value))


def share_arrays(owner: object, folder: Path) -> None:
    """Swap the arrays that `owner` holds for maps of files in `folder`, which are named by their content."""
    used = set()
    for holder, key in _arrays(vars(owner)):
        array = np.ascontiguousarray(holder[key])
        path = folder / f"{sha256(array.data).hexdigest()}-{array.dtype.name}-{array.shape}.npy"
        if not path.exists():
            with replacing(path) as partial, partial.open("wb") as file:
                np.save(file, array, allow_pickle=False)
        holder[key] = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        used.add(path)
    for path in set(folder.glob("[!.]*.npy")) - used:  # a process that still maps one keeps its content
        with suppress(OSError):
            path.unlink()
