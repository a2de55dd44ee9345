"""A vector for a user whom the model has not seen.

A linear map takes the mean of [v_i, v_i / sqrt(n_i), 1] over a user's items to that user's vector, where v_i is an
item's vector and n_i its number of training interactions. It is fitted to the trained users by ridge regression, so it
learns how far this model's users lean away from popular items, and needs nothing else of the model.
"""

import numpy as np

from recbole_mm.serving.events import Events
from recbole_mm.serving.search import Ragged
from recbole_mm.serving.second_stage import SecondStage

_RIDGE = 10  # in users' worth of evidence, so that it matters only where users are few
_BLOCK = 1 << 15


def _features(items: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An item without interactions counts as one of median popularity."""
    damped = items / np.sqrt(np.where(counts > 0, counts, np.median(counts[counts > 0])))[:, None]
    return np.column_stack([items, damped, np.ones(len(items))]).astype(np.float32)


def fit_history_map(users: np.ndarray, items: np.ndarray, train: Ragged) -> np.ndarray:
    """Return the map, [2d + 1, d]."""
    from scipy.sparse import csr_array

    lengths = np.diff(train.offsets)
    weights = (1 / lengths.repeat(lengths)).astype(np.float32)
    means = csr_array((weights, train.items, train.offsets), (len(users), len(items)))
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


def _occurrences(keys: np.ndarray) -> np.ndarray:
    """For ascending keys, how many equal ones come before each."""
    return np.arange(len(keys)) - keys.searchsorted(keys)


def history_events(
    second: SecondStage, known: np.ndarray, owners: np.ndarray, items: np.ndarray, times: np.ndarray | None
) -> Events:
    """Histories for the second stage, whose owner 0 becomes user 1. `known` has each one's number in the run, or 0.

    A user's n-th event with an item has the weight that the run knows for it and, unless `times` are given, its time.
    Any other event has the average weight, and is new.
    """
    signals, stored = second.catalogue.signals, second.histories.take(known)
    weights, moments = np.full(len(items), signals.mean_weight, np.float32), None
    keys, stored_keys = owners << 32 | items, stored.users << 32 | stored.items
    order, stored_order = keys.argsort(stable=True), stored_keys.argsort(stable=True)
    keys, stored_keys = keys[order], stored_keys[stored_order]
    places = stored_keys.searchsorted(keys) + _occurrences(keys)
    found = places < stored_keys.searchsorted(keys, "right")
    ours, theirs = order[found], stored_order[places[found]]
    weights[ours] = stored.weights[theirs]
    if stored.times is not None:
        moments = np.full(len(items), signals.clock[-1])
        moments[ours] = stored.times[theirs]
        moments = moments if times is None else np.where(np.isnan(times), moments, times)
    return Events.of(owners + 1, items, len(known) + 1, moments, weights)
