"""A vector for a user whom the model has not seen.

A linear map takes the mean of [v_i, v_i / sqrt(n_i), 1] over a user's items to that user's vector, where v_i is an
item's vector and n_i its number of training interactions. It is fitted to the trained users by ridge regression, so it
learns how far this model's users lean away from popular items, and needs nothing else of the model.
"""

from typing import Any

import numpy as np

from recbole_mm.serving.search import Ragged

_RIDGE = 10  # in users' worth of evidence, so that it matters only where users are few
_BLOCK = 1 << 15


def _features(items: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An item without interactions counts as one of median popularity."""
    damped = items / np.sqrt(np.where(counts > 0, counts, np.median(counts[counts > 0])))[:, None]
    return np.column_stack([items, damped, np.ones(len(items))]).astype(np.float32)


def mean_matrix(lists: Ragged, n_items: int) -> Any:
    """The sparse matrix that averages the rows of each list."""
    from scipy.sparse import csr_array

    weights = (1 / lists.lengths.repeat(lists.lengths)).astype(np.float32)
    return csr_array((weights, lists.items, lists.offsets), (len(lists.lengths), n_items))


def fit_history_map(users: np.ndarray, items: np.ndarray, train: Ragged) -> np.ndarray:
    """Return the map, [2d + 1, d]."""
    means = mean_matrix(train, len(items))
    features = _features(items, np.bincount(train.items, minlength=len(items)))
    gram, moments = np.zeros((features.shape[1],) * 2), np.zeros((features.shape[1], users.shape[1]))
    for start in range(0, len(users), _BLOCK):
        block = (means[start : start + _BLOCK] @ features).astype(np.float64)
        gram += block.T @ block
        moments += block.T @ users[start : start + _BLOCK]
    parts = np.split(gram.diagonal() / len(users), [items.shape[1], 2 * items.shape[1]])
    scales = np.concatenate([np.full(len(part), part.mean() or 1) for part in parts])
    return np.linalg.solve(gram + np.diag(_RIDGE * scales), moments).astype(np.float32)


def history_vectors(items: np.ndarray, train: Ragged, history_map: np.ndarray) -> np.ndarray:
    """Return [I, d]. A new user's vector is the mean of the rows of their items."""
    return _features(items, np.bincount(train.items, minlength=len(items))) @ history_map
