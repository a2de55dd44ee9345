"""Ranked lists for queries, and RecBole's own metrics of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from recbole.evaluator import Collector, Evaluator
from recbole.evaluator.collector import DataStruct

from recbole_mm.bundle.stages import Stages
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.domain_loaders import Predictor
from recbole_mm.errors import UserError
from recbole_mm.evaluation.list_metrics import INTERACTIONS
from recbole_mm.evaluation.model_lists import ModelLists, entries
from recbole_mm.evaluation.queries import Queries
from recbole_mm.evaluation.screening import contenders
from recbole_mm.evaluation.served_lists import served_lists
from recbole_mm.events.top_k import largest, top_k

Metrics = dict[str, float]

_QUERIES_AT_ONCE = 512


@dataclass(frozen=True)
class Ranking:
    queries: Queries
    items: np.ndarray  # [queries, k], best first
    hits: np.ndarray  # [queries, k]
    metrics: Metrics  # not rounded
    first_stage: "Ranking | None" = None  # the same without the second stage, if there is one


def list_length(config: RunConfig, n_items: int) -> int:
    """The largest of `topk`, which is refused if there are fewer items."""
    if max(config["topk"]) > n_items:
        raise UserError(f"Setting topk={config['topk']}: there are only {n_items} items.")
    return max(config["topk"])


class Ranker:
    """Gives the numbers of RecBole's `Trainer.evaluate` for every ranking metric."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.evaluator = Evaluator(changed(config, {"metric_decimal_place": 15}))
        self.needs = Collector(config).register.need

    def _length(self, queries: Queries) -> int:
        return list_length(self.config, queries.train.item_num - 1)

    def by_model(self, model: Predictor, queries: Queries) -> Ranking:
        collector = Collector(self.config) if self.needs("rec.meanrank") else None
        items = ModelLists(self.config, model, queries).top(self._length(queries), collector)
        return self._judged(queries, items, collector)

    def metrics_by_model(self, model: Predictor, queries: Queries) -> Metrics:
        """The metrics of `by_model`. If they read the hits alone, only the queries that can have one are ranked."""
        if self.needs("rec.items") or self.needs("rec.meanrank"):
            return self.by_model(model, queries).metrics
        k = self._length(queries)
        items, rows = np.zeros((len(queries), k), np.int64), contenders(model, queries, k)
        if len(rows):
            items[rows] = ModelLists(self.config, model, queries.take(rows)).top(k)
        return self._judged(queries, items).metrics

    def as_served(self, folds: Sequence[Stages], queries: Queries) -> Ranking:
        lists = served_lists(folds, queries, self._length(queries))
        collectors = self._in_full_order(folds, queries) if self.needs("rec.meanrank") else [None] * len(lists)
        first, *second = (self._judged(queries, *own) for own in zip(lists, collectors, strict=True))
        return replace(second[0], first_stage=first) if second else first

    def by_popularity(self, queries: Queries) -> Metrics:
        """The metrics of a log's queries for lists of what is popular of late."""
        assert queries.popular is not None
        k = self._length(queries)
        n_hidden = 0 if queries.hidden is None else np.diff(queries.hidden.indptr).max()
        best = largest(queries.popular, k + n_hidden)
        items = np.empty((len(queries), k), np.int64)
        for rows in np.array_split(np.arange(len(queries)), 1 + len(queries) // _QUERIES_AT_ONCE):
            scores = np.tile(queries.popular[best], (len(rows), 1))
            if queries.hidden is not None:
                scores[queries.hidden[rows][:, best].nonzero()] = -np.inf
            places = top_k(scores, k)[0]
            items[rows] = np.where(places >= 0, best[places], 0)
        return self._judged(queries, items).metrics

    def _in_full_order(self, folds: Sequence[Stages], queries: Queries) -> Sequence[Collector | None]:
        """For each stage, a collector that has seen the order of all items."""
        n_items, collectors = queries.train.item_num, [Collector(self.config), Collector(self.config)]
        for rows in np.array_split(np.arange(len(queries)), 1 + len(queries) // _QUERIES_AT_ONCE):
            some = queries.take(rows)
            lists = torch.from_numpy(served_lists(folds, some, n_items - 1))
            for own, collector in zip(lists, collectors, strict=False):
                scores = torch.full((len(rows), n_items), -torch.inf)
                scores.scatter_(1, own, -torch.arange(n_items - 1.0).expand_as(own))[:, 0] = -torch.inf
                scores = scores.to(self.config["device"])
                positives = entries(some.positives, slice(0, len(rows)), n_items, scores.device)
                collector.eval_batch_collect(scores, None, *positives)
        return collectors[: len(lists)]

    def _judged(self, queries: Queries, items: np.ndarray, collector: Collector | None = None) -> Ranking:
        hits = queries.positives[np.arange(len(items)).repeat(items.shape[1]), items.flatten()].reshape(items.shape)
        ranking = Ranking(queries, items, hits, {})
        return replace(ranking, metrics=self.metrics(ranking, collected=collector and collector.data_struct))

    def metrics(
        self, ranking: Ranking, rows: np.ndarray | slice = slice(None), collected: DataStruct | None = None
    ) -> Metrics:
        """Of some `rows` of a ranking."""
        queries, data = ranking.queries, collected or DataStruct()
        lists_unsold_items = ranking.items.max() >= queries.train.item_num
        n_items = queries.positives.shape[1] if lists_unsold_items else queries.train.item_num
        data.set("data.num_items", n_items)
        if self.needs("data.count_items"):
            data.set("data.count_items", queries.train.item_counter)
        if self.needs(INTERACTIONS):
            taken = queries.train.inter_matrix()
            taken.resize(taken.shape[0], n_items)
            data.set(INTERACTIONS, taken)
        data.set("rec.items", torch.from_numpy(ranking.items[rows]))
        data.set("rec.topk", torch.from_numpy(np.column_stack([ranking.hits, queries.n_positives])[rows]))
        return {name: float(value) for name, value in self.evaluator.evaluate(data).items()}
