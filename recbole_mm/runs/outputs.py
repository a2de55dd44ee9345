"""What a finished run leaves for readers that do not import RecBole, as plain arrays."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from recbole_mm import ops
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import UserError
from recbole_mm.evaluation.ranking import Ranking
from recbole_mm.io.atomic import read_cells
from recbole_mm.io.cache import Arrays
from recbole_mm.io.domains import MAIN
from recbole_mm.models.base import popular_items
from recbole_mm.models.contract import Model
from recbole_mm.ops.approximate import cells
from recbole_mm.ops.search import HAS_FAISS
from recbole_mm.serving import index
from recbole_mm.serving.links import Links
from recbole_mm.serving.new_items import KeptContent, Reduced
from recbole_mm.serving.new_users import fit_history_map
from recbole_mm.serving.search import Ragged
from recbole_mm.serving.store import FILTERED, TRAIN, Vectors

logger = logging.getLogger(__name__)


def ranking_arrays(ranking: Ranking) -> Arrays:
    """One domain's part of `test_ranks.npz`."""
    queries = ranking.queries
    trained = queries.train.inter_feat[queries.train.iid_field].numpy()
    return {
        "users": queries.users,
        "items": ranking.items.astype(np.int32),
        "hits": ranking.hits,
        "positive_offsets": np.concatenate([[0], queries.n_positives.cumsum()]),
        "positive_items": np.insert(queries.positives.indices, queries.positives.indptr[1:].repeat(queries.unknown), 0),
        "item_counts": np.bincount(trained, minlength=queries.train.item_num),
    }


def _known(dataset: Dataset) -> tuple[Ragged, np.ndarray]:
    """Each user's items and their splits, numbered without padding."""
    fields = dataset.uid_field, dataset.iid_field
    parts = [np.stack([part.inter_feat[field].numpy() for field in fields]) for part in (*dataset.build(), dataset)]
    parts[FILTERED] = np.concatenate([parts[FILTERED], dataset.seen()], axis=1)
    users, items = np.concatenate(parts, axis=1) - 1
    splits = np.arange(len(parts), dtype=np.int8).repeat([len(part[0]) for part in parts])
    _, firsts = np.unique(users * dataset.item_num + items, return_index=True)
    offsets = users[firsts].searchsorted(np.arange(dataset.user_num))
    return Ragged(offsets, items[firsts].astype(np.int32)), splits[firsts]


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


@torch.no_grad()
def model_vectors(model: Model, dataset: Domains) -> dict[str, Vectors]:
    """All that serving needs of a model, by domain. It is empty unless the model gives `vectors`."""
    given, links, result = model.eval().vectors(), model.links(), {}
    for name, domain in dataset.domains.items() if given else ():
        rows = np.arange(domain.user_num), np.arange(domain.item_num)
        if name not in given:  # it was trained on both joined
            rows = dataset.people()[name], dataset.joined_items()[name]
        tables = given[name if name in given else MAIN]
        users, items = (table.float().numpy(force=True)[own[1:]] for table, own in zip(tables, rows, strict=True))
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise UserError("Training ended with vectors that are not finite. Lower learning_rate.")
        known, splits = _known(domain)
        train, exact = known.where(splits == TRAIN), model.history_rows()
        own_rows = None if exact is None else exact.float().numpy(force=True)[rows[1][1:]]
        history_map = fit_history_map(
            users if exact is None else users / np.sqrt(train.lengths.clip(min=1))[:, None], items, train
        )
        popular = popular_items(domain.build()[0])[1:]
        result[name] = Vectors(
            users, items, known, splits, history_map, popular, _links(links, *rows) if links else None, own_rows
        )
    return result


def item_content(dataset: Domains, names: Iterable[str]) -> KeptContent:
    """What is kept of the named modalities to place new items by."""
    content, dialect = KeptContent({}, {}, {}), dataset.dialect
    for name in names:
        modality = dataset.modalities()[name]
        if modality.text_column:
            table = dialect.open(dataset.folder / f"{dataset.folder.name}.item", dialect.item)
            texts = dict(zip(*read_cells(table, modality.text_column, dialect), strict=True))
            content.texts[name] = [texts.get(item, "") for item in dataset.id_maps()["items"][1:]]
        elif modality.vectors is not None and modality.vectors.any():
            content.reduced[name] = Reduced.of(modality.vectors[1:])
        else:
            continue
        content.columns[name] = modality.text_column or dataset.config["modality_columns"].get(name, name)
    return content
