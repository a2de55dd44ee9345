"""The queries of one of RecBole's evaluation loaders."""

from dataclasses import replace

import numpy as np
from recbole.data.dataloader import AbstractDataLoader, FullSortEvalDataLoader
from scipy.sparse import csr_array

from recbole_mm.datasets.loaders import ItemLists
from recbole_mm.datasets.log import Log
from recbole_mm.errors import UserError
from recbole_mm.evaluation.log_queries import next_event_queries, period_queries
from recbole_mm.evaluation.queries import Queries, phase_of, scored_users, training_split
from recbole_mm.io.layouts import PHASES
from recbole_mm.reranking.reranker import NEXT_EVENT


def _matrix(rows: list[np.ndarray], n_items: int) -> csr_array:
    offsets = np.cumsum([0, *map(len, rows)])
    matrix = csr_array((np.ones(offsets[-1], bool), np.concatenate(rows), offsets), (len(rows), n_items))
    matrix.sum_duplicates()
    return matrix


def queries_of(loader: AbstractDataLoader) -> Queries:
    """The queries of the run's own question. They are built once, unless negatives are drawn afresh each time."""
    if "queries" in vars(loader):
        return loader.queries
    if isinstance(loader.dataset, Log):
        loader.queries = _of_log(loader)
        return loader.queries
    users = scored_users(loader, np.asarray(loader.uid_list))
    if isinstance(loader, FullSortEvalDataLoader):
        loader.queries = _with_histories(loader, _among_all_items(loader, users))
    elif loader.config["protocol"] == "paper" and not loader.config["repeatable"]:
        loader.queries = _with_histories(loader, _among_fixed_negatives(loader, users))
    else:
        return _with_histories(loader, _among_fresh_negatives(loader, users))
    return loader.queries


def _of_log(loader: AbstractDataLoader) -> Queries:
    if loader.dataset.question != NEXT_EVENT:
        return period_queries(loader, loader.config["repeatable"])
    queries = next_event_queries(loader, loader.config["max_next_events"])
    if not len(queries):
        raise UserError(
            f"In the {phase_of(loader)} period of {loader.dataset.dataset_name}, no event has an earlier one of its "
            "user, so there is nothing to predict from. Check that the user column holds users or sessions."
        )
    loader.is_sampled = len(queries) == loader.config["max_next_events"]
    return queries


def _with_histories(loader: AbstractDataLoader, queries: Queries) -> Queries:
    """Under leave-one-out, the history of a test item includes the validation item."""
    if loader.dataset.question != NEXT_EVENT:
        return queries
    fresh = loader.dataset.validation_events().take(queries.users) if phase_of(loader) == "test" else None
    return replace(queries, question=NEXT_EVENT, fresh=fresh)


def _positives(loader: AbstractDataLoader, users: np.ndarray) -> csr_array:
    return csr_array(loader.dataset.inter_matrix(), dtype=bool)[users]


def _among_all_items(loader: AbstractDataLoader, users: np.ndarray) -> Queries:
    train, lists = training_split(loader), loader.uid2history_item  # a stock loader has a tensor for each user
    hidden = lists.matrix[users] if isinstance(lists, ItemLists) else _matrix(lists[users], train.item_num)
    allowed = None
    if loader.config["new_item_share"]:
        allowed = train.item_phases().numpy() == PHASES.index(phase_of(loader))
    return Queries(train, users, _positives(loader, users), hidden=hidden, allowed=allowed)


def _among_fresh_negatives(loader: AbstractDataLoader, users: np.ndarray) -> Queries:
    """RecBole's protocol: one query a user, with negatives for each of their positives."""
    dataset, draw = loader.dataset, loader._sampler.sample_by_user_ids
    items, positives = dataset.inter_feat[dataset.iid_field].numpy(), _positives(loader, users)
    negatives = [
        draw(np.full(loader.uid2items_num[user], user), items[loader.uid2index[user]], loader.neg_sample_num).numpy()
        for user in users
    ]
    return Queries(
        training_split(loader), users, positives, candidates=positives + _matrix(negatives, dataset.item_num)
    )


def _among_fixed_negatives(loader: AbstractDataLoader, scored: np.ndarray) -> Queries:
    """One query a held-out interaction, with distinct negatives that depend only on the data and `split_seed`."""
    sampler, n_items = loader._sampler, loader.dataset.item_num
    rows, items = _positives(loader, scored).nonzero()
    users, known = scored[rows].astype(np.int64), sampler.known[sampler.phase]
    odds = None
    if sampler.distribution == "popularity":
        counts = sampler.known["train"].sum(0)[1:] + 1e-9
        odds = counts / counts.sum()
    rng = np.random.default_rng([loader.config["split_seed"], PHASES.index(sampler.phase)])
    negatives = []
    for user in users:
        own = known.indices[known.indptr[user] : known.indptr[user + 1]]
        enough = min(loader.neg_sample_num + len(own), n_items - 1)
        drawn = 1 + rng.choice(n_items - 1, enough, replace=False, p=odds)
        negatives.append(drawn[~np.isin(drawn, own)][: loader.neg_sample_num])
    positives = _matrix(list(items[:, None]), n_items)
    candidates = positives + _matrix(negatives, n_items)
    return Queries(training_split(loader), users, positives, candidates=candidates, ties_lose=True)
