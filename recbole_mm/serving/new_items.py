"""A vector for an item that the model has not seen.

From features: a ridge regression from content to the trained items' vectors gives a first guess, and the errors that
it makes on the item's nearest items by content correct the guess (kernel regression). From a list of nearest items:
their mean. Either way the result takes the mean length of those neighbours, because an average is shorter than its
parts and would never reach the top of a list.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.text_vectors import tfidf_vectors
from recbole_mm.serving.search import search

# The first four were chosen on the validation splits of Amazon Sports and Last.fm 2K.
_WIDTH = 128
_NEIGHBOURS = 32
_BANDWIDTH = 0.5
_RIDGE = 1.0
_SAMPLE = 8192  # the principal axes come from at most this many items
_BLOCK = 1024
_BATCH = 32


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(np.float32).tiny)


def _reduce(vectors: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    blocks = np.split(vectors, range(_BLOCK, len(vectors), _BLOCK))
    return np.concatenate([unit((unit(block) - mean) @ axes) * block.any(axis=1, keepdims=True) for block in blocks])


@dataclass(frozen=True)
class Reduced:
    """A modality on its principal axes, which is small enough to keep in every run folder."""

    mean: np.ndarray  # [width]
    axes: np.ndarray  # [width, r]
    items: np.ndarray  # [I, r], float16; zeros for an item that has no vector

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        from sklearn.utils.extmath import randomized_svd

        sample = vectors[np.random.default_rng(0).permutation(np.flatnonzero(vectors.any(axis=1)))[:_SAMPLE]]
        for block in np.split(sample, range(_BLOCK, len(sample), _BLOCK)):
            block[:] = unit(block)
        mean = sample.mean(axis=0)
        sample -= mean
        axes = randomized_svd(sample, min(_WIDTH, *sample.shape), n_iter=2, random_state=0)[2].T
        return cls(mean, axes, _reduce(vectors, mean, axes).astype(np.float16))


@dataclass(frozen=True)
class KeptContent:
    """The modalities that a model was trained with."""

    reduced: dict[str, Reduced]
    texts: dict[str, list[str]]  # those that are TF-IDF of a column, which is fitted anew with the new items' words
    columns: dict[str, str]  # the column of a `.item` file that holds each

    def encode(self, name: str, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The run's items and the given ones in one space. Zeros mean that there is no content."""
        if name in self.texts:
            if wrong := [item for item, value in values.items() if not isinstance(value, str)]:
                raise UserError(
                    f"The modality {name!r} is made from the text of the column {self.columns[name]!r}, "
                    f"so item {wrong[0]!r} needs such a text and not a vector."
                )
            old, new = np.split(tfidf_vectors([*self.texts[name], *values.values()]), [len(self.texts[name])])
            reduced = Reduced.of(old)
        elif name in self.reduced:
            reduced = self.reduced[name]
            new = np.stack([_vector(name, item, value, len(reduced.mean)) for item, value in values.items()])
        else:
            known = [*self.reduced, *self.texts]
            has = f"It has: {listing(known)}." if known else "Give each new item's nearest items instead."
            raise UserError(f"The model was not trained with vectors of {name!r}.{suggestion(name, known)} {has}")
        return reduced.items.astype(np.float32), _reduce(new, reduced.mean, reduced.axes)


def encoded(name: str, values: Mapping[str, Any], recipe: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give texts and pictures to the pretrained encoder that `prepare` used for this modality, if it used one."""
    raw = {item: value for item, value in values.items() if isinstance(value, str | Path)}
    if not raw or (encoder := recipe.get("encoders", {}).get(name, "tfidf")) == "tfidf":
        return values
    from recbole_mm.preparation import encoders

    encoders.require(name)
    settings = encoder, encoders.choose_device(None), _BATCH
    if name == "text":
        vectors = encoders.encode_texts(list(map(str, raw.values())), *settings)
    else:
        vectors = encoders.encode_images(list(map(Path, raw.values())), *settings)
    return {**values, **dict(zip(raw, vectors, strict=True))}


def _vector(name: str, item: str, value: Any, width: int) -> np.ndarray:
    vector = np.asarray(value)
    if vector.shape != (width,) or vector.dtype.kind not in "fiub":
        raise UserError(f"Item {item!r}: {name} needs {width:,} numbers, from the encoder that the training data had.")
    with np.errstate(over="ignore", invalid="ignore"):
        vector = vector.astype(np.float32)
        if not np.isfinite(vector @ vector):
            raise UserError(f"Item {item!r}: a value of {name} is NaN, infinite or too large.")
    return vector


def _regress(old: np.ndarray, vectors: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate vectors for the content `new` from those of the content `old`, and give their neighbours' length."""
    mean, lengths = vectors.mean(axis=0), np.linalg.norm(vectors, axis=1)
    projection = np.linalg.solve(
        old.T @ old + _RIDGE * np.eye(old.shape[1], dtype=np.float32), old.T @ (vectors - mean)
    )
    errors, estimates = vectors - mean - old @ projection, mean + new @ projection
    nearest, cosines = search(new, old, _NEIGHBOURS)
    for start in range(0, len(new), _BLOCK):
        block = slice(start, start + _BLOCK)
        around = old[nearest[block]]  # [block, k, width]
        kernel = np.exp((around @ around.mT - 1) / _BANDWIDTH) + _RIDGE * np.eye(nearest.shape[1])
        weights = np.linalg.solve(kernel, np.exp((cosines[block, :, None] - 1) / _BANDWIDTH))
        estimates[block] += (weights.mT @ errors[nearest[block]])[:, 0]
    return estimates, lengths[nearest].mean(axis=1)


def _from_features(
    content: KeptContent, vectors: np.ndarray, trained: np.ndarray, rows: Mapping[str, int], features: Mapping[str, Any]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield rows, estimates and lengths, for each combination of modalities that some new items have."""
    olds, news = [], []
    for name, values in features.items():
        old, given = content.encode(name, values)
        olds.append(old)
        news.append(np.zeros((len(rows), old.shape[1]), np.float32))
        news[-1][[rows[item] for item in values]] = given
    present = np.column_stack([new.any(axis=1) for new in news])
    for combination in np.unique(present[present.any(axis=1)], axis=0):
        old, new = (unit(np.hstack([parts[m] for m in np.flatnonzero(combination)])) for parts in (olds, news))
        chosen = np.flatnonzero((present == combination).all(axis=1))
        teachers = np.flatnonzero(trained[: len(old)] & old.any(axis=1))
        if len(teachers):
            yield chosen, *_regress(old[teachers], vectors[teachers], new[chosen])


def place(
    content: KeptContent,
    vectors: np.ndarray,
    trained: np.ndarray,
    features: Mapping[str, Mapping[str, Any]],
    neighbours: Mapping[str, np.ndarray],
) -> tuple[list[str], np.ndarray]:
    """Ids and vectors of the new items that can be placed. `trained` [I] marks the rows that training has shaped."""
    ids = list(dict.fromkeys(item for values in (*features.values(), neighbours) for item in values))
    rows = {item: row for row, item in enumerate(ids)}
    directions, lengths, votes = np.zeros((len(ids), vectors.shape[1])), np.zeros(len(ids)), np.zeros(len(ids))
    estimates: list[Sequence[Any]] = list(_from_features(content, vectors, trained, rows, features)) if features else []
    for item, numbers in neighbours.items():
        if len(near := vectors[numbers[trained[numbers]]]):
            estimates.append(([rows[item]], near.mean(axis=0)[None], np.linalg.norm(near, axis=1).mean()))
    for chosen, estimate, length in estimates:
        directions[chosen] += unit(estimate)
        lengths[chosen] += length
        votes[chosen] += 1
    placed = votes > 0
    vectors = unit(directions[placed]) * (lengths[placed] / votes[placed])[:, None]
    return list(compress(ids, placed)), vectors.astype(np.float32)
