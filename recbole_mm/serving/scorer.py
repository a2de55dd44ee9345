"""A small network that scores candidates from their features, and its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

FOLDS = 3

_HIDDEN = 16
_STEPS = 500
_CANDIDATES_PER_STEP = 14_000
_RATE = 0.02
_PRIOR = 20.0  # in labels' worth of evidence
_FEWEST_USERS = 30
_DISCOUNTS = 1 / np.log2(np.arange(20) + 2)


@dataclass(frozen=True, eq=False)
class Examples:
    """Users' candidates, with the ones that they went on to take. Feature 0 is the first stage's score."""

    users: np.ndarray  # [N]
    features: np.ndarray  # [N, F, C]
    lists: np.ndarray  # [N, L, C], the candidates in each of L lists: the new ones, and for a log also all
    taken: np.ndarray  # [N, C]

    def ndcg(self, scores: np.ndarray) -> np.ndarray:
        """[N]: NDCG@20 among the candidates, summed over the lists."""
        hits = self.lists & self.taken[:, None]
        best = np.argsort(np.where(self.lists, -scores[:, None], np.inf), stable=True)[..., : len(_DISCOUNTS)]
        ideal = _DISCOUNTS.cumsum()[np.clip(hits.sum(axis=2), 1, len(_DISCOUNTS)) - 1]
        return (np.take_along_axis(hits, best, axis=2) @ _DISCOUNTS[: best.shape[2]] / ideal).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Scorer:
    """score = h_0 + sum over k > 0 of v_k max(h_k, 0), with h = W x + b."""

    weights: np.ndarray  # W [1 + hidden, F]
    biases: np.ndarray  # b
    outputs: np.ndarray  # v, with v_0 = 1

    @classmethod
    def neutral(cls, n_features: int) -> Self:
        """The scorer that keeps the first stage's order."""
        return cls(np.eye(1, n_features, dtype=np.float32), np.zeros(1, np.float32), np.ones(1, np.float32))

    @classmethod
    def fit(cls, examples: Examples, rows: np.ndarray) -> Self:
        """Minimise by Adam, on the users `rows` and with standardised features,

        L = sum over lists with n hits of -n^-1/2 sum_hits log softmax(score) + prior / 2 * |weights - neutral|^2
        """
        random, (_, n_features, width) = np.random.default_rng(0), examples.features.shape
        size = min(len(rows), _CANDIDATES_PER_STEP // width)
        some = rows[:: max(1, len(rows) // 500)]
        sample = examples.features[some].mT[examples.lists[some, -1]].astype(np.float64)
        mean, spread = sample.mean(axis=0).astype(np.float32), sample.std(axis=0)
        scale = np.divide(1, spread, where=spread > 1e-4, out=np.zeros(n_features, np.float32))
        hits = examples.lists & examples.taken[:, None]
        targets = hits / np.sqrt(np.maximum(hits.sum(axis=2, keepdims=True), 1), dtype=np.float32)
        evidence = targets[rows].sum() / hits.shape[1]
        targets *= len(rows) / (evidence * hits.shape[1] * size)

        neutral = np.zeros((1 + _HIDDEN, n_features + 2), np.float32)  # W, b and v, side by side
        neutral[0, [0, -1]] = 1
        values = neutral.copy()
        values[1:] = random.normal(0, 0.1, values[1:].shape)
        model, (speed, energy) = cls(values[:, :-2], values[:, -2], values[:, -1]), np.zeros((2, *values.shape))
        for step, batch in enumerate(np.resize(random.permutation(rows), (_STEPS, size)), 1):
            features = (examples.features[batch] - mean[:, None]) * scale[:, None]
            gradient = model._gradient(features, examples.lists[batch], targets[batch])
            gradient += _PRIOR / evidence * (values - neutral)
            speed += 0.1 * (gradient - speed)
            energy += 0.01 * (gradient**2 - energy)
            move = speed / (1 - 0.9**step) / (np.sqrt(energy / (1 - 0.99**step)) + 1e-8)
            values -= _RATE * (1 - step / _STEPS) * move
        weights = model.weights * scale
        return cls(weights, model.biases - weights @ mean, model.outputs.copy())

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """[..., F, C] -> [..., C]"""
        return self.outputs @ self._units(features)

    def _units(self, features: np.ndarray) -> np.ndarray:
        units = self.weights @ features
        units += self.biases[:, None]
        np.maximum(units[..., 1:, :], 0, out=units[..., 1:, :])
        return units

    def _gradient(self, features: np.ndarray, lists: np.ndarray, targets: np.ndarray) -> np.ndarray:
        units = self._units(features)
        scores = np.where(lists, (self.outputs @ units)[:, None], -1e30)
        odds = np.exp(scores - scores.max(axis=2, keepdims=True))
        shares = targets.sum(axis=2, keepdims=True) / odds.sum(axis=2, keepdims=True)
        errors = (odds * shares - targets).sum(axis=1, keepdims=True)
        passed = (units != 0) * errors
        inner = self.outputs[:, None] * np.column_stack([(passed @ features.mT).sum(axis=0), passed.sum(axis=(0, 2))])
        outer = (units @ errors.mT).sum(axis=0)
        outer[0] = 0
        return np.hstack([inner, outer])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["weights"], arrays["biases"], arrays["outputs"])


def _shows_gain(examples: Examples, scorers: Sequence[Scorer]) -> bool:
    """Whether each user's scorer beats the first stage's order, on average by more than a standard error."""
    scores = np.array([scorer(rows) for scorer, rows in zip(scorers, examples.features, strict=True)])
    gains = examples.ndcg(scores) - examples.ndcg(examples.features[:, 0])
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def cross_fit(examples: Examples, needs_proof: bool = True) -> tuple[Scorer, list[Scorer]]:
    """Return the scorer, and for each fold f one that has seen no label of the users u with u % FOLDS == f.

    If it `needs_proof`, all are neutral unless they show a gain out of fold.
    """
    folds, neutral = examples.users % FOLDS, Scorer.neutral(examples.features.shape[1])
    if len(folds) >= _FEWEST_USERS * needs_proof and len(set(folds[examples.taken.any(axis=1)])) > 1:
        scorers = [Scorer.fit(examples, np.flatnonzero(folds != fold)) for fold in range(FOLDS)]
        if not needs_proof or _shows_gain(examples, [scorers[fold] for fold in folds]):
            return Scorer.fit(examples, np.arange(len(folds))), scorers
    return neutral, [neutral] * FOLDS
