"""Matrices in numpy's and torch's files, none of which is unpickled freely."""

import pickle
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import MAX_WIDTH
from recbole_mm.io.modality_files import read_matrix
from recbole_mm.io.tables.compression import zip_members

SUFFIXES = (".npy", ".npz", ".pt", ".pth")


def _npz_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} needs whole arrays of plain values. Save ids with .astype(str). ({error})") from error


def _tensors(path: Path) -> dict[str, np.ndarray]:
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        return {
            str(name): (value.float() if value.is_floating_point() else value).numpy(force=True)
            for name, value in (content if isinstance(content, dict) else {"tensor": content}).items()
            if isinstance(value, torch.Tensor)
        }
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, TypeError, LookupError) as error:
        raise UserError(f"{path} is damaged, or holds more than dense tensors. Save the matrix alone.") from error


def open_matrix(path: Path, name: str, names_ids: Callable[[str], bool]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a file's only matrix, or the one called `name`, and its list of ids if the file has one."""
    if path.suffix.lower() == ".npy":
        return read_matrix(path), None
    zip_members(path)
    arrays = _npz_arrays(path) if path.suffix.lower() == ".npz" else _tensors(path)
    matrices = [key for key, array in arrays.items() if array.ndim == 2 and array.dtype.kind in "fiub"]
    if name not in matrices and len(matrices) != 1:
        raise UserError(
            f"{path} needs one dense matrix, or one named {name!r}. It holds: "
            f"{listing(f'{key} {array.shape}' for key, array in arrays.items())}."
        )
    matrix = arrays[name if name in matrices else matrices[0]]
    if not 0 < matrix.shape[1] <= MAX_WIDTH:
        raise UserError(f"{path} holds a matrix {matrix.shape}. It needs a row of up to {MAX_WIDTH:,} numbers an item.")
    keys = list(filter(names_ids, arrays))
    return matrix, arrays[keys[0]] if len(keys) == 1 else None
