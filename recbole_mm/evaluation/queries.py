"""What an evaluation ranks, taken from one of RecBole's evaluation loaders."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from recbole.data.dataloader import AbstractDataLoader, FullSortEvalDataLoader
from scipy.sparse import csr_array

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.loaders import ItemLists
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.io.layouts import PHASES

NOT_VALIDATED = "no validation: the last epoch was used"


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


def _scored_users(loader: AbstractDataLoader) -> np.ndarray:
    """Validation recurs every epoch, and for all users it would cost the square of the data."""
    users, limit = np.asarray(loader.uid_list), loader.config["max_valid_users"]
    if loader._sampler.phase != "valid" or not limit or len(users) <= limit:
        return users
    return np.sort(np.random.default_rng(loader.config["split_seed"]).choice(users, limit, replace=False))


def queries_of(loader: AbstractDataLoader) -> Queries:
    """The loader's queries. They are built once, except under RecBole's protocol of fresh negatives each time."""
    if "queries" in vars(loader):
        return loader.queries
    dataset = loader.dataset
    train, users = loader._sampler.datasets[0], _scored_users(loader)
    positives = csr_array(dataset.inter_matrix(), dtype=bool)[users]
    if isinstance(loader, FullSortEvalDataLoader):
        lists = loader.uid2history_item  # a stock loader has a tensor for each user
        hidden = lists.matrix[users] if isinstance(lists, ItemLists) else _matrix(lists[users], dataset.item_num)
        loader.queries = Queries(train, users, positives, hidden=hidden)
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


def describe_protocol(config: RunConfig, dataset: Domains) -> dict[str, Any]:
    """How test figures are made, for `result.json` and the closing table."""
    mode, paper = config["eval_args"]["mode"]["test"], config["protocol"] == "paper"
    candidates, masked = "all items", "training items" if paper else "training and validation items"
    if mode == "labeled":
        candidates = "the labelled test rows"
    elif mode != "full":
        kind = "uniform" if mode.startswith("uni") else "popularity-weighted"
        candidates = f"each positive with {mode[3:]} {kind} negatives" + (
            ", fixed, ties ranked against it" if paper else ""
        )
        masked = "training and validation items" if paper else masked
    limit, parts = config["max_valid_users"], dataset.domains.values()
    is_validated = config["eval_step"] and len(dataset.build()[1])
    is_sampled = limit and any(part.user_num - 1 > limit for part in parts)
    return {
        "name": config["protocol"],
        "split": str(dataset.split_rule),
        "split_seed": config["split_seed"],
        "holdout": config["holdout"],
        "candidates": candidates,
        "masked": "nothing" if config["repeatable"] else masked,
        "selected_by": f"validation {config['valid_metric'].lower()}" if is_validated else NOT_VALIDATED,
    } | ({"max_valid_users": limit} if is_sampled else {})
