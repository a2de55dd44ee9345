"""A small network that scores candidates from their features. `training.scorers` fits it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mm.io.arrays import Arrays, as_array, from_array
from recbole_mm.reranking.signals import NEW, STALE, UNDATED


@dataclass(frozen=True, eq=False)
class Scorer:
    """score = h_0 + the sum over k > 0 of v_k max(h_k, 0), with h = W x + b."""

    features: tuple[str, ...]  # the names of x
    sources: Mapping[str, int]  # the candidates that it was fitted on: so many from each source
    weights: np.ndarray  # W [1 + hidden, features]
    biases: np.ndarray  # b
    outputs: np.ndarray  # v, with v_0 = 1
    n_unsold: int = 0  # the unsold items that it was fitted among
    n_unsold_taken: int = 0  # and those of them that validation's users went on to take

    @classmethod
    def neutral(cls, sources: Mapping[str, int]) -> Self:
        """The scorer that keeps the first stage's order."""
        one = np.ones(1, np.float32)
        return cls(("first",), sources, one[None], 0 * one, one)

    @property
    def is_neutral(self) -> bool:
        return len(self.weights) == 1

    @classmethod
    def mean_of(cls, scorers: Sequence[Self]) -> Self:
        """One network that gives the mean score of several with the same features."""
        weights = [np.mean([one.weights[:1] for one in scorers], axis=0), *(one.weights[1:] for one in scorers)]
        biases = [np.mean([one.biases[:1] for one in scorers], axis=0), *(one.biases[1:] for one in scorers)]
        outputs = [scorers[0].outputs[:1], *(one.outputs[1:] / len(scorers) for one in scorers)]
        return replace(scorers[0], weights=np.vstack(weights), biases=np.hstack(biases), outputs=np.hstack(outputs))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """[..., features, C] -> [..., C]"""
        units = self.weights @ features
        units += self.biases[:, None]
        np.maximum(units[..., 1:, :], 0, out=units[..., 1:, :])
        return self.outputs @ units

    def unsold_priors(self, newness: np.ndarray) -> np.ndarray:
        """What to add to the score of each unsold item, so that more of them do not get more of the lists.

        Scores are logarithms of odds, and the network has learnt what share of the events goes to unsold items.
        An undated item counts as an average unsold item of validation. A new one counts as one of those that went on
        to sell, which raises its odds by up to `n_unsold / n_unsold_taken`.
        If there are more of either now, they divide the same share. Stale items are no candidates.
        """
        priors = np.where(newness == STALE, -np.inf, 0).astype(np.float32)
        if not self.n_unsold:
            return priors
        for kind, n_then in ((UNDATED, self.n_unsold), (NEW, self.n_unsold_taken)):
            n_now = int((newness == kind).sum())
            priors[newness == kind] = np.log(self.n_unsold / max(n_then, n_now, 1))
        return priors

    def to_arrays(self) -> Arrays:
        about = {name: getattr(self, name) for name in ("features", "sources", "n_unsold", "n_unsold_taken")}
        return {"about": as_array(about), "weights": self.weights, "biases": self.biases, "outputs": self.outputs}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        about = from_array(arrays["about"])
        about["features"] = tuple(about["features"])
        return cls(weights=arrays["weights"], biases=arrays["biases"], outputs=arrays["outputs"], **about)
