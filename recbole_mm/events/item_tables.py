"""Sparse item-to-item tables [I, I]. Row j holds at most `WIDTH` items that j speaks for, and never j itself.

Only training builds them, so only this file of the package needs SciPy.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array, diags_array, eye_array

from recbole_mm.errors import UserError
from recbole_mm.events.cooccurrence import Cooccurrence, inverse_popularity
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table

WIDTH = 100

_EASE_ITEMS = 4000  # the inverse takes the cube of this
_LEAST_RIDGE = 50
_FOLLOWING_EVENTS = 5  # an item follows those of so many events before it


def matrix_of(lists: Ragged, n_columns: int) -> csr_array:
    """As SciPy's matrix, with a table's values or else with ones."""
    values = lists.values if isinstance(lists, Table) else np.ones(len(lists.items), np.float32)
    return csr_array((values, lists.items, lists.offsets), (lists.n_lists, n_columns), copy=True)


def product(left: csr_array, right: csr_array, k: int = WIDTH) -> csr_array:
    """Each row's k largest entries of `left @ right` off the diagonal. Of equal ones, the first are kept."""
    table = Table.of(left.sorted_indices()).strongest_of_product(Table.of(right), k)
    return matrix_of(table, right.shape[1])


def strongest(table: csr_array, k: int = WIDTH) -> csr_array:
    return product(eye_array(table.shape[0], dtype=np.float32, format="csr"), table, k)


def _inverse_roots(sums: np.ndarray) -> csr_array:
    return diags_array(np.where(sums > 0, sums, 1).astype(np.float32) ** -0.5, format="csr")


def _normalized(table: csr_array, prior: float = 0) -> csr_array:
    """D^-1/2 T D^-1/2, with D the row sums plus `prior`."""
    scale = _inverse_roots(table.sum(axis=1) + prior)
    return scale @ table @ scale


def ease(
    taken: csr_array, activity: np.ndarray, ridge: float | None = None, limit: int = _EASE_ITEMS, k: int = WIDTH
) -> csr_array:
    """B = I - P / diag(P) with P = (X^T X + ridge I)^-1 (Steck 2019), among the `limit` items of most `activity`.

    X is `taken` [U, I]. The ridge defaults to three times the popularity of the average interaction's item.
    Each row keeps the k entries of the largest size.
    """
    active = np.argsort(-activity, stable=True)[:limit].astype(np.int32)
    columns = taken[:, active].astype(np.float32)
    gram = (columns.T @ columns).toarray()
    counts = gram.diagonal()
    ridge = ridge or max(_LEAST_RIDGE, 3 * counts @ counts / max(counts.sum(), 1))
    np.fill_diagonal(gram, counts + ridge)

    # LAPACK inverts in place by a Cholesky factor, and fills one triangle.
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise UserError("EASE's matrix is singular. Raise reg_weight.")
    weights = lapack.spotri(factor, overwrite_c=True)[0].T
    weights += np.tril(weights, -1).T
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)

    k = min(k, len(active))
    kept = np.stack([np.abs(row).argpartition(-k)[-k:].copy() for row in weights])
    values = np.take_along_axis(weights, kept, axis=1).ravel()
    return csr_array((values, (active.repeat(k), active[kept].ravel())), (taken.shape[1],) * 2)


def together(groups: Ragged, n_items: int) -> csr_array:
    """The `Cooccurrence` of items, over the geometric mean of their popularities."""
    scales = inverse_popularity(groups, n_items, 0.5)
    return matrix_of(Cooccurrence.of(groups, scales, scales).strongest(WIDTH), n_items)


def alike(neighbours: Iterable[tuple[np.ndarray, float]], n_items: int) -> csr_array:
    """K + K^T, normalised, where an item's r-th neighbour by content adds that modality's share / sqrt(r) to K.

    `neighbours` has each modality's lists [I, k], padded with -1, and its share.
    """
    table = csr_array((n_items, n_items), dtype=np.float32)
    for lists, share in neighbours:
        is_other_item = (lists >= 0) & (lists != np.arange(n_items)[:, None])
        ranks = is_other_item.cumsum(axis=1)[is_other_item]
        entries = is_other_item.nonzero()[0], lists[is_other_item]
        table += csr_array((share / np.sqrt(ranks), entries), table.shape)
    return strongest(_normalized(table + table.T))


def transitions(histories: Histories, weights: np.ndarray, n_items: int) -> csr_array:
    """T, where an event of item i that comes s events after one of another item j adds its weight / s to T_ji."""
    users, items = histories.owners, histories.items
    table = csr_array((n_items, n_items), dtype=np.float32)
    for steps in range(1, _FOLLOWING_EVENTS + 1):
        later = steps + np.flatnonzero((users[steps:] == users[:-steps]) & (items[steps:] != items[:-steps]))
        table += csr_array((weights[later] / steps, (items[later - steps], items[later])), table.shape)
    return table


def around(transitions: csr_array) -> csr_array:
    """The items that come after each item and, at half the weight, those that come before it."""
    return strongest(_normalized(transitions + transitions.T / 2, prior=1))


def following(transitions: csr_array) -> csr_array:
    """The items that come after each item: T_ji over the geometric mean of all that leaves j and that reaches i."""
    leaving, reaching = (_inverse_roots(transitions.sum(axis=axis) + 1) for axis in (1, 0))
    return strongest((leaving @ transitions @ reaching).tocsr())
