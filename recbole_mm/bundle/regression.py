"""A vector for a new item, for a model that has learnt no map from content.

A ridge regression from content to the trained items' vectors gives a first guess, and the errors that it makes on the
item's nearest items by content correct the guess (kernel regression). The result takes the mean length of those
neighbours, because an average is shorter than its parts and would never reach the top of a list.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recbole_mm.bundle.axes import Axes
from recbole_mm.events.top_k import nearest
from recbole_mm.io.arrays import Arrays, as_array, from_array, grouped, in_group
from recbole_mm.io.text_vectors import tfidf_vectors
from recbole_mm.reranking.signals import unit

# These four were chosen on the validation splits of Amazon Sports and Last.fm 2K.
_AXES = 128
_NEIGHBOURS = 32
_BANDWIDTH = 0.5
_RIDGE = 1.0
_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class Reduced:
    """One modality of the trained items."""

    axes: Axes
    items: np.ndarray  # [I, r], float16; zeros for an item that has no vector

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        axes = Axes.of(vectors, _AXES)
        return cls(axes, axes.reduce(vectors).astype(np.float16))


@dataclass(frozen=True, eq=False)
class KeptContent:
    """The content of the trained items, by modality."""

    reduced: Mapping[str, Reduced]
    texts: Mapping[str, list[str]]  # for a modality that is TF-IDF, which is fitted anew with the new items' words

    @property
    def text_modalities(self) -> list[str]:
        return list(self.texts)

    @property
    def vector_modalities(self) -> list[str]:
        return list(self.reduced)

    def _in_one_space(self, name: str, values: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The content of the trained items, and that of the given ones."""
        if name not in self.texts:
            reduced = self.reduced[name]
            return reduced.items.astype(np.float32), reduced.axes.reduce_given(name, values)
        old, new = np.split(tfidf_vectors([*self.texts[name], *values.values()]), [len(self.texts[name])])
        reduced = Reduced.of(old)
        return reduced.items.astype(np.float32), reduced.axes.reduce(new)

    def place(
        self, ids: Sequence[str], features: Mapping[str, dict[str, Any]], vectors: np.ndarray, is_trained: np.ndarray
    ) -> np.ndarray:
        """[ids, d], from each modality's texts or vectors by item. An item without any content gets zeros.

        `vectors` are the run's items', and `is_trained` marks those that training has shaped.
        """
        rows = {item: row for row, item in enumerate(ids)}
        olds, news = [], []
        for name, values in features.items():
            old, given = self._in_one_space(name, values)
            olds.append(old)
            news.append(np.zeros((len(ids), old.shape[1]), np.float32))
            news[-1][[rows[item] for item in values]] = given

        # Each combination of modalities that some new items have gets a regression of its own.
        placed = np.zeros((len(ids), vectors.shape[1]), np.float32)
        has_modality = np.column_stack([new.any(axis=1) for new in news])
        for combination in np.unique(has_modality[has_modality.any(axis=1)], axis=0):
            old, new = (unit(np.hstack([parts[m] for m in np.flatnonzero(combination)])) for parts in (olds, news))
            chosen = np.flatnonzero((has_modality == combination).all(axis=1))
            teachers = np.flatnonzero(is_trained[: len(old)] & old.any(axis=1))
            if len(teachers):
                placed[chosen] = _regress(old[teachers], vectors[teachers], new[chosen])
        return placed

    def to_arrays(self) -> Arrays:
        arrays = {"names": as_array(list(self.reduced)), "texts": as_array(self.texts)}
        for number, reduced in enumerate(self.reduced.values()):
            arrays |= grouped(
                str(number), {"mean": reduced.axes.mean, "axes": reduced.axes.axes, "items": reduced.items}
            )
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        reduced = {}
        for number, name in enumerate(from_array(arrays["names"])):
            own = in_group(arrays, str(number))
            reduced[name] = Reduced(Axes(own["mean"], own["axes"]), own["items"])
        return cls(reduced, from_array(arrays["texts"]))


def _regress(old: np.ndarray, vectors: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Estimate vectors for the content `new`, from the `vectors` of the content `old`."""
    mean = vectors.mean(axis=0)
    gram = old.T @ old + _RIDGE * np.eye(old.shape[1], dtype=np.float32)
    projection = np.linalg.solve(gram, old.T @ (vectors - mean))
    errors, estimates = vectors - mean - old @ projection, mean + new @ projection
    neighbours, cosines = nearest(new, old, _NEIGHBOURS)
    for start in range(0, len(new), _BLOCK):
        block = slice(start, start + _BLOCK)
        around = old[neighbours[block]]  # [block, k, width]
        kernel = np.exp((around @ around.mT - 1) / _BANDWIDTH) + _RIDGE * np.eye(neighbours.shape[1])
        weights = np.linalg.solve(kernel, np.exp((cosines[block, :, None] - 1) / _BANDWIDTH))
        estimates[block] += (weights.mT @ errors[neighbours[block]])[:, 0]
    return unit(estimates) * np.linalg.norm(vectors, axis=1)[neighbours].mean(axis=1, keepdims=True)
