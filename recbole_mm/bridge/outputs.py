"""What a finished run leaves for readers that do not import RecBole, as plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recbole_mm.bridge.ranking import Ranking
from recbole_mm.data.cache import Arrays


def domains_of(dataset: Any) -> dict[str, Any]:
    """A dataset's ordinary datasets by domain, which is "" if there is one."""
    return getattr(dataset, "domains", None) or {"": dataset}


def ranking_arrays(rankings: Mapping[str, Ranking], train: Any) -> Arrays:
    """The content of `test_ranks.npz`."""
    arrays: Arrays = {}
    for domain, ranking in rankings.items():
        dataset, positives = domains_of(train)[domain], ranking.queries.positives
        parts = {
            "users": ranking.queries.users,
            "items": ranking.items.astype(np.int32),
            "hits": ranking.hits,
            "positive_offsets": positives.indptr,
            "positive_items": positives.indices,
            "item_counts": np.bincount(dataset.inter_feat[dataset.iid_field].numpy(), minlength=dataset.item_num),
        }
        arrays |= {f"{domain}/{name}".lstrip("/"): array for name, array in parts.items()}
    return arrays
