"""A model's scores: the dot products of people's and items' vectors, and any links."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mm.bundle.encoders import Encoder
from recbole_mm.bundle.index import Index
from recbole_mm.bundle.people import People
from recbole_mm.events.links import Links
from recbole_mm.events.ragged import Ragged
from recbole_mm.reranking.signals import STALE


@dataclass(frozen=True, eq=False)
class FirstStage:
    """One domain of a trained model. The items that it was trained on come first, and then the unsold ones."""

    users: np.ndarray  # [U, d]
    visitors: np.ndarray  # [V, d], of those whom only the other domain knows; they are numbered after the users
    encoder: Encoder  # it has the items' vectors
    popular: np.ndarray  # for each trained item, its score for someone of whom nothing is known
    newness: np.ndarray  # for each unsold item: STALE, UNDATED or NEW
    links: Links | None = None
    index: Index | None = None

    @property
    def items(self) -> np.ndarray:
        return self.encoder.items

    @property
    def n_sold(self) -> int:
        return len(self.popular)

    def with_items(self, vectors: np.ndarray, newness: np.ndarray) -> Self:
        """With further unsold items."""
        encoder = replace(self.encoder, items=np.concatenate([self.items, vectors]))
        return replace(self, encoder=encoder, newness=np.concatenate([self.newness, newness]))

    def queries(self, people: People) -> np.ndarray:
        """The vectors [people, d]. That of someone anonymous is zeros."""
        numbers, n_users = people.numbers, len(self.users)
        queries = np.zeros((len(people), self.users.shape[1]), np.float32)
        is_user, is_visitor = (numbers >= 0) & (numbers < n_users), numbers >= n_users
        queries[is_user] = self.users[numbers[is_user]]
        queries[is_visitor] = self.visitors[numbers[is_visitor] - n_users]
        if len(rows := np.flatnonzero(people.brings_events)):
            queries[rows] = self.encoder(people.take(rows), queries[rows])
        return queries

    def _links_of(self, people: People) -> Links | None:
        if self.links is None:
            return None
        links = self.links.of_users(people.numbers)
        if not people.brings_events.any():
            return links
        if links.place_power is not None:
            return links.with_histories(people.histories.where(people.histories.items < self.n_sold))
        own = people.fresh_items.where(people.fresh_items.items < self.n_sold)
        other = Ragged(people.fresh_other_items.offsets, people.fresh_other_items.items + self.n_sold)
        return links.with_items(own.followed_by(other))

    def scores(self, people: People, exact_for: np.ndarray | None = None) -> np.ndarray:
        """[people, I]. Someone anonymous scores 0 throughout.

        Given `exact_for`, only those items, the linked ones and the ones that the index finds have their true scores.
        """
        queries, links = self.queries(people), self._links_of(people)
        if self.index and exact_for is not None:
            linked = links.table.take(links.shares.items).items if links else exact_for[:0]
            also = np.concatenate([exact_for, linked, np.arange(len(self.index.vectors), len(self.items))])
            scores = np.stack([self.index.scores(query, self.items, also) for query in queries])
        elif queries.shape[1] == 1:  # a model of links alone, for which BLAS is slow
            scores = queries * self.items[:, 0]
        else:
            scores = queries @ self.items.T
        if links:
            links.add_to(scores)
        return scores

    def give_popular(self, people: People, scores: np.ndarray) -> None:
        """Write the scores of popularity into the rows of those who are anonymous."""
        scores[people.are_anonymous, : self.n_sold] = self.popular

    def put_stale_last(self, scores: np.ndarray) -> None:
        """Lower the scores of stale items below all others, as their content alone would not."""
        if len(stale := self.n_sold + np.flatnonzero(self.newness == STALE)):
            scores[:, stale] -= np.ptp(scores, axis=1, keepdims=True)
