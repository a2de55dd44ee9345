"""What an evaluation ranks, taken from one of RecBole's evaluation loaders."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from recbole.data.dataloader import AbstractDataLoader, FullSortEvalDataLoader
from scipy.sparse import csr_array

from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.loaders import ItemLists
from recbole_mm.datasets.log import Log
from recbole_mm.io.layouts import PHASES
from recbole_mm.models.base import popular_items


def _matrix(rows: list[np.ndarray], n_items: int) -> csr_array:
    offsets = np.cumsum([0, *map(len, rows)])
    matrix = csr_array((np.ones(offsets[-1], bool), np.concatenate(rows), offsets), (len(rows), n_items))
    matrix.sum_duplicates()
    return matrix


@dataclass(frozen=True)
class Queries:
    """Each row is one ranked list: over all items but the `hidden` ones, or over the `candidates`."""

    train: Dataset  # the training split of the same domain
    users: np.ndarray
    positives: csr_array  # [queries, items]
    hidden: csr_array | None = None
    candidates: csr_array | None = None
    ties_lose: bool = False
    unknown: np.ndarray | int = 0  # each query's further positives, which no list can hold
    popular: np.ndarray | None = None  # [items], the scores of the users below 0, who have no history
    allowed: np.ndarray | None = None  # [items], if all queries rank only these

    def thinned(self, count: int | None) -> Self:
        """At most `count` of them, evenly spaced."""
        return self.take(np.arange(count) * len(self.users) // count) if count and len(self.users) > count else self

    def take(self, rows: np.ndarray) -> Self:
        parts = {name: vars(self)[name] for name in ("users", "positives", "hidden", "candidates", "unknown")}
        return replace(self, **{name: part[rows] for name, part in parts.items() if hasattr(part, "shape")})

    def ranked(self, rows: np.ndarray | slice) -> np.ndarray | None:
        """Marks the only items that these queries rank, without padding: for each, for all, or None for every item."""
        if self.candidates is not None:
            return self.candidates[rows][:, 1:].toarray()
        return None if self.allowed is None else self.allowed[1:]

    @property
    def n_positives(self) -> np.ndarray:
        return np.diff(self.positives.indptr) + self.unknown


def _scored_users(loader: AbstractDataLoader, users: np.ndarray) -> np.ndarray:
    """Ranking all items for all users would cost the square of the data."""
    limit = loader.config[f"max_{loader._sampler.phase}_users"]
    loader.is_sampled = bool(limit) and len(users) > limit
    if not loader.is_sampled:
        return users
    return np.sort(np.random.default_rng(loader.config["split_seed"]).choice(users, limit, replace=False))


def period_queries(loader: AbstractDataLoader, with_repeats: bool) -> Queries:
    """A list for each user of a log's period. Validation leaves out the users whose list the model cannot change."""
    train, phase = loader._sampler.datasets[0], loader._sampler.phase
    period = train.period(phase)
    asked = (period.is_new | with_repeats) & ((period.users > 0) | (phase == "test"))
    users = _scored_users(loader, np.unique(period.users[asked]))
    asked &= np.isin(period.users, users)
    rows, items = users.searchsorted(period.users[asked]), period.items[asked]
    positives = csr_array((items[items > 0] > 0, (rows[items > 0], items[items > 0])), (len(users), train.item_num))
    hidden = None if with_repeats else csr_array(train.inter_matrix(), dtype=bool)[users.clip(min=0)]
    unknown = np.bincount(rows[items == 0], minlength=len(users))
    return Queries(train, users, positives, hidden, unknown=unknown, popular=popular_items(train))


def queries_of(loader: AbstractDataLoader) -> Queries:
    """The loader's queries. They are built once, except under RecBole's protocol of fresh negatives each time."""
    if "queries" in vars(loader):
        return loader.queries
    dataset = loader.dataset
    if isinstance(dataset, Log):
        loader.queries = period_queries(loader, loader.config["repeatable"])
        return loader.queries
    train, users = loader._sampler.datasets[0], _scored_users(loader, np.asarray(loader.uid_list))
    positives = csr_array(dataset.inter_matrix(), dtype=bool)[users]
    if isinstance(loader, FullSortEvalDataLoader):
        lists = loader.uid2history_item  # a stock loader has a tensor for each user
        hidden = lists.matrix[users] if isinstance(lists, ItemLists) else _matrix(lists[users], dataset.item_num)
        phase = PHASES.index(loader._sampler.phase)
        allowed = train.item_phases().numpy() == phase if loader.config["new_item_share"] else None
        loader.queries = Queries(train, users, positives, hidden=hidden, allowed=allowed)
    elif loader.config["protocol"] == "paper" and not loader.config["repeatable"]:
        loader.queries = _fixed_candidates(loader, users)
    else:
        draw, own = loader._sampler.sample_by_user_ids, dataset.inter_feat[dataset.iid_field].numpy()
        negatives = [
            draw(np.full(loader.uid2items_num[user], user), own[loader.uid2index[user]], loader.neg_sample_num).numpy()
            for user in users
        ]
        return Queries(train, users, positives, candidates=positives + _matrix(negatives, dataset.item_num))
    return loader.queries


def _fixed_candidates(loader: AbstractDataLoader, scored: np.ndarray) -> Queries:
    """One query a held-out interaction, with distinct negatives that depend only on the data and `split_seed`."""
    dataset, sampler = loader.dataset, loader._sampler
    rows, items = csr_array(dataset.inter_matrix(), dtype=bool)[scored].nonzero()
    users = scored[rows]
    known = sampler.known[sampler.phase]
    odds = None
    if sampler.distribution == "popularity":
        odds = sampler.known["train"].sum(0) + 1e-9
    rng = np.random.default_rng([loader.config["split_seed"], PHASES.index(sampler.phase)])
    negatives = []
    for user in users:
        own = known.indices[known.indptr[user] : known.indptr[user + 1]]
        count = min(loader.neg_sample_num + len(own), dataset.item_num - 1)
        drawn = 1 + rng.choice(
            dataset.item_num - 1, count, replace=False, p=None if odds is None else odds[1:] / odds[1:].sum()
        )
        negatives.append(drawn[~np.isin(drawn, own)][: loader.neg_sample_num])
    positives = _matrix(list(items[:, None]), dataset.item_num)
    candidates = positives + _matrix(negatives, dataset.item_num)
    return Queries(sampler.datasets[0], users.astype(np.int64), positives, candidates=candidates, ties_lose=True)
