"""Finding the queries that cannot have a hit, at a fraction of the cost of ranking all items for them."""

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_mm import ops
from recbole_mm.datasets.domain_loaders import Predictor
from recbole_mm.evaluation.model_lists import entries
from recbole_mm.evaluation.queries import Queries
from recbole_mm.io.domains import MAIN
from recbole_mm.models.base import EmbeddingModel

_SHARE = 16  # one item in this many is a rival
_FEWEST_RIVALS = 256
_SCORES_PER_BLOCK = 1 << 21
_ROUNDING = 1e-4  # of the largest score that a user's vector allows


def _is_plain(model: EmbeddingModel) -> bool:
    """Whether each score is at least the dot product of the model's vectors."""
    kind, links = type(model), model.links()
    is_derived = all(getattr(kind, name) is getattr(EmbeddingModel, name) for name in ("full_sort_predict", "vectors"))
    return is_derived and (links is None or bool((links.weights >= 0).all()))


@torch.no_grad()
def contenders(model: Predictor, queries: Queries, k: int) -> np.ndarray:
    """The rows of all queries but those whose positives are each outscored by k of the most popular items."""
    n_queries, n_items = len(queries), queries.train.item_num
    is_whole = queries.candidates is None and queries.allowed is None and n_items >= _SHARE * _FEWEST_RIVALS
    if not (is_whole and isinstance(model, EmbeddingModel) and model.device.type == "cpu" and _is_plain(model)):
        return np.arange(n_queries)
    users, items = model.vectors()[MAIN]
    popularity = queries.train.inter_feat[queries.train.iid_field].bincount(minlength=n_items)
    rivals = ops.as_weight(items[1 + popularity[1:].argsort(descending=True, stable=True)[: n_items // _SHARE]])
    needed = torch.full((n_queries,), k) if queries.hidden is None else k + torch.tensor(np.diff(queries.hidden.indptr))
    slack, asking = _ROUNDING * items.norm(dim=1).max(), torch.from_numpy(queries.users.clip(min=0))
    beaten, step = torch.zeros(n_queries), max(1, _SCORES_PER_BLOCK // len(rivals))
    starts = range(0, n_queries, step)
    for start in starts[ops.own_part(len(starts))]:
        block = slice(start, start + step)
        rows, positives = entries(queries.positives, block, n_items, model.device)
        scores = model.predict(Interaction({model.USER_ID: asking[block][rows], model.ITEM_ID: positives}))
        own = ops.take(users, asking[block])
        best = own.new_full((len(own),), -torch.inf).scatter_reduce_(0, rows, scores, "amax") + slack * own.norm(dim=1)
        beaten[block] = ops.linear(own, rivals).gt_(best[:, None]).sum(1)
    return np.flatnonzero((ops.summed(beaten) < needed) | (asking == 0))
