"""A vector for a user whom the model has not seen.

A linear map takes the mean of [v_i, v_i / sqrt(n_i), 1] over a user's items to that user's vector, where v_i is an
item's vector and n_i its number of training interactions. It is fitted to the trained users by ridge regression, so it
learns how far this model's users lean away from popular items, and needs nothing else of the model.
"""

from typing import Any

import numpy as np

from recbole_mm.serving.search import Ragged

WIDEST = 512  # for a full map, which is quadratic in the width

_RIDGE = 10  # in users' worth of evidence, so that it matters only where users are few
_MOST_USERS = 100_000
_BLOCK = 1 << 13


def _features(items: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An item without interactions counts as one of median popularity."""
    damped = items / np.sqrt(np.where(counts > 0, counts, np.median(counts[counts > 0])))[:, None]
    return np.column_stack([items, damped, np.ones(len(items))]).astype(np.float32)


def mean_matrix(lists: Ragged, n_items: int) -> Any:
    """The sparse matrix that averages the rows of each list."""
    from scipy.sparse import csr_array

    weights = (1 / lists.lengths.repeat(lists.lengths)).astype(np.float32)
    return csr_array((weights, lists.items, lists.offsets), (len(lists.lengths), n_items))


def _by_coordinate(features: np.ndarray) -> np.ndarray:
    """[n, 2d + 1] as [n, d, 3]."""
    return np.stack(np.broadcast_arrays(*np.split(features[:, :-1], 2, axis=1), features[:, -1:]), axis=2)


def _fit_coordinates(users: np.ndarray, means: Any, features: np.ndarray) -> np.ndarray:
    gram, moments, step = np.zeros((users.shape[1], 3, 3)), np.zeros((users.shape[1], 3, 1)), _BLOCK // 8
    for start in range(0, len(users), step):
        block = _by_coordinate(means[start : start + step] @ features).astype(np.float64).swapaxes(0, 1)
        gram += block.mT @ block
        moments += block.mT @ users[start : start + step].T[..., None]
    ridge = np.diag(_RIDGE * gram.mean(axis=0).diagonal() / len(users) + 1e-12)
    return np.linalg.solve(gram + ridge, moments)[..., 0].T.astype(np.float32)


def fit_history_map(users: np.ndarray, items: np.ndarray, train: Ragged, power: float = 1) -> np.ndarray:
    """Return the map, [2d + 1, d]. For wide vectors it is [3, d], and maps each coordinate on its own.

    A user of n items is taken as n^-power times the sum of their rows.
    """
    some = np.arange(0, len(users), -(-len(users) // _MOST_USERS) or 1)
    means = mean_matrix(train.take(some), len(items))
    users = users[some] * train.lengths[some, None].clip(min=1).astype(np.float32) ** (power - 1)
    features = _features(items, np.bincount(train.items, minlength=len(items)))
    if items.shape[1] > WIDEST:
        return _fit_coordinates(users, means, features)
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
    features = _features(items, np.bincount(train.items, minlength=len(items)))
    if len(history_map) == features.shape[1]:
        return features @ history_map
    return np.einsum("idk,kd->id", _by_coordinate(features), history_map)
