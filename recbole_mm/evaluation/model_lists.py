"""The lists of any of RecBole's models for some queries, through its own `full_sort_predict`, in large batches."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.evaluator import Collector
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits
from torch import Tensor

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.domain_loaders import Predictor
from recbole_mm.datasets.loaders import AUTOMATIC_BATCH
from recbole_mm.errors import UserError
from recbole_mm.evaluation.queries import Queries
from recbole_mm.models.base import EmbeddingModel

_SCORES_PER_BATCH = {"cpu": 1 << 22, "cuda": 1 << 27}
_QUERIES_PER_BATCH = 192  # with fewer, a matrix product is bound by reading the items
_MOST_SCORES = 1 << 24  # up to which a batch grows to have so many queries


def entries(matrix: csr_array, rows: slice, n_items: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows, counted from the first of them, and the columns below `n_items` of the entries of some `rows`."""
    offsets = matrix.indptr[rows.start : rows.stop + 1]
    owners, columns = np.arange(len(offsets) - 1).repeat(np.diff(offsets)), matrix.indices[offsets[0] : offsets[-1]]
    kept = columns < n_items
    return torch.from_numpy(owners[kept]).to(device), torch.from_numpy(columns[kept]).to(device, torch.long)


def _on_threads(work: Callable[[int], None], starts: range) -> None:
    """Threads that each take whole batches also share the work that is no tensor operation."""
    n_threads = torch.get_num_threads()
    work(starts[0])  # it fills the model's caches
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(n_threads) as pool:
            list(pool.map(work, starts[1:]))
    finally:
        torch.set_num_threads(n_threads)


class ModelLists:
    """Ranks with a model that is in evaluation mode."""

    def __init__(self, config: RunConfig, model: Predictor, queries: Queries) -> None:
        self.config, self.model, self.queries = config, model, queries
        self.device, self.n_items = config["device"], queries.train.item_num
        self.is_ours = issubclass(config.model_class, EmbeddingModel)

    def _entries(self, matrix: csr_array, rows: slice) -> tuple[Tensor, Tensor]:
        return entries(matrix, rows, self.n_items, self.device)

    def _scores(self, rows: slice) -> Tensor:
        """[batch, I]"""
        train = self.queries.train
        users = torch.from_numpy(self.queries.users[rows].clip(min=0)).to(self.device)
        try:
            scores = self.model.full_sort_predict(Interaction({train.uid_field: users}))
            return scores.to(self.device).reshape(len(users), self.n_items)
        except NotImplementedError:
            return self._scores_by_pairs(users, rows)

    def _scores_by_pairs(self, users: Tensor, rows: slice) -> Tensor:
        train, scores = self.queries.train, torch.full((len(users), self.n_items), -math.inf, device=self.device)
        if self.queries.candidates is None:
            owners, items = torch.ones_like(scores).nonzero(as_tuple=True)
        else:
            owners, items = self._entries(self.queries.candidates, rows)
        size = self.config["eval_batch_size"]
        for owner, item in zip(owners.split(size), items.split(size), strict=True):
            pairs = Interaction({train.uid_field: users[owner], train.iid_field: item})
            scores[owner, item] = self.model.predict(pairs).flatten()
        return scores

    def _masked(self, scores: Tensor, rows: slice) -> Tensor:
        """With -inf for all that may not be ranked."""
        queries = self.queries
        if queries.candidates is not None:
            candidates = self._entries(queries.candidates, rows)
            scores = torch.full_like(scores, -math.inf).index_put_(candidates, scores[candidates])
        if queries.popular is not None:
            scores[torch.from_numpy(queries.users[rows] <= 0)] = torch.from_numpy(queries.popular).to(scores)
        scores[:, 0] = -math.inf
        if queries.allowed is not None:
            scores.masked_fill_(torch.from_numpy(~queries.allowed).to(self.device), -math.inf)
        if queries.hidden is not None:
            scores[self._entries(queries.hidden, rows)] = -math.inf
        if queries.ties_lose:
            positives = self._entries(queries.positives, rows)
            scores[positives] = scores[positives].nextafter(scores.new_tensor(-math.inf))
        return scores

    def _batch_size(self) -> int:
        n_scores = self.config["eval_batch_size"]
        if n_scores == AUTOMATIC_BATCH and self.is_ours:
            n_scores = max(_SCORES_PER_BATCH[self.device.type], min(_QUERIES_PER_BATCH * self.n_items, _MOST_SCORES))
        elif n_scores == AUTOMATIC_BATCH:  # some of RecBole's models hold a vector for each score
            n_scores = _SCORES_PER_BATCH["cpu"]
        return max(1, n_scores // self.n_items)

    def top(self, k: int, collector: Collector | None = None) -> np.ndarray:
        """The lists [queries, k]. A `collector` is shown all scores, for a metric that reads more than the top."""
        n_queries, step = len(self.queries), self._batch_size()
        best_scores = torch.zeros(n_queries, device=self.device)
        items = torch.zeros((n_queries, k), dtype=torch.long, device=self.device)

        @torch.no_grad()
        def rank_batch(start: int) -> None:
            rows = slice(start, start + step)
            with ops.dividing(False):
                scores = self._masked(self._scores(rows), rows)
            values, items[rows] = ops.top_k(scores, k)
            best_scores[rows] = values[:, 0]
            if collector:
                collector.eval_batch_collect(scores, None, *self._entries(self.queries.positives, rows))

        starts = range(0, n_queries, step)
        starts = starts[ops.own_part(len(starts))]
        has_work_for_all = 1 < torch.get_num_threads() < len(starts) / 2
        if self.is_ours and items.is_cpu and has_work_for_all and not collector:
            _on_threads(rank_batch, starts)
        else:
            for start in starts:
                rank_batch(start)
        if not ops.summed(best_scores).isfinite().all():
            raise UserError(f"{self.config['model']} gave scores that are not finite. Lower learning_rate.")
        return ops.summed(items).cpu().numpy()
