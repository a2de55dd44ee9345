"""The second stage: it ranks again what a model's scores put first. Evaluation and serving both go through it.

Items are numbered without padding. Users are numbered from 1, and 0 or less stands for someone without a history.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from recbole_mm.serving.abroad import Abroad
from recbole_mm.serving.events import Events
from recbole_mm.serving.features import CANDIDATES, POPULAR, Batch, Stock
from recbole_mm.serving.scorer import Examples, Scorer
from recbole_mm.serving.search import Ragged, in_blocks, in_order
from recbole_mm.serving.signals import Signals

FirstStage = Callable[[np.ndarray], np.ndarray]  # users -> their scores [users, I]
Ranked = Callable[[np.ndarray], np.ndarray | None]

_CANDIDATES_PER_BLOCK = 128 * CANDIDATES
_SCORES_PER_BLOCK = 1 << 23
_USERS = 10_000, 40_000  # of the examples, the more the fewer items there are
_USERS_PER_ROUND = 1024
_MOST_SCORES = 2 * 10**9
_MOST_CANDIDATES = 1_500_000


def _among(items: np.ndarray, events: Events) -> np.ndarray:
    keys = np.arange(len(items))[:, None] << 32 | items
    return np.isin(keys, events.users << 32 | events.items) & (items >= 0)


@dataclass(frozen=True, eq=False)
class SecondStage:
    stock: Stock
    histories: Events
    scorers: Sequence[Scorer] = ()  # user u is scored by the one at u modulo their number
    foreign: Ragged | None = None  # user u's items in the other domain are list u - 1

    @property
    def signals(self) -> Signals:
        return self.stock.signals

    def _batch(self, users: np.ndarray, scores: np.ndarray) -> Batch:
        users = users.clip(min=0)
        return Batch(self.stock, self.histories.take(users), scores, self.foreign and self.foreign.take(users - 1))

    def rescore(
        self,
        users: np.ndarray,
        scores: np.ndarray,
        k: int,
        hidden: tuple[np.ndarray, np.ndarray] | None = None,
        allowed: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The candidates [users, C] for lists of k, and their scores. An unfilled place has -1 and -inf.

        `allowed` marks items, for all users or for each.
        """
        batch = self._batch(users, scores)
        items = batch.candidates(max(k, CANDIDATES), hidden, allowed)
        features = batch.stacked(items)
        values = np.choose(users[:, None] % len(self.scorers), [scorer(features) for scorer in self.scorers])
        return items, np.where(items >= 0, values, -np.inf)

    def search(
        self, first: FirstStage, users: np.ndarray, k: int, hidden: Ragged, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and scores [users, k] of the best items, best first. User u leaves out list u - 1 of `hidden`."""
        k = min(k, len(self.stock.vectors))
        found, values = np.empty((len(users), k), np.int64), np.empty((len(users), k), np.float32)

        def fill(block: slice) -> None:
            some = users[block]
            items, scores = self.rescore(some, first(some), k, hidden.entries(some - 1), allowed)
            found[block], values[block] = in_order(items.clip(min=0), scores, k)

        in_blocks(fill, len(users), self._step(k))
        return found, values

    def _step(self, k: int) -> int:
        return max(1, min(_CANDIDATES_PER_BLOCK // max(k, CANDIDATES), _SCORES_PER_BLOCK // len(self.stock.vectors)))

    def examples(self, first: FirstStage, users: np.ndarray, labels: Events, ranked: Ranked) -> Examples:
        """From a fixed sample of the `users` whose candidates hold one of their `labels`, which must be held out.

        `ranked` marks, for some positions in `users`, the only items that validation ranks.
        """
        timed = self.signals.timed
        rows = np.random.default_rng(0).permutation(len(users))[
            : np.clip(_MOST_SCORES // len(self.stock.vectors), *_USERS)
        ]
        width = 3 * CANDIDATES if timed else CANDIDATES + POPULAR

        def gather(some: np.ndarray, span: slice) -> tuple[np.ndarray, ...] | None:
            block = some[span]
            scores, own = first(users[block]), self.histories.take(users[block].clip(min=0))
            hidden = None if timed else (own.users, own.items)
            items = self._batch(users[block], scores).candidates(CANDIDATES, hidden, ranked(block))
            items = np.pad(items, ((0, 0), (0, width - items.shape[1])), constant_values=-1)
            hits = _among(items, labels.take(block))
            kept = np.flatnonzero(hits.any(axis=1) | (block == rows[0]))  # never none at all
            if not len(kept):
                return None
            lists = np.stack([(items >= 0) & ~_among(items, own), items >= 0][: 1 + timed], axis=1)
            features = self._batch(users[block][kept], scores[kept]).stacked(items[kept])
            return users[block][kept], features, lists[kept], hits[kept]

        parts: list[tuple[np.ndarray, ...]] = []
        for some in np.split(rows, range(_USERS_PER_ROUND, len(rows), _USERS_PER_ROUND)):
            parts += filter(None, in_blocks(partial(gather, some), len(some), self._step(0)))
            if sum(len(part[0]) for part in parts) * width >= _MOST_CANDIDATES:
                break
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def with_vectors(self, items: np.ndarray) -> Self:
        return replace(self, stock=Stock(self.signals, items))

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {"signals": self.signals.to_arrays(), "histories": self.histories.to_arrays()}
        parts["scorer"] = self.scorers[0].to_arrays()
        return {f"{part}_{name}": array for part, arrays in parts.items() for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], items: np.ndarray, abroad: Abroad | None) -> Self:
        def part(name: str) -> dict[str, np.ndarray]:
            return {key.removeprefix(f"{name}_"): arrays[key] for key in arrays if key.startswith(f"{name}_")}

        stock = Stock(Signals.from_arrays(part("signals")), items)
        scorers = [Scorer.from_arrays(part("scorer"))]
        return cls(stock, Events.from_arrays(part("histories")), scorers, abroad.histories if abroad else None)
