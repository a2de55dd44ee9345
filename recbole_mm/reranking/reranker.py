"""From the first stage's scores to the second stage's lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.top_k import Found, top_k
from recbole_mm.reranking import candidates as drawing
from recbole_mm.reranking.behaviour import Behaviour
from recbole_mm.reranking.candidates import Candidates
from recbole_mm.reranking.features import Features, features_of, stacked
from recbole_mm.reranking.scorer import Scorer
from recbole_mm.reranking.signals import ItemFacts

# The two questions that a list can answer: what its user takes in the weeks to come, or what they take next.
NEXT_PERIOD, NEXT_EVENT = "next_period", "next_event"

_LATEST_EVENTS = 500  # the next event is predicted from so many, which bounds the time of a request


class Batch(NamedTuple):
    """Some users who ask one question."""

    question: str
    histories: Histories
    other_items: Ragged  # their items in the other domain

    def take(self, users: np.ndarray) -> "Batch":
        return Batch(self.question, self.histories.take(users), self.other_items.take(users))


@dataclass(frozen=True, eq=False)
class Reranker:
    facts: ItemFacts
    scorers: Mapping[str, Scorer]  # by question

    def behaviour(self, batch: Batch) -> Behaviour:
        histories = batch.histories.latest(_LATEST_EVENTS) if batch.question == NEXT_EVENT else batch.histories
        return Behaviour(self.facts.signals, histories, batch.other_items)

    def features(self, question: str, behaviour: Behaviour, candidates: Candidates) -> Features:
        return features_of(self.facts, behaviour, candidates, for_next_event=question == NEXT_EVENT)

    def linked_items(self, histories: Histories) -> np.ndarray:
        """All items that a table can make candidates for these histories."""
        used = {source for scorer in self.scorers.values() for source in scorer.sources}
        sold = np.unique(histories.items[histories.items < self.facts.n_sold])
        tables = [table for name, table in self.facts.signals.tables.items() if name in used]
        return np.unique(np.concatenate([sold, *(table.take(sold).items for table in tables)]))

    def rerank(
        self,
        batch: Batch,
        scores: np.ndarray,
        forbid: Callable[[np.ndarray], None],
        k: int,
        given: np.ndarray | None = None,
    ) -> Found:
        """Each user's k best items. The first stage's `scores` [users, I] are used up.

        `forbid` writes -inf over the scores of the items that may not be listed. The candidates are the `given`
        items, or else drawn. A list that is longer than its candidates goes on in the first stage's order.
        """
        scorer, behaviour = self.scorers[batch.question], self.behaviour(batch)
        priors = scorer.unsold_priors(self.facts.newness)
        scale = drawing.standardise(self.facts, scores)
        forbid(scores)
        if given is None or not len(given):  # if it is empty, `forbid` has left nothing to draw
            candidates = drawing.draw(scorer.sources, self.facts, behaviour, scores, scale, priors)
        else:
            candidates = drawing.draw_all(scores, given, scale)
        values = scorer(stacked(self.features(batch.question, behaviour, candidates), scorer.features))
        if (is_unsold := candidates.items >= self.facts.n_sold).any():
            priors = np.maximum(priors, priors.min(initial=0, where=np.isfinite(priors)))  # a stale item may be given
            values[is_unsold] += priors[candidates.items[is_unsold] - self.facts.n_sold]
        values[candidates.items < 0] = -np.inf

        places, best = top_k(values, k)
        items = np.where(places >= 0, np.take_along_axis(candidates.items, places, 1), places)
        for user in np.flatnonzero(items[:, -1] < 0):
            _fill_up(items[user], best[user], scores[user], candidates.spread[user])
        return items, best


def _fill_up(items: np.ndarray, values: np.ndarray, first_scores: np.ndarray, spread: np.ndarray) -> None:
    """Put the first stage's best into the unfilled places of one list, with scores below all that it has."""
    n_filled = int((items >= 0).sum())
    [rest], [scores] = top_k(first_scores[None], len(items) - n_filled)
    if rest[0] >= 0:
        items[n_filled:] = rest
        values[n_filled:] = values[:n_filled].min(initial=0) - 1 + (scores - scores[0]) / spread
