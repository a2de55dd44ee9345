"""The pairs that occur together most often, and a sparse item-to-item score from them."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from recbole_mm import ops
from recbole_mm.serving.item_tables import product

POWER = 1.5  # above 1, so that links count for little where a long history speaks for itself

_LONGEST_HISTORY = 200  # longer ones make no links


def _matrix(graph: ops.Graph) -> csr_array:
    parts = graph.weights, graph.cols.int(), graph.pattern.offsets.int()
    return csr_array(tuple(part.numpy(force=True) for part in parts), graph.shape)


def strongest_pairs(left: ops.Graph, right: ops.Graph, k: int, hub: int) -> tuple[Tensor, Tensor]:
    """The columns and values [n, k] of each row's k largest entries of `left @ right` [n, n], off its diagonal.

    Unfilled places hold 0. A row of `right` with more than `hub` entries is left out, so that the work stays linear.
    """
    short = (right.pattern.offsets.diff() <= hub).numpy(force=True)
    found = product(_matrix(left)[:, short], _matrix(right)[short], k)
    filled = np.arange(k) < np.diff(found.indptr)[:, None]
    cols, values = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
    cols[filled], values[filled] = found.indices, found.data
    ranked, order = torch.from_numpy(values).sort(descending=True, stable=True)
    return torch.from_numpy(cols).gather(1, order).to(left.cols.device), ranked.to(left.cols.device)


def fit_links(interactions: ops.Graph, k: int) -> ops.Links:
    """Row j holds the k largest of n_i^-1/4 * sum over the users v who have both j and i of n_v^-1/2, at length 1."""
    lengths, popularity = interactions.row_sums()[interactions.rows], interactions.T.row_sums()
    owners, owned = (interactions.with_weights(w) for w in (lengths.rsqrt(), popularity[interactions.cols] ** -0.25))
    items, weights = strongest_pairs(owners.T, owned, k, _LONGEST_HISTORY)
    return ops.Links(interactions.with_weights(lengths**-POWER), items, ops.normalize(weights), POWER)
