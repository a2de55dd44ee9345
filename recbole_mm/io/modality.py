"""One kind of item content, with its rows in the order of a dataset's items."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_mm.io.cache import digest


@dataclass(frozen=True, eq=False)
class Modality:
    """Row 0 is padding. An item without a vector has zeros, and an unfilled place in a neighbour list is 0."""

    name: str
    origin: str
    vectors: np.ndarray | None = None  # [items, width], float32
    neighbours: np.ndarray | None = None  # [items, k], nearest first
    text_column: str | None = None  # of `.item`, if the vectors are its TF-IDF
    texts: np.ndarray | None = None  # [items] of objects: that column's cells
    parts: tuple["Modality | int", ...] = ()  # of joined domains that find neighbours apart: each one's, or its size

    @cached_property
    def _row_hashes(self) -> np.ndarray:
        rows = () if self.vectors is None else self.vectors
        return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), np.int64)

    @property
    def equal_rows(self) -> np.ndarray:
        """A number for each item, equal where the vectors are."""
        return pd.factorize(self._row_hashes)[0]

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._row_hashes, self.neighbours)

    @property
    def size(self) -> int:
        return max(len(array) for array in (self.vectors, self.neighbours) if array is not None)

    def missing_for(self, share: float, seed: int) -> "Modality":
        """Take it from a `share` of the items. A larger share includes a smaller one's."""
        kept, order = (
            np.ones(self.size, bool),
            np.random.default_rng([seed, *self.name.encode()]).permutation(self.size - 1),
        )
        kept[1 + order[: round(share * len(order))]] = False
        return Modality(
            self.name,
            f"{self.origin}, taken from {share:.0%} of the items",
            None if self.vectors is None else np.where(kept[:, None], self.vectors, np.float32(0)),
            None if self.neighbours is None else self.neighbours * kept[:, None] * kept[self.neighbours],
            self.text_column,
            None if self.texts is None else np.where(kept, self.texts, ""),
        )

    def shuffled(self, seed: int) -> "Modality":
        """Hand each item another item's content."""
        donors = np.concatenate([[0], 1 + np.random.default_rng(seed).permutation(self.size - 1)])
        return replace(
            self,
            origin=f"{self.origin}, shuffled across items",
            vectors=None if self.vectors is None else self.vectors[donors],
            neighbours=None if self.neighbours is None else donors.argsort()[self.neighbours[donors]],
            texts=None if self.texts is None else self.texts[donors],
        )

    def __str__(self) -> str:
        parts = [
            f"{array.shape[1]:,} {unit} for {array.any(axis=1).sum():,} of {len(array) - 1:,} items"
            for array, unit in ((self.neighbours, "given neighbours"), (self.vectors, "numbers"))
            if array is not None
        ]
        return f"{self.name}: {'; '.join(parts)} ({self.origin})"
