"""Matching the ids of a file to a dataset's `items`, which start with padding."""

import mmap
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.io.memory import require_memory


def match_ids(items: pd.Index, ids: Sequence[str]) -> np.ndarray:
    """Each id's item number, or 0. An accent matches in its composed and its decomposed form, which macOS writes."""
    positions = items.get_indexer(ids).clip(min=0)
    if rows := [row for row in np.flatnonzero(positions == 0).tolist() if not ids[row].isascii()]:
        for form in ("NFC", "NFD"):
            found = items.get_indexer([normalize(form, ids[row]) for row in rows]).clip(min=0)
            positions[rows] = np.where(np.isin(found, positions) | (found == 0), positions[rows], found)
    return positions


def positions_in(items: pd.Index, path: Path, ids: Sequence[str]) -> np.ndarray:
    """`match_ids` for the ids of a file, of which the dataset must have some."""
    positions = match_ids(items, ids)
    if not positions.any():
        raise UserError(
            f"{path} has no item id in common with the interactions: it has {listing(map(repr, ids[:3]))}, "
            f"and they have {listing(map(repr, items[1:4]))}."
        )
    return positions


def has_finite_length(vectors: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.isfinite(np.einsum("ij,ij->i", vectors, vectors))


def gather(items: pd.Index, path: Path, ids: Sequence[str], matrix: np.ndarray) -> np.ndarray:
    """Put the rows of `matrix` in the order of `items`, with zeros for an item that has none."""
    positions = positions_in(items, path, ids)
    require_memory(4 * len(items) * matrix.shape[1], f"Reading {path}", "Use narrower vectors or fewer modalities.")
    vectors = np.zeros((len(items), matrix.shape[1]), np.float32)
    for start in range(0, len(matrix), 1024):
        rows = start + np.flatnonzero(positions[start : start + 1024])
        with np.errstate(over="ignore"):
            block = matrix[rows].astype(np.float32, copy=False)
        finite = has_finite_length(block)
        if not finite.all():
            row = rows[finite.argmin()]
            raise UserError(f"{path}, row {row} (item {ids[row]!r}): a value is NaN, infinite or too large.")
        vectors[positions[rows]] = block
        if isinstance(matrix.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            matrix.base.madvise(mmap.MADV_DONTNEED)  # or the file's pages stay in memory beside their copy
    return vectors
