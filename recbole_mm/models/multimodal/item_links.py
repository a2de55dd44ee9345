"""A sparse item-to-item score, from the items that users have together."""

from recbole_mm import ops

POWER = 1.5  # above 1, so that links count for little where a long history speaks for itself

_LONGEST_HISTORY = 200  # longer ones make no links


def fit_links(interactions: ops.Graph, k: int) -> ops.Links:
    """Row j holds the k largest of n_i^-1/4 * sum over the users v who have both j and i of n_v^-1/2, at length 1."""
    lengths, popularity = interactions.row_sums()[interactions.rows], interactions.T.row_sums()
    owners, owned = (interactions.with_weights(w) for w in (lengths.rsqrt(), popularity[interactions.cols] ** -0.25))
    items, weights = ops.strongest_pairs(owners.T, owned, k, _LONGEST_HISTORY)
    return ops.Links(interactions.with_weights(lengths**-POWER), items, ops.normalize(weights), POWER)
