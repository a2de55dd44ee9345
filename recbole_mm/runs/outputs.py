"""What a finished run leaves for readers that do not import RecBole, as plain arrays."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_mm import ops
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.two_domains import Domains, TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.evaluation.ranking import Ranking
from recbole_mm.io.cache import Arrays
from recbole_mm.io.domains import MAIN, other_than
from recbole_mm.models.base import popular_items
from recbole_mm.models.contract import Model
from recbole_mm.ops.approximate import cells
from recbole_mm.ops.search import HAS_FAISS
from recbole_mm.serving import index
from recbole_mm.serving.abroad import Abroad
from recbole_mm.serving.links import Links
from recbole_mm.serving.new_items import KeptContent, Reduced
from recbole_mm.serving.new_users import fit_history_map, history_vectors, mean_matrix
from recbole_mm.serving.search import Ragged
from recbole_mm.serving.store import FILTERED, TRAIN, Vectors

logger = logging.getLogger(__name__)


def ranking_arrays(ranking: Ranking) -> Arrays:
    """One domain's part of `test_ranks.npz`."""
    queries = ranking.queries
    owners, trained = (queries.train.inter_feat[f].numpy() for f in (queries.train.uid_field, queries.train.iid_field))
    first = ranking.first_stage
    of_first_stage = (
        {"first_stage_items": first.items.astype(np.int32), "first_stage_hits": first.hits} if first else {}
    )
    return of_first_stage | {
        "users": queries.users,
        "items": ranking.items.astype(np.int32),
        "hits": ranking.hits,
        "positive_offsets": np.concatenate([[0], queries.n_positives.cumsum()]),
        "positive_items": np.insert(queries.positives.indices, queries.positives.indptr[1:].repeat(queries.unknown), 0),
        "history_lengths": np.bincount(owners, minlength=queries.train.user_num)[queries.users.clip(min=0)],
        "item_counts": np.bincount(trained, minlength=queries.train.item_num),
    }


def _known(dataset: Dataset) -> tuple[Ragged, np.ndarray]:
    """Each user's items and their splits, numbered without padding."""
    fields = dataset.uid_field, dataset.iid_field
    rows: list[Any] = [[part.inter_feat[field].numpy() for field in fields] for part in (*dataset.build(), dataset)]
    keys = [
        ((users - 1) * dataset.item_num + items - 1) * len(rows) + split
        for split, (users, items) in [*enumerate(rows), (FILTERED, dataset.seen())]
    ]
    pairs, splits = np.divmod(np.sort(np.concatenate(keys)), len(rows))
    is_first = np.diff(pairs, prepend=-1) > 0
    users, items = np.divmod(pairs[is_first], dataset.item_num)
    known = Ragged(users.searchsorted(np.arange(dataset.user_num)), items.astype(np.int32))
    return known, splits[is_first].astype(np.int8)


def _links(links: ops.Links, users: np.ndarray, own: np.ndarray) -> Links:
    """A model's links, for the `users` and the `own` items of one domain, and numbered without padding."""
    order = np.concatenate([own[1:], np.setdiff1d(np.arange(len(links.items)), own), [0]])
    numbers, histories = order.argsort().astype(np.int32), links.histories.take_rows(links.items.new_tensor(users[1:]))
    items, weights = numbers[links.items.cpu().numpy()[order[:-1]]], links.weights.cpu().numpy()[order[:-1]]
    is_own = items < len(own) - 1
    rows = Ragged(histories.pattern.offsets.cpu().numpy(), numbers[histories.cols.cpu().numpy()])
    return Links(rows, items * is_own, weights * is_own, links.power, histories.weights.cpu().numpy())


def indexed(vectors: Vectors) -> Vectors:
    """With an index, if the catalogue is large and one finds enough."""
    if len(vectors.items) < index.MIN_ITEMS or vectors.items.shape[1] == 1 or not HAS_FAISS:
        return vectors
    found = index.Index.of(vectors.users, vectors.items, *cells(vectors.items))
    if found:
        logger.info("Single requests go through an index, which finds %.1f%% of the best items.", 100 * found.recall)
    return replace(vectors, index=found)


def _array(table: Tensor) -> np.ndarray:
    array = table.float().numpy(force=True)
    if not np.isfinite(array).all():
        raise UserError("Training ended with vectors that are not finite. Lower learning_rate.")
    return array


def _own_vectors(model: Model, dataset: Domains, name: str) -> Vectors:
    given, domain, links, exact = model.vectors() or {}, dataset.domains[name], model.links(), model.history_rows()
    people, own = np.arange(domain.user_num), np.arange(domain.item_num)
    if name not in given:  # it was trained on both joined
        people, own = dataset.people()[name], dataset.joined_items()[name]
    users, items = map(_array, given[name if name in given else MAIN])
    users, items = (users[1:], items[1:]) if name in given else (users[people[1:]], items[own[1:]])
    known, splits = _known(domain)
    train = known.where(splits == TRAIN)
    history_map = fit_history_map(users, items, train, 1 if exact is None else 0.5)
    return Vectors(
        *(users, items, known, splits, history_map, popular_items(domain.build()[0])[1:]),
        _links(links, _everyone(dataset, name), own) if links else None,
        None if exact is None else _array(exact)[own[1:]],
    )


def _everyone(dataset: Domains, name: str) -> np.ndarray:
    """The numbers among all people of a domain's users, with the padding, and then of its visitors."""
    if not isinstance(dataset, TwoDomains):
        return np.arange(dataset.user_num)
    people = dataset.people()
    return np.concatenate([people[name], people[other_than(name)][dataset.overlapped_num_users :]])


def _abroad(model: Model, dataset: TwoDomains, name: str, vectors: Mapping[str, Vectors]) -> Abroad:
    """Where the model cannot place a history or a visitor, a map that is fitted on the shared users does."""
    own, other, n_shared = vectors[name], vectors[other_than(name)], dataset.overlapped_num_users - 1
    train, exact = other.known.where(other.splits == TRAIN), model.history_rows()
    theirs = np.concatenate([np.arange(n_shared), np.full(len(own.users) - n_shared, -1)])
    if exact is None:
        shared = train.take(theirs[:n_shared])
        rows = history_vectors(other.items, shared, fit_history_map(own.users[:n_shared], other.items, shared))
    else:
        rows = _array(exact)[dataset.joined_items()[other_than(name)][1:]]
    given, visiting = model.vectors() or {}, np.arange(n_shared, len(other.users))
    if (everyone := given[MAIN][0] if MAIN in given else model.people_vectors().get(name)) is not None:
        visitors = _array(everyone)[_everyone(dataset, name)[1 + len(own.users) :]]
    else:
        visitors = mean_matrix(train.take(visiting), len(rows)) @ rows
    return Abroad(visitors, train.take(np.concatenate([theirs, visiting])), rows)


@torch.no_grad()
def model_vectors(model: Model, dataset: Domains) -> dict[str, Vectors]:
    """All that serving needs of a model, by domain. It is empty unless the model gives `vectors`."""
    vectors = {name: _own_vectors(model, dataset, name) for name in dataset.domains} if model.eval().vectors() else {}
    if not isinstance(dataset, TwoDomains):
        return vectors
    return {name: replace(own, abroad=_abroad(model, dataset, name, vectors)) for name, own in vectors.items()}


def item_content(dataset: Dataset, names: Iterable[str]) -> KeptContent:
    """What is kept of the named modalities to place new items by."""
    content = KeptContent({}, {}, {})
    for name, modality in dataset.modalities().items():
        if name in names and modality.text_column:
            content.texts[name] = dataset.texts(modality)
        elif name in names and modality.vectors is not None and modality.vectors.any():
            content.reduced[name] = Reduced.of(modality.vectors[1:])
        else:
            continue
        content.columns[name] = modality.text_column or dataset.config["modality_columns"].get(name, name)
    return content
