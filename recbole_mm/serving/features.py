"""The candidates of a batch of users, and their features.

A feature depends on its user and item alone, so neither a filter nor the rest of the batch changes an item's score.
A stored scorer depends on the order of the features, so a change to them needs a new format of run folders.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import block_diag, csr_array

from recbole_mm.serving.clock import ages_on
from recbole_mm.serving.events import Events, Pairs
from recbole_mm.serving.new_items import unit
from recbole_mm.serving.search import Ragged, largest
from recbole_mm.serving.signals import CROSSING, MOMENT, TABLES, Signals, log_age

CANDIDATES = 100  # from each source
POPULAR = 28  # on sparse data, a first stage can miss them all

_COMPARED = 20  # the latest items of a history, with which each candidate is compared one by one
_SAMPLED = 512  # the items over which a user's scores are standardised
_TRENDING = 2000
_WHOLE = ("ease", "together", "alike", "two_hops")  # the tables that are summed over the whole history
_LATELY = ("alike", "following")  # and those in which its latest items count most


@dataclass(frozen=True, eq=False)
class Stock:
    """The signals with the first stage's item vectors, whose rows past `signals.n_items` are items added later."""

    signals: Signals
    vectors: np.ndarray  # [I, d]

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors, whitened so that the few axes which all items share do not decide their cosines."""

        centred = unit(self.vectors)
        trained = centred[: self.signals.n_items]
        centred -= trained.mean(axis=0)
        variances, axes = np.linalg.eigh((trained.T @ trained).astype(np.float64))
        return unit(centred @ (axes / np.sqrt(variances + 0.01 * variances.mean() + 1e-12)).astype(np.float32))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        items = self.signals.items.take(np.arange(len(self.vectors)), axis=1, mode="clip")
        norms = np.linalg.norm(self.vectors, axis=1)
        norms /= norms[: self.signals.n_items].mean() or 1
        return dict(zip(self.signals.names, items, strict=True)) | {"norm": norms}

    @property
    def sample(self) -> slice:
        return slice(0, self.signals.n_items, max(1, self.signals.n_items // _SAMPLED))

    @cached_property
    def always_scored(self) -> np.ndarray:
        """The items whose first-stage scores matter whatever an index finds: the sample, and those that trend."""
        return np.concatenate([np.arange(len(self.vectors))[self.sample], largest(self.trend[None], _TRENDING)[0]])

    @cached_property
    def popular(self) -> np.ndarray:
        return np.argsort(-self.trend[: self.signals.n_items], stable=True)[:POPULAR]

    @cached_property
    def trend(self) -> np.ndarray:
        return (
            self.columns["recent_0.062"] + self.columns["recent_0.25"]
            if self.signals.timed
            else self.columns["popularity"]
        )


def _at_candidates(reached: csr_array, slots: np.ndarray, width: int) -> np.ndarray:
    """asinh of `reached` [sums x users, I] at each user's candidates, as [sums, users, C]."""
    numbers, lengths, size = np.arange(reached.shape[0]), np.diff(reached.indptr), len(slots)
    places = slots.take((numbers % size * slots.shape[1]).repeat(lengths) + reached.indices)
    values = np.zeros(
        (len(numbers) // size, size, width + 1), np.float32
    )  # what is no candidate lands in a last column
    values.ravel()[(numbers * (width + 1)).repeat(lengths) + places] = reached.data
    return np.arcsinh(values[..., :-1])


class Batch:
    """Some users' histories, and the first stage's `scores` [users, I] for them.

    Where a user's scores are all equal, as a query of zeros makes them, the items' trend takes their place.
    """

    def __init__(self, stock: Stock, histories: Events, scores: np.ndarray, foreign: Ragged | None = None) -> None:
        self.stock, self.foreign, self.rows = stock, foreign, np.arange(len(histories))[:, None]
        signals, ages = stock.signals, ages_on(stock.signals.clock, histories)
        self.pairs = pairs = Pairs.of(histories, ages)
        weights = histories.weights / signals.mean_weight
        self.amounts = np.bincount(pairs.of_event, weights)
        self.lately = np.bincount(pairs.of_event, weights * np.exp2(-ages / 4))

        sample = stock.sample
        if (flat := np.ptp(scores[:, sample], axis=1) == 0).any():
            scores = np.where(flat[:, None], stock.trend, scores)
        self.scores, sampled = scores, scores[:, sample].copy()
        self.mean, self.spread = sampled.mean(axis=1, keepdims=True), sampled.std(axis=1, keepdims=True) + 1e-12

    def candidates(
        self, count: int, hidden: tuple[np.ndarray, np.ndarray] | None = None, allowed: np.ndarray | None = None
    ) -> np.ndarray:
        """[users, C], padded with -1: `count` items from each of three sources.

        They are the first stage's best new items, for a log the best others once their trend is added, and the own
        items that the user took most of late. Without times, the second source is the few most popular items.
        """
        pairs, rows = self.pairs, self.rows
        scores = self.scores / self.spread
        if allowed is not None:
            scores += np.array([-np.inf, 0], np.float32).take(allowed.view(np.uint8))
        if hidden is not None:
            scores[hidden] = -np.inf
        own_scores = scores[pairs.users, pairs.items]
        scores[pairs.users, pairs.items] = -np.inf

        def draw() -> np.ndarray:
            best = largest(scores, count)
            found = np.where(scores[rows, best] > -np.inf, best, -1)
            scores[rows, best] = -np.inf
            return found

        parts = [draw()]
        if self.stock.signals.timed:
            scores += self.stock.trend
            parts.append(draw())
        else:
            parts.append(np.where(scores[:, self.stock.popular] > -np.inf, self.stock.popular, -1))
        own = np.lexsort((-own_scores, -self.lately, pairs.users))
        if len(own := own[own_scores[own] > -np.inf]):
            users = pairs.users[own]
            places = np.arange(len(own)) - np.searchsorted(users, users)
            parts.append(np.full((len(rows), min(count, places.max() + 1)), -1))
            kept = places < count
            parts[-1][users[kept], places[kept]] = pairs.items[own[kept]]
        return np.hstack(parts)

    def features(self, items: np.ndarray) -> dict[str, np.ndarray]:
        """Arrays [users, C] or [users, 1], for `items` [users, C] that are distinct in each row, or else -1."""
        pairs, scores = self.pairs, self.scores[self.rows, items]
        slots = np.full((len(items), self.scores.shape[1] + 1), -1, np.int16 if items.shape[1] < 1 << 15 else np.int32)
        slots[self.rows, items] = np.arange(items.shape[1])
        lengths = self._per_user(None)
        whole = self._unit_length(np.log1p(self.amounts))
        found = {"first": (scores - self.mean) / self.spread, "length": np.log1p(lengths)}
        found |= {name: column[items] for name, column in self.stock.columns.items()}
        sums = {name: (name, whole) for name in _WHOLE}
        means = {"cosine": whole, "cosine_rare": np.exp(-self.stock.columns["popularity"][pairs.items] / 2)}
        if self.stock.signals.timed:
            # Items of one basket share the mean of their places.
            baskets = np.cumsum((pairs.places == 0) | (np.diff(pairs.last, prepend=0) > 0)) - 1
            places = np.bincount(baskets, pairs.places)[baskets] / np.bincount(baskets)[baskets]
            means["cosine_lately"] = lately = self._unit_length(whole / (1 + places))
            sums |= {f"{name}_lately": (name, lately) for name in _LATELY}
            found |= self._habits(slots, items.shape[1], lengths)
        found |= self._sums(sums, slots, items.shape[1]) | self._cosines(means, items, lengths)
        return found | self._from_abroad(slots, items.shape[1])

    def stacked(self, items: np.ndarray) -> np.ndarray:
        """The features [users, F, C], as a `Scorer` takes them."""
        features = self.features(items)
        result = np.empty((len(items), len(features), items.shape[1]), np.float32)
        for row, values in enumerate(features.values()):
            result[:, row] = values
        return result

    def _per_user(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.pairs.users, values, len(self.rows))[:, None]

    def _unit_length(self, weights: np.ndarray) -> np.ndarray:
        return weights / np.sqrt(self._per_user(weights**2))[self.pairs.users, 0]

    def _habits(self, slots: np.ndarray, width: int, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """How the user behaves, and how they took each candidate that is their own."""
        pairs, tenure = self.pairs, np.zeros(len(slots))
        np.maximum.at(tenure, pairs.users, pairs.first)
        idle = self._per_user(pairs.last * (pairs.places == 0))
        own = {
            "own": np.ones(len(pairs.users)),
            "own_amount": np.log1p(self.amounts),
            "own_lately": np.log1p(self.lately),
            "own_age": log_age(pairs.last),
        }
        values = np.zeros((len(own), len(slots), width + 1), np.float32)
        values[:, pairs.users, slots[pairs.users, pairs.items]] = list(own.values())
        return dict(zip(own, values[..., :-1], strict=True)) | {
            "user_empty": lengths == 0,
            "user_idle": log_age(idle + 10 * (lengths == 0)),
            "user_tenure": log_age(tenure[:, None]),
            "user_lately": np.log1p(self._per_user(self.lately)),
            "user_repeats": self._per_user(pairs.first - pairs.last > MOMENT) / (lengths + 1),
        }

    def _sums(self, sums: dict[str, tuple[str, np.ndarray]], slots: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """asinh(2 sum_j w_j T_ji) over the history's items j, for each table T and weights w, in one product."""
        signals, size = self.stock.signals, len(slots)
        old = self.pairs.items < signals.n_items
        counts = np.tile(np.bincount(self.pairs.users[old], minlength=size), len(sums))
        weights = np.concatenate([2 * weights[old] for _, weights in sums.values()], dtype=np.float32)
        rows = [self.pairs.items[old] + TABLES.index(table) * signals.n_items for table, _ in sums.values()]
        pattern = np.concatenate(rows, dtype=np.int32), np.concatenate([[0], counts.cumsum()], dtype=np.int32)
        reached = csr_array((weights, *pattern), (len(counts), signals.tables.shape[0])) @ signals.tables
        return dict(zip(sums, _at_candidates(reached, slots, width), strict=True))

    def _from_abroad(self, slots: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """The length of the history in the other domain, and such sums over it."""
        tables, foreign = self.stock.signals.crossing, self.foreign
        if tables is None or foreign is None:
            return {}
        weights = 2 / np.sqrt(foreign.lengths[foreign.owners], dtype=np.float32)
        taken = csr_array((weights, foreign.items, foreign.offsets), (len(slots), tables.shape[0] // len(CROSSING)))
        sums = _at_candidates(block_diag([taken] * len(CROSSING), "csr") @ tables, slots, width)
        found = {f"{name}_abroad": values for name, values in zip(CROSSING, sums, strict=True)}
        return found | {"length_abroad": np.log1p(foreign.lengths)[:, None]}

    def _cosines(self, means: dict[str, np.ndarray], items: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """Each candidate's weighted mean cosines with the history, and the largest ones with its latest items."""
        pairs, directions = self.pairs, self.stock.directions
        latest, own = pairs.places < _COMPARED, directions[pairs.items]
        probes = np.zeros((len(items), len(means) + np.clip(lengths.max(), 1, _COMPARED), own.shape[1]), np.float32)
        probes[pairs.users[latest], len(means) + pairs.places[latest]] = own[latest]
        starts = np.flatnonzero(pairs.places == 0)
        for row, weights in enumerate(means.values()):
            shares = (weights / self._per_user(weights)[pairs.users, 0]).astype(np.float32)
            probes[pairs.users[starts], row] = np.add.reduceat(shares[:, None] * own, starts)
        cosines = probes @ directions.take(items, axis=0).mT
        near = np.maximum(cosines[:, len(means) :], 0)
        return dict(zip(means, cosines.swapaxes(0, 1), strict=False)) | {
            "cosine_max": near.max(axis=1),
            "cosine_rms": np.sqrt(np.square(near).sum(axis=1) / np.clip(lengths, 1, _COMPARED)),
        }
