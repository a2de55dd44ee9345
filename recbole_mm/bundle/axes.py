"""A modality's vectors on their principal axes, which are few enough to train on and to keep in every run folder."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recbole_mm.errors import UserError
from recbole_mm.reranking.signals import unit

_SAMPLED_ITEMS = 8192
_BLOCK = 1024  # rows, so that no second copy of a wide table is made


@dataclass(frozen=True, eq=False)
class Axes:
    mean: np.ndarray  # [width]
    axes: np.ndarray  # [width, r]

    @classmethod
    def of(cls, vectors: np.ndarray, count: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        present = np.flatnonzero(vectors.any(axis=1))
        sample = vectors[np.random.default_rng(0).permutation(present)[:_SAMPLED_ITEMS]]
        for block in np.split(sample, range(_BLOCK, len(sample), _BLOCK)):
            block[:] = unit(block)
        mean = sample.mean(axis=0)
        sample -= mean
        return cls(mean, randomized_svd(sample, min(count, *sample.shape), n_iter=2, random_state=0)[2].T)

    def reduce(self, vectors: np.ndarray) -> np.ndarray:
        """[n, r], of length 1. A row of zeros, which is an item without content, stays."""
        blocks = np.split(vectors, range(_BLOCK, len(vectors), _BLOCK))
        reduced = np.concatenate([unit((unit(block) - self.mean) @ self.axes) for block in blocks])
        return reduced * vectors.any(axis=1, keepdims=True)

    def reduce_given(self, modality: str, vectors: dict[str, Any]) -> np.ndarray:
        """`reduce`, for a user's vectors by item."""
        return self.reduce(np.stack([self._checked(modality, item, vector) for item, vector in vectors.items()]))

    def _checked(self, modality: str, item: str, given: Any) -> np.ndarray:
        vector, width = np.asarray(given), len(self.mean)
        if vector.shape != (width,) or vector.dtype.kind not in "fiub":
            raise UserError(
                f"Item {item!r}: {modality} needs {width:,} numbers, from the encoder that the training data had."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            vector = vector.astype(np.float32)
            if not np.isfinite(vector @ vector):
                raise UserError(f"Item {item!r}: a value of {modality} is NaN, infinite or too large.")
        return vector
