"""A vector for a history, for a model that has learnt one only for each of its own users.

A linear map takes the mean of [v_i, v_i / sqrt(n_i), 1] over a user's items to that user's vector, where v_i is an
item's vector and n_i its number of training interactions. It is fitted to the trained users by ridge regression, so it
learns how far this model's users lean away from popular items, and needs nothing else of the model.
"""

import math

import numpy as np

from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table

WIDEST = 512  # for a full map, which is quadratic in the width

_RIDGE = 10  # in users' worth of evidence, so that it matters only where users are few
_MOST_USERS = 100_000
_BLOCK = 1 << 13


def _item_features(items: np.ndarray, train: Ragged) -> np.ndarray:
    """[I, 2d + 1]. An item without interactions counts as one of median popularity."""
    counts = np.bincount(train.items, minlength=len(items))
    counts = np.where(counts > 0, counts, np.median(counts[counts > 0]))
    return np.column_stack([items, items / np.sqrt(counts)[:, None], np.ones(len(items))]).astype(np.float32)


def means(lists: Ragged, rows: np.ndarray) -> np.ndarray:
    """For each list, the mean of its items' `rows`, or zeros."""
    return Table.weighing(lists, 1 / lists.lengths[lists.owners]).times(np.ascontiguousarray(rows, np.float32))


def _by_coordinate(features: np.ndarray) -> np.ndarray:
    """[n, 2d + 1] as [n, d, 3]: the three features that each coordinate is mapped from."""
    plain, damped = np.split(features[:, :-1], 2, axis=1)
    return np.stack(np.broadcast_arrays(plain, damped, features[:, -1:]), axis=2)


def _blocks(size: int, step: int) -> list[np.ndarray]:
    return np.split(np.arange(size), range(step, size, step))


def _fit_coordinates(users: np.ndarray, histories: Ragged, features: np.ndarray) -> np.ndarray:
    gram, moments = np.zeros((users.shape[1], 3, 3)), np.zeros((users.shape[1], 3, 1))
    for rows in _blocks(len(users), _BLOCK // 8):
        block = _by_coordinate(means(histories.take(rows), features)).astype(np.float64).swapaxes(0, 1)
        gram += block.mT @ block
        moments += block.mT @ users[rows].T[..., None]
    ridge = np.diag(_RIDGE * gram.mean(axis=0).diagonal() / len(users) + 1e-12)
    return np.linalg.solve(gram + ridge, moments)[..., 0].T.astype(np.float32)


def _fit_whole(users: np.ndarray, histories: Ragged, features: np.ndarray) -> np.ndarray:
    gram, moments = np.zeros((features.shape[1],) * 2), np.zeros((features.shape[1], users.shape[1]))
    for rows in _blocks(len(users), _BLOCK):
        block = means(histories.take(rows), features).astype(np.float64)
        gram += block.T @ block
        moments += block.T @ users[rows]
    # Each of the three kinds of feature is damped relative to its own mean square.
    width = features.shape[1] // 2
    kinds = np.split(gram.diagonal() / len(users), [width, 2 * width])
    scales = np.concatenate([np.full(len(kind), kind.mean() or 1) for kind in kinds])
    return np.linalg.solve(gram + np.diag(_RIDGE * scales), moments).astype(np.float32)


def fit_history_map(users: np.ndarray, items: np.ndarray, train: Ragged, power: float = 1) -> np.ndarray:
    """Return the map, [2d + 1, d]. For wide vectors it is [3, d], and maps each coordinate on its own.

    A user of n items is taken as n^-power times the sum of their rows.
    """
    sample = np.arange(0, len(users), max(1, math.ceil(len(users) / _MOST_USERS)))
    histories = train.take(sample)
    targets = users[sample] * histories.lengths[:, None].clip(min=1).astype(np.float32) ** (power - 1)
    fit = _fit_coordinates if items.shape[1] > WIDEST else _fit_whole
    return fit(targets, histories, _item_features(items, train))


def mapped_rows(items: np.ndarray, train: Ragged, history_map: np.ndarray) -> np.ndarray:
    """[I, d]: what each item adds to the vector of a history."""
    features = _item_features(items, train)
    if len(history_map) == features.shape[1]:
        return features @ history_map
    return np.einsum("idk,kd->id", _by_coordinate(features), history_map)
