"""Making lists: the first stage scores all items, and the second stage, if there is one, ranks the best again."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from recbole_mm.bundle import index
from recbole_mm.bundle.first_stage import FirstStage
from recbole_mm.bundle.people import People
from recbole_mm.events.compiled import in_blocks
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.top_k import Found, forbid, rows_per_block, stacked, top_k
from recbole_mm.reranking.reranker import NEXT_EVENT, NEXT_PERIOD, Batch, Reranker
from recbole_mm.reranking.signals import ItemFacts

_NO_QUESTION = ""  # of a list that the first stage makes alone
_LEAST_ALLOWED = 0.9  # of the items; under a narrower filter, an index would miss too much


class Limits(NamedTuple):
    """What people's lists may hold."""

    hidden: Ragged  # for each person, the items to leave out
    allowed: np.ndarray | None = None  # [I] or [people, I]: marks the only items that may occur
    reranks_all: bool = False  # whether the second stage ranks all `allowed` items, in place of its own candidates

    def take(self, rows: np.ndarray) -> "Limits":
        is_shared = self.allowed is None or self.allowed.ndim == 1
        return Limits(self.hidden.take(rows), self.allowed if is_shared else self.allowed[rows], self.reranks_all)  # type: ignore[index]

    def forbid(self, scores: np.ndarray) -> None:
        forbid(scores, self.hidden, self.allowed)


@dataclass(frozen=True, eq=False)
class Stages:
    first: FirstStage
    histories: Histories  # each user's training events
    other_items: Ragged | None = None  # each user's and then each visitor's training items in the other domain
    second: Reranker | None = None

    def with_items(self, vectors: np.ndarray, newness: np.ndarray) -> Self:
        """With further unsold items."""
        first = self.first.with_items(vectors, newness)
        if self.second is None:
            return replace(self, first=first)
        facts = ItemFacts(self.second.facts.signals, first.items, first.newness)
        return replace(self, first=first, second=replace(self.second, facts=facts))

    def people(self, numbers: np.ndarray) -> People:
        """The run's users and then its visitors, by number. -1 is a stranger."""
        users = np.where(numbers < self.histories.n_lists, numbers, -1)
        other_items = self.other_items.take(numbers) if self.other_items else Ragged.empty(len(numbers))
        return People.stored(numbers, self.histories.take(users), other_items)

    def questions(self, people: People, asked: str = NEXT_PERIOD) -> np.ndarray:
        """For each person, the question that the second stage answers: the next event if they bring any events.

        Else it is the one that is `asked`. Where the run has no scorer for a question, that for the other stands in.
        """
        if self.second is None:
            return np.full(len(people), _NO_QUESTION)
        fitted = self.second.scorers
        for_stored = asked if asked in fitted else next(iter(fitted))
        for_fresh = NEXT_EVENT if NEXT_EVENT in fitted else NEXT_PERIOD
        knows_newcomers = NEXT_PERIOD in fitted and self.second.facts.signals.clock.has_times
        for_anonymous = NEXT_PERIOD if knows_newcomers else _NO_QUESTION
        return np.select([people.are_anonymous, people.brings_events], [for_anonymous, for_fresh], for_stored)

    def rank(self, people: People, k: int, limits: Limits, questions: np.ndarray | None = None) -> Found:
        """Each person's k best items."""
        exact_for = self._exact_for(people, k, limits)

        def of_block(rows: slice) -> Found:
            chosen = np.arange(rows.start, rows.stop)
            some = people.take(chosen)
            asked = self.questions(some) if questions is None else questions[rows]
            return self.rank_scores(some, self.first.scores(some, exact_for), k, limits.take(chosen), asked)

        return stacked(in_blocks(of_block, len(people), self.block_size(k)), k)

    def block_size(self, k: int) -> int:
        return rows_per_block(len(self.first.items) + k)

    def rank_scores(self, people: People, scores: np.ndarray, k: int, limits: Limits, questions: np.ndarray) -> Found:
        """`rank`, for one block of people whose first-stage `scores` are given. These are used up."""
        rank = partial(self._rank_for, k=k)
        if (questions == questions[0]).all():
            return rank(questions[0], people, scores, limits)
        items, values = np.empty((len(people), k), np.int64), np.empty((len(people), k), np.float32)
        for question in np.unique(questions):
            rows = np.flatnonzero(questions == question)
            items[rows], values[rows] = rank(question, people.take(rows), scores[rows], limits.take(rows))
        return items, values

    def rank_first_stage(self, people: People, scores: np.ndarray, k: int, limits: Limits) -> Found:
        self.first.give_popular(people, scores)
        self.first.put_stale_last(scores)
        limits.forbid(scores)
        return top_k(scores, k)

    def _rank_for(self, question: str, people: People, scores: np.ndarray, limits: Limits, k: int) -> Found:
        if self.second is None or question == _NO_QUESTION:
            return self.rank_first_stage(people, scores, k, limits)
        given = np.flatnonzero(limits.allowed) if limits.reranks_all and limits.allowed is not None else None
        batch = Batch(str(question), people.histories, people.other_items)
        return self.second.rerank(batch, scores, limits.forbid, k, given)

    def _exact_for(self, people: People, k: int, limits: Limits) -> np.ndarray | None:
        """The items whose scores matter whatever the index finds, or None if all items are to be scored."""
        if self.first.index is None or len(people) != 1 or k > index.DEPTH:
            return None
        if limits.allowed is not None and limits.allowed.mean() < _LEAST_ALLOWED:
            return None
        if self.second is None:
            return people.histories.items
        linked = self.second.linked_items(people.histories)
        return np.concatenate([people.histories.items, linked, self.second.facts.always_scored])
