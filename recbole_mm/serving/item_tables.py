"""Sparse item-to-item tables [I, I]. Row j holds at most `WIDTH` items that j speaks for, and never j itself."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from recbole_mm.errors import UserError
from recbole_mm.serving.events import Events
from recbole_mm.serving.search import in_parallel

WIDTH = 100

_PRODUCTS_PER_BLOCK = 1 << 20
_STEPS = 5


def _strongest(table: csr_array, k: int, start: int) -> csr_array:
    rows = np.arange(table.shape[0]).repeat(np.diff(table.indptr))
    values = np.where(rows + start == table.indices, 0, table.data).astype(np.float32)
    keys = rows << 32 | ~values.view(np.uint32)  # positive floats sort as their bits do
    lasts = np.minimum(table.indptr[:-1] + k, table.indptr[1:]) - 1
    close = np.flatnonzero((keys <= np.sort(keys)[lasts[rows]]) & (values > 0))
    close = close[(rows[close] << 32 | table.indices[close]).argsort()]
    ranked = close[keys[close].argsort(stable=True)]
    kept = ranked[np.arange(len(ranked)) - rows[ranked].searchsorted(np.arange(table.shape[0]))[rows[ranked]] < k]
    return csr_array((values[kept], (rows[kept].astype(np.int32), table.indices[kept].astype(np.int32))), table.shape)


def product(left: csr_array, right: csr_array, k: int = WIDTH) -> csr_array:
    """Each row's k largest entries of `left @ right` off the diagonal, for positive entries and in bounded memory.

    Of equal entries, those of the first columns are kept.
    """
    work = left.astype(bool) @ np.diff(right.indptr).astype(np.int64)
    starts = np.unique(work.cumsum() // _PRODUCTS_PER_BLOCK, return_index=True)[1]
    blocks = list(map(slice, starts, [*starts[1:], None]))
    return vstack(in_parallel(lambda rows: _strongest(left[rows] @ right, k, rows.start), blocks), format="csr")


def strongest(table: csr_array, k: int = WIDTH) -> csr_array:
    return product(eye_array(table.shape[0], dtype=np.float32, format="csr"), table, k)


def _damping(sums: np.ndarray) -> csr_array:
    return diags_array(np.where(sums > 0, sums, 1).astype(np.float32) ** -0.5, format="csr")


def _normalized(table: csr_array, prior: float = 0) -> csr_array:
    scale = _damping(table.sum(axis=1) + prior)
    return scale @ table @ scale


def ease(
    taken: csr_array, activity: np.ndarray, ridge: float | None = None, limit: int = 4000, k: int = WIDTH
) -> csr_array:
    """B = I - P / diag(P) with P = (X^T X + ridge I)^-1 (Steck 2019), among the `limit` items of most `activity`.

    X is `taken` [U, I]. The ridge defaults to three times the popularity of the average interaction's item.
    """
    active = np.argsort(-activity, stable=True)[:limit].astype(np.int32)
    columns = taken[:, active].astype(np.float32)
    gram = (columns.T @ columns).toarray()
    counts = gram.diagonal()
    np.fill_diagonal(gram, counts + (ridge or max(50, 3 * counts @ counts / max(counts.sum(), 1))))
    weights, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise UserError("EASE's matrix is singular. Raise reg_weight.")
    weights = lapack.spotri(weights, overwrite_c=True)[0].T
    weights += np.tril(weights, -1).T
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    k = min(k, len(active))
    kept = np.stack([np.abs(row).argpartition(-k)[-k:].copy() for row in weights])
    values = np.take_along_axis(weights, kept, axis=1).ravel()
    return csr_array((values, (active.repeat(k), active[kept].ravel())), (taken.shape[1],) * 2)


def together(taken: csr_array) -> csr_array:
    """C_ji = (n_j n_i)^-1/2 * sum over the users u who have both j and i of n_u^-1/2."""
    scaled = taken @ _damping(taken.sum(axis=0))
    return product(scaled.T.tocsr(), _damping(taken.sum(axis=1)) @ scaled)


def alike(neighbours: Iterable[tuple[np.ndarray, float]], n_items: int) -> csr_array:
    """norm(K + K^T), where an item's r-th neighbour in a modality adds share / sqrt(r) to K. Padding is negative."""
    table = csr_array((n_items, n_items), dtype=np.float32)
    for lists, share in neighbours:
        others = (lists >= 0) & (lists != np.arange(n_items)[:, None])
        ranks = others.cumsum(axis=1)[others]
        table += csr_array((share / np.sqrt(ranks), (others.nonzero()[0], lists[others])), table.shape)
    return strongest(_normalized(table + table.T))


def following(events: Events, weights: np.ndarray, n_items: int) -> csr_array:
    """norm(T + T^T / 2), where an event of i that comes s <= 5 events after one of j adds its weight / s to T_ji."""
    table = csr_array((n_items, n_items), dtype=np.float32)
    for step in range(1, _STEPS + 1):
        later = step + np.flatnonzero(
            (events.users[step:] == events.users[:-step]) & (events.items[step:] != events.items[:-step])
        )
        table += csr_array((weights[later] / step, (events.items[later - step], events.items[later])), table.shape)
    return strongest(_normalized(table + table.T / 2, prior=1))
