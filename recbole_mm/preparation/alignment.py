"""Whether items with like content share users, which they do not when features belong to other items."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

_MAX_PAIRS = 20_000
_BLOCK = 1000


@dataclass(frozen=True)
class Alignment:
    """Of `pairs` pairs of items, the share with a user in common: for content neighbours, and by chance."""

    pairs: int
    neighbours: float
    chance: float

    @property
    def lift(self) -> float | None:
        return self.neighbours / self.chance if self.chance else None

    @property
    def above_chance(self) -> bool:
        """By more than three standard errors of the difference."""
        mean = (self.neighbours + self.chance) / 2
        return bool(self.neighbours - self.chance > 3 * (2 * mean * (1 - mean) / self.pairs) ** 0.5)


def _share_with_a_user(users_of: csr_array, left: np.ndarray, right: np.ndarray) -> float:
    left, right = left[left != right], right[left != right]
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(left), _BLOCK))
    return sum(
        np.count_nonzero(np.diff((users_of[left[block]] * users_of[right[block]]).indptr)) for block in blocks
    ) / max(len(left), 1)


def measure(users_of: csr_array, left: np.ndarray, right: np.ndarray) -> Alignment | None:
    """Compare the pairs (`left`, `right`) of rows of `users_of` [items, users] with the same items paired at random.

    Both sets hold each item equally often, so popularity alone gives no lift.
    """
    random = np.random.default_rng(0)
    pairs = np.unique(np.sort(np.stack([left, right], axis=1)[left != right], axis=1), axis=0)
    if not len(pairs):
        return None
    pairs = random.permutation(pairs)[:_MAX_PAIRS]
    by_chance = np.concatenate([random.permutation(pairs.ravel()).reshape(-1, 2) for _ in range(3)])
    return Alignment(len(pairs), _share_with_a_user(users_of, *pairs.T), _share_with_a_user(users_of, *by_chance.T))
