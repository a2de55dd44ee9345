"""Ranking items for queries in large batches, and handing the hits to RecBole's own metrics."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.evaluator import Collector, Evaluator
from recbole.evaluator.collector import DataStruct
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits
from torch import Tensor

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.domain_loaders import Scorer
from recbole_mm.datasets.loaders import AUTOMATIC_BATCH
from recbole_mm.errors import UserError
from recbole_mm.evaluation.list_metrics import INTERACTIONS
from recbole_mm.evaluation.queries import Queries
from recbole_mm.evaluation.screening import contenders
from recbole_mm.models.base import EmbeddingModel
from recbole_mm.serving.second_stage import SecondStage

_SCORES_PER_BATCH = {"cpu": 1 << 22, "cuda": 1 << 27}
_QUERIES_PER_BATCH = 192  # with fewer, a matrix product is bound by reading the items
_MOST_SCORES = 1 << 24


@dataclass(frozen=True)
class Ranking:
    queries: Queries
    items: np.ndarray  # [queries, k], best first
    hits: np.ndarray  # [queries, k]
    metrics: dict[str, float]  # not rounded
    first_stage: "Ranking | None" = None  # the same without the second stage, if there is one


def _entries(matrix: csr_array, start: int, stop: int, device: torch.device) -> tuple[Tensor, Tensor]:
    offsets = matrix.indptr[start : stop + 1]
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return torch.from_numpy(rows).to(device), torch.from_numpy(matrix.indices[offsets[0] : offsets[-1]]).to(
        device, torch.long
    )


def _rescored(second: SecondStage, scores: Tensor, queries: Queries, rows: slice, k: int) -> tuple[Tensor, Tensor]:
    """The second stage's scores [batch, C], and its candidates. An unfilled place has the padding."""
    first, users = scores.float().numpy(force=True), queries.users[rows]
    first[users <= 0] = 0
    hidden = None if queries.hidden is None else queries.hidden[rows, 1:].nonzero()
    items, values = second.rescore(users, first[:, 1:], k, hidden, queries.ranked(rows))
    if queries.ties_lose:
        values = np.where(items + 1 == queries.positives[rows].indices[:, None], np.nextafter(values, -np.inf), values)
    return torch.from_numpy(values).to(scores), torch.from_numpy(items + 1).to(scores.device)


def _in_front(scores: Tensor, values: Tensor, items: Tensor) -> Tensor:
    """`scores` with `values` for some `items`, which all others follow."""
    lowest = values.nan_to_num(neginf=math.inf).amin(1, keepdim=True).clamp_max(0)
    return (scores + (lowest - scores.amax(1, keepdim=True) - 1)).scatter_(1, items, values)


def _each(work: Callable[[int], None], starts: range, is_parallel: bool) -> None:
    """Threads that each take whole batches also share the work that is no tensor operation."""
    threads = torch.get_num_threads()
    if not (is_parallel and threads > 1 and len(starts) > 2 * threads):
        list(map(work, starts))
        return
    work(starts[0])  # it fills the model's caches
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, starts[1:]))
    finally:
        torch.set_num_threads(threads)


class Ranker:
    """Gives the numbers of RecBole's `Trainer.evaluate` for every ranking metric."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.device = config, config["device"]
        self.evaluator = Evaluator(changed(config, {"metric_decimal_place": 15}))

    def _scores(self, model: Scorer, queries: Queries, start: int, stop: int) -> Tensor:
        """The model's scores [batch, I]."""
        users = torch.from_numpy(queries.users[start:stop].clip(min=0)).to(self.device)
        shape = (len(users), queries.positives.shape[1])
        try:
            return model.full_sort_predict(Interaction({queries.train.uid_field: users})).to(self.device).reshape(shape)
        except NotImplementedError:
            allowed = None if queries.candidates is None else _entries(queries.candidates, start, stop, self.device)
            rows, items = allowed or torch.ones(shape, device=self.device).nonzero(as_tuple=True)
        scores = torch.full(shape, -math.inf, device=self.device)
        for row, item in zip(*(index.split(self.config["eval_batch_size"]) for index in (rows, items)), strict=True):
            pairs = Interaction({queries.train.uid_field: users[row], queries.train.iid_field: item})
            scores[row, item] = model.predict(pairs).flatten()
        return scores

    def _masked(self, scores: Tensor, queries: Queries, start: int, stop: int) -> Tensor:
        """With -inf for all that may not be ranked."""
        if queries.candidates is not None:
            allowed = _entries(queries.candidates, start, stop, self.device)
            scores = torch.full_like(scores, -math.inf).index_put_(allowed, scores[allowed])
        if queries.popular is not None:
            scores[torch.from_numpy(queries.users[start:stop] <= 0)] = torch.from_numpy(queries.popular).to(scores)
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

    def _lists(
        self, model: Scorer, queries: Queries, second: SecondStage | None = None
    ) -> tuple[np.ndarray, list[Collector]]:
        """For each stage, the lists [queries, k] and what RecBole has collected."""
        n_queries, n_items = queries.positives.shape
        k = max(self.config["topk"])
        if k >= n_items:
            raise UserError(f"Setting topk={self.config['topk']}: there are only {n_items - 1} items.")
        collectors = [Collector(self.config) for _ in range(2 if second else 1)]  # one a stage
        needs_order = collectors[0].register.need("rec.meanrank")  # of all items, so RecBole collects it
        step = min(self._queries_per_batch(n_items), _QUERIES_PER_BATCH if second else n_queries)
        best = torch.zeros(n_queries, device=self.device)
        items = torch.zeros((len(collectors), n_queries, k), dtype=torch.long, device=self.device)

        @torch.no_grad()
        def rank_batch(start: int) -> None:
            rows = slice(start, stop := start + step)
            with ops.dividing(False):
                scores = self._scores(model, queries, start, stop)
            rescored = second and _rescored(second, scores, queries, rows, k)
            scores = self._masked(scores, queries, start, stop)
            values, items[0, rows] = ops.top_k(scores, k)
            best[rows] = values[:, 0]
            if rescored:
                items[1, rows] = rescored[1].gather(1, rescored[0].topk(k).indices)
            for stage, collector in enumerate(collectors if needs_order else ()):
                whole = _in_front(scores, *rescored) if stage and rescored else scores
                collector.eval_batch_collect(whole, None, *_entries(queries.positives, start, stop, self.device))

        starts, is_ours = range(0, n_queries, step), issubclass(self.config.model_class, EmbeddingModel)
        _each(rank_batch, starts[ops.own_part(len(starts))], is_ours and best.is_cpu and not needs_order)
        if not ops.summed(best).isfinite().all():
            raise UserError(f"{self.config['model']} gave scores that are not finite. Lower learning_rate.")
        return ops.summed(items).cpu().numpy(), collectors

    def rank(self, model: Scorer, queries: Queries, second: SecondStage | None = None) -> Ranking:
        """Rank with a model that is in evaluation mode."""
        lists, collectors = self._lists(model, queries, second)
        first, *rest = (self.judged(queries, own, c.data_struct) for own, c in zip(lists, collectors, strict=True))
        return replace(rest[0], first_stage=first) if rest else first

    def measure(self, model: Scorer, queries: Queries) -> dict[str, float]:
        """The metrics of `rank`. If they read the hits alone, only the queries that can have one are ranked."""
        k, register = max(self.config["topk"]), Collector(self.config).register
        if register.need("rec.items") or register.need("rec.meanrank"):
            return self.rank(model, queries).metrics
        items, rows = np.zeros((len(queries.users), k), np.int64), contenders(model, queries, k)
        if len(rows):
            items[rows] = self._lists(model, queries.take(rows))[0][0]
        return self.judged(queries, items).metrics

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
