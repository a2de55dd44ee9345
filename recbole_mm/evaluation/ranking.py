"""Ranking items for queries in large batches, and handing the hits to RecBole's own metrics."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.evaluator import Collector, Evaluator
from recbole.evaluator.collector import DataStruct
from scipy.sparse import csr_array
from torch import Tensor

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.domain_loaders import Scorer
from recbole_mm.datasets.loaders import AUTOMATIC_BATCH
from recbole_mm.errors import UserError
from recbole_mm.evaluation.list_metrics import INTERACTIONS
from recbole_mm.evaluation.queries import Queries
from recbole_mm.models.base import EmbeddingModel
from recbole_mm.serving.second_stage import SecondStage

_SCORES_PER_BATCH = {"cpu": 1 << 22, "cuda": 1 << 27}
_QUERIES_PER_BATCH = 192  # with fewer, a matrix product is bound by reading the items
_MOST_SCORES = 1 << 26


@dataclass(frozen=True)
class Ranking:
    queries: Queries
    items: np.ndarray  # [queries, k], best first
    hits: np.ndarray  # [queries, k]
    metrics: dict[str, float]  # not rounded


def _entries(matrix: csr_array, start: int, stop: int, device: torch.device) -> tuple[Tensor, Tensor]:
    offsets = matrix.indptr[start : stop + 1]
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return torch.from_numpy(rows).to(device), torch.from_numpy(matrix.indices[offsets[0] : offsets[-1]]).to(
        device, torch.long
    )


def _rescored(second: SecondStage, scores: Tensor, queries: Queries, rows: slice, k: int) -> Tensor:
    """The second stage's scores for its candidates. All other items follow them, in the model's order."""
    first, users = scores.float().numpy(force=True), queries.users[rows]
    first[users <= 0] = 0
    hidden = None if queries.hidden is None else queries.hidden[rows, 1:].nonzero()
    items, values = second.rescore(users, first[:, 1:], k, hidden, queries.ranked(rows))
    first += values.min(1, where=items >= 0, initial=0, keepdims=True) - first.max(1, keepdims=True) - 1
    np.put_along_axis(first, items + 1, values, axis=1)
    return torch.from_numpy(first).to(scores.device)


class Ranker:
    """Gives the numbers of RecBole's `Trainer.evaluate` for every ranking metric."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.device = config, config["device"]
        self.evaluator = Evaluator(changed(config, {"metric_decimal_place": 15}))

    def _scores(self, model: Scorer, queries: Queries, start: int, stop: int, second: SecondStage | None) -> Tensor:
        """Scores [batch, I], with -inf for all that may not be ranked."""
        users = torch.from_numpy(queries.users[start:stop].clip(min=0)).to(self.device)
        shape = (len(users), queries.positives.shape[1])
        allowed = None if queries.candidates is None else _entries(queries.candidates, start, stop, self.device)
        try:
            scores = (
                model.full_sort_predict(Interaction({queries.train.uid_field: users})).to(self.device).reshape(shape)
            )
            if second:
                scores = _rescored(second, scores, queries, slice(start, stop), max(self.config["topk"]))
            if allowed:
                scores = torch.full_like(scores, -math.inf).index_put_(allowed, scores[allowed])
        except NotImplementedError:
            rows, items = allowed or torch.ones(shape, device=self.device).nonzero(as_tuple=True)
            scores = torch.full(shape, -math.inf, device=self.device)
            for row, item in zip(
                *(index.split(self.config["eval_batch_size"]) for index in (rows, items)), strict=True
            ):
                scores[row, item] = model.predict(
                    Interaction({queries.train.uid_field: users[row], queries.train.iid_field: item})
                ).flatten()
        if queries.popular is not None and not second:
            scores[users == 0] = torch.from_numpy(queries.popular).to(scores)
        scores[:, 0] = -math.inf
        if queries.allowed is not None:
            scores.masked_fill_(torch.from_numpy(~queries.allowed).to(self.device), -math.inf)
        if queries.hidden is not None:
            scores[_entries(queries.hidden, start, stop, self.device)] = -math.inf
        if queries.ties_lose:
            positives = _entries(queries.positives, start, stop, self.device)
            scores[positives] = scores[positives].nextafter(scores.new_tensor(-math.inf))
        return scores

    def _queries_per_batch(self, n_items: int) -> int:
        scores = self.config["eval_batch_size"]
        if scores == AUTOMATIC_BATCH and issubclass(self.config.model_class, EmbeddingModel):
            scores = max(_SCORES_PER_BATCH[self.device.type], min(_QUERIES_PER_BATCH * n_items, _MOST_SCORES))
        elif scores == AUTOMATIC_BATCH:  # some of RecBole's models hold a vector for each score
            scores = _SCORES_PER_BATCH["cpu"]
        return max(1, scores // n_items)

    @torch.no_grad()
    def rank(self, model: Scorer, queries: Queries, second: SecondStage | None = None) -> Ranking:
        """Rank with a model that is in evaluation mode."""
        n_queries, n_items = queries.positives.shape
        k = max(self.config["topk"])
        if k >= n_items:
            raise UserError(f"Setting topk={self.config['topk']}: there are only {n_items - 1} items.")
        collector = Collector(self.config)
        step = min(self._queries_per_batch(n_items), _QUERIES_PER_BATCH if second else n_queries)
        values = torch.zeros((n_queries, k), device=self.device)
        items, starts = torch.zeros_like(values, dtype=torch.long), range(0, n_queries, step)
        for start in starts[ops.own_part(len(starts))]:
            with ops.dividing(False):
                scores = self._scores(model, queries, start, start + step, second)
            if collector.register.need("rec.meanrank"):  # needs the whole order, so RecBole collects it
                collector.eval_batch_collect(
                    scores, None, *_entries(queries.positives, start, start + step, self.device)
                )
            values[start : start + step], items[start : start + step] = ops.top_k(scores, k)
            del scores  # so that the next batch reuses its memory
        items = ops.summed(items).cpu()
        if not ops.summed(values[:, 0]).isfinite().all():
            raise UserError(f"{self.config['model']} gave scores that are not finite. Lower learning_rate.")
        return self.judged(queries, items.numpy(), collector.data_struct)

    def judged(self, queries: Queries, items: np.ndarray, struct: DataStruct | None = None) -> Ranking:
        """Measure ranked lists [queries, k]."""
        hits = queries.positives[np.arange(len(items)).repeat(items.shape[1]), items.flatten()].reshape(items.shape)
        return Ranking(queries, items, hits, self.metrics(queries, items, hits, struct=struct))

    def metrics(
        self,
        queries: Queries,
        items: np.ndarray,
        hits: np.ndarray,
        rows: np.ndarray | slice = slice(None),
        struct: DataStruct | None = None,
    ) -> dict[str, float]:
        struct = struct or DataStruct()
        struct.set("data.num_items", queries.positives.shape[1])
        register = Collector(self.config).register
        if register.need("data.count_items"):
            struct.set("data.count_items", queries.train.item_counter)
        if register.need(INTERACTIONS):
            struct.set(INTERACTIONS, queries.train.inter_matrix())
        struct.set("rec.items", torch.from_numpy(items[rows]))
        struct.set("rec.topk", torch.from_numpy(np.column_stack([hits, queries.n_positives])[rows]))
        return {name: float(value) for name, value in self.evaluator.evaluate(struct).items()}
