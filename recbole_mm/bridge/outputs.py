"""What a finished run leaves for readers that do not import RecBole, as plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.bridge.config import dataset_file
from recbole_mm.bridge.experiment import Data, domain_embeddings
from recbole_mm.bridge.ranking import Ranking
from recbole_mm.bridge.two_domains import domains_of
from recbole_mm.data.atomic import read_cells
from recbole_mm.data.cache import Arrays
from recbole_mm.data.encoders import TFIDF
from recbole_mm.data.layouts import read_seen
from recbole_mm.errors import UserError
from recbole_mm.models import item_links
from recbole_mm.serving.links import Links
from recbole_mm.serving.new_items import Content, Reduced
from recbole_mm.serving.new_users import fit_history_map
from recbole_mm.serving.search import Ragged
from recbole_mm.serving.store import FILTERED, TRAIN, Vectors


def ranking_arrays(ranking: Ranking) -> Arrays:
    """One domain's part of `test_ranks.npz`."""
    queries = ranking.queries
    trained = queries.train.inter_feat[queries.train.iid_field].numpy()
    return {
        "users": queries.users,
        "items": ranking.items.astype(np.int32),
        "hits": ranking.hits,
        "positive_offsets": queries.positives.indptr,
        "positive_items": queries.positives.indices,
        "item_counts": np.bincount(trained, minlength=queries.train.item_num),
    }


def _known(dataset: Any) -> tuple[Ragged, np.ndarray]:
    """Each user's items and their splits, numbered without padding."""
    fields = dataset.uid_field, dataset.iid_field
    parts = [np.stack([part.inter_feat[field].numpy() for field in fields]) for part in (*dataset.build(), dataset)]
    config, ids = dataset.config, dataset.id_maps().values()
    for rows in read_seen(dataset.folder, dataset.dialect, config["benchmark_filename"], bool(config["val_interval"])):
        # A film that was rated too low to train on has still been seen.
        pairs = np.stack([pd.Index(side).get_indexer(rows[name]) for side, name in zip(ids, rows, strict=True)])
        parts[FILTERED] = np.concatenate([parts[FILTERED], pairs[:, (pairs > 0).all(axis=0)]], axis=1)
    users, items = np.concatenate(parts, axis=1) - 1
    splits = np.arange(len(parts), dtype=np.int8).repeat([len(part[0]) for part in parts])
    _, firsts = np.unique(users * dataset.item_num + items, return_index=True)
    offsets = users[firsts].searchsorted(np.arange(dataset.user_num))
    return Ragged(offsets, items[firsts].astype(np.int32)), splits[firsts]


def _links(model: Any, dataset: Any, domain: str) -> Links | None:
    """A model's `ItemLinks`, for one domain's users and items and numbered without padding."""
    links = getattr(model, "links", None)
    if not isinstance(links, item_links.ItemLinks):
        return None
    users, own = np.arange(model.n_users), np.arange(model.n_items)
    if domain:
        users, own = dataset.people()[domain], dataset.joined_items()[domain]
    order = np.concatenate([own[1:], np.setdiff1d(np.arange(model.n_items), own), [0]])
    numbers, histories = order.argsort().astype(np.int32), links.histories.take_rows(links.items.new_tensor(users[1:]))
    items, weights = numbers[links.items.cpu().numpy()[order[:-1]]], links.weights.cpu().numpy()[order[:-1]]
    is_own = items < len(own) - 1
    rows = Ragged(histories.pattern.offsets.cpu().numpy(), numbers[histories.cols.cpu().numpy()])
    return Links(rows, items * is_own, weights * is_own, item_links.POWER)


def model_vectors(model: Any, data: Data) -> dict[str, Vectors]:
    """All that serving needs of a model, by domain. It is empty unless the model scores by dot products."""
    result = {}
    for domain, tensors in (domain_embeddings(model, data) or {}).items():
        users, items = (tensor[1:].float().cpu().numpy() for tensor in tensors)
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise UserError("Training ended with vectors that are not finite. Lower learning_rate.")
        known, splits = _known(domains_of(data.dataset)[domain])
        history_map = fit_history_map(users, items, known.where(splits == TRAIN))
        result[domain] = Vectors(users, items, known, splits, history_map, _links(model, data.dataset, domain))
    return result


def item_content(dataset: Any, names: Mapping[str, Any]) -> Content:
    """What is kept of the named modalities to place new items by."""
    content, item_file = Content({}, {}, {}), dataset.folder / f"{dataset.folder.name}.item"
    prepared = dataset_file(dataset.folder).get("about", {}).get("modalities", {})
    for name in names:
        modality, column = dataset.modalities()[name], dataset.config["modality_columns"].get(name, name)
        is_text = modality.origin.endswith(f"TF-IDF of {column}")
        if str(prepared.get(name)).startswith(f"{TFIDF} on ") and item_file.is_file() and not is_text:
            is_text, column = True, "content"  # where `prepare` keeps the text that it encoded
        if is_text:
            table = dataset.dialect.open(item_file, dataset.dialect.item)
            texts = dict(zip(*read_cells(table, column, dataset.dialect), strict=True))
            content.texts[name] = [texts.get(item, "") for item in dataset.id_maps()["items"][1:]]
        elif modality.vectors is not None and modality.vectors.any():
            content.reduced[name] = Reduced.of(modality.vectors[1:])
        else:
            continue
        content.columns[name] = column
    return content
