"""What a finished run leaves for readers that do not import RecBole, as plain arrays."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recbole_mm.bundle import index, migration, store
from recbole_mm.bundle.bundle import FILTERED, Bundle, Known
from recbole_mm.bundle.content import Content
from recbole_mm.bundle.regression import KeptContent, Reduced
from recbole_mm.bundle.stages import Stages
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.log import Log
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.evaluation.log_queries import hides_own_items
from recbole_mm.evaluation.ranking import Ranking
from recbole_mm.evaluation.unpadding import unpadded
from recbole_mm.events.kinds import UsualEvent
from recbole_mm.events.ragged import offsets_of, pair_keys
from recbole_mm.io.arrays import Arrays, write_arrays
from recbole_mm.io.files import write_json
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.ops.approximate import cells
from recbole_mm.ops.search import HAS_FAISS
from recbole_mm.reranking.reranker import NEXT_EVENT

logger = logging.getLogger(__name__)


def _ranking_arrays(ranking: Ranking) -> Arrays:
    """In RecBole's numbers. A positive that is no item of the catalogue is 0."""
    queries, positives = ranking.queries, ranking.queries.positives
    train = queries.train
    users, items = (train.inter_feat[field].numpy() for field in (train.uid_field, train.iid_field))
    lengths = np.bincount(users, minlength=train.user_num)[queries.users.clip(min=0)]
    arrays = {
        "users": queries.users,
        "items": ranking.items.astype(np.int32),
        "hits": ranking.hits,
        "positive_offsets": offsets_of(queries.n_positives),
        "positive_items": np.insert(positives.indices, positives.indptr[1:].repeat(queries.unknown), 0),
        "history_lengths": lengths + (queries.fresh.lengths if queries.fresh else 0),
        "item_counts": np.bincount(items, minlength=positives.shape[1]),
    }
    if first := ranking.first_stage:
        arrays |= {"first_stage_items": first.items.astype(np.int32), "first_stage_hits": first.hits}
    return arrays


def write_test_ranks(folder: RunFolder, rankings: Mapping[str, Ranking]) -> None:
    if rankings:
        write_arrays(folder.test_ranks, {name: _ranking_arrays(ranking) for name, ranking in rankings.items()})


def _known(dataset: Dataset) -> Known:
    """Each user's items, each with the first split that has it."""
    fields = dataset.uid_field, dataset.iid_field
    splits = [*enumerate(dataset.build()), (FILTERED, dataset)]
    pairs = [(split, np.stack([part.inter_feat[field].numpy() for field in fields])) for split, part in splits]
    pairs.append((FILTERED, dataset.seen()))
    labels = np.concatenate([np.full(rows.shape[1], split, np.int8) for split, rows in pairs])
    users, items = unpadded(np.hstack([rows for _, rows in pairs]))
    firsts = np.unique(pair_keys(users, items), return_index=True)[1]
    firsts = firsts[users[firsts] >= 0]  # the held-out splits of a log of visits have strangers
    return Known.grouped(users[firsts], items[firsts], dataset.user_num - 1, splits=labels[firsts])


def _default_exclude(config: RunConfig, dataset: Dataset) -> str:
    """The lists answer the run's own question."""
    if config["repeatable"]:
        return "none"
    if dataset.kinds.n_targets:
        return "target"
    if isinstance(dataset, Log) and dataset.question == NEXT_EVENT and not hides_own_items(dataset, False):
        return "none"
    return "known"


def _indexed(stages: Stages) -> Stages:
    """With an index, if the catalogue is large and one finds enough."""
    first = stages.first
    if len(first.items) < index.MIN_ITEMS or first.items.shape[1] == 1 or not HAS_FAISS:
        return stages
    found = index.Index.of(first.users, first.items, *cells(first.items))
    if found:
        logger.info("Single requests go through an index, which finds %.1f%% of the best items.", 100 * found.recall)
    return replace(stages, first=replace(first, index=found))


def _content(model: Model, dataset: Dataset) -> Content:
    """What is kept of the model's modalities to place new items by."""
    modalities = {name: own for name, own in dataset.modalities().items() if name in model.modalities}
    columns = {
        name: own.text_column or dataset.config["modality_columns"].get(name, name) for name, own in modalities.items()
    }
    if learnt := model.learnt_content():
        return Content(learnt, {name: columns[name] for name in learnt.readers})
    texts = {name: own.texts[1:].tolist() for name, own in modalities.items() if own.texts is not None}
    reduced = {
        name: Reduced.of(own.vectors[1:])
        for name, own in modalities.items()
        if name not in texts and own.vectors is not None and own.vectors.any()
    }
    return Content(KeptContent(reduced, texts), {name: columns[name] for name in (*texts, *reduced)})


def write_for_serving(
    folder: RunFolder, config: RunConfig, model: Model, dataset: Domains, stages: Mapping[str, Stages]
) -> None:
    if model.modalities:
        store.write_content(folder, {name: _content(model, domain) for name, domain in dataset.domains.items()})
    bundles, catalogues = {}, {}
    for name, domain in dataset.domains.items():
        first = stages[name].first
        catalogues[name] = {column: own[: len(first.items)] for column, own in domain.for_serving()[1].items()}
        bundles[name] = Bundle(
            _indexed(stages[name]),
            _known(domain),
            domain.unsold().ids[: len(first.newness)],
            domain.kinds,
            UsualEvent.of(stages[name].histories),
            _default_exclude(config, domain),
        )
    if config["is_of_format_2"]:
        bundles = {name: migration.as_released(bundle) for name, bundle in bundles.items()}
    write_json(folder.catalogue, catalogues)
    store.write_bundles(folder, bundles)
