"""A sparse item-to-item score, from the items that users most often have together."""

import numpy as np

from recbole_mm import ops
from recbole_mm.events.cooccurrence import LATEST_ITEMS, Cooccurrence, latest_items
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.ops.links import padded_rows, table_of

POWER = 1.5  # above 1, so that links count for little where a long history speaks for itself


def fit_links(interactions: ops.Graph, histories: Histories, k: int, skips_long_histories: bool = False) -> ops.Links:
    """Row j holds the k largest of n_i^-1/4 * sum over the users v who have both j and i of n_v^-1/2, at length 1."""
    groups: Ragged = latest_items(histories)
    if skips_long_histories:
        groups = groups.where(table_of(interactions).lengths[groups.owners] <= LATEST_ITEMS)
    popularity = interactions.T.row_sums().clamp_min(1).numpy(force=True)
    table = Cooccurrence.of(groups, np.ones_like(popularity), popularity**-0.25).strongest(k)
    items, weights = padded_rows(table, k, interactions.cols.device)
    lengths = interactions.row_sums()[interactions.rows]
    return ops.Links(interactions.with_weights(lengths**-POWER), items, ops.normalize(weights), POWER)
