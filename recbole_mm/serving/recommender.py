"""Answering requests from a finished run."""

import logging
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Unpack

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.serving import index
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.opened import Ids, OpenedRun, as_list, distinct_ids
from recbole_mm.serving.people import Histories, People, numbered_events
from recbole_mm.serving.request import Found, Options, Request
from recbole_mm.serving.search import Ragged, search

if TYPE_CHECKING:
    from recbole_mm.serving.together import Together

_LEAST_ALLOWED = 0.9  # under a narrower filter, an index would miss too much

logger = logging.getLogger(__name__)


class Recommender(OpenedRun):
    """Recommendations from a run folder alone. Ids are the dataset's own, as text; a number stands for its digits.

    A run on two domains is served one `domain` at a time, "source" or by default "target". Users and histories may
    be of the other domain, whose ids are written "source/ID" where they are ambiguous. Every request takes the
    keywords of `Options`, and gives lists of 10 items, or of all `candidates`, unless `k` is set.
    """

    def recommend(
        self,
        users: Ids | None = None,
        k: int | None = None,
        *,
        history: Ids | Mapping[str, Ids] | Histories | None = None,
        exclude: str = "known",
        **options: Unpack[Options],
    ) -> Lists:
        """The best items for each of `users`, or for every user. One whom the run does not know gets what is popular.

        With `users`, `history` has events that add to what the run knows: a list for each user, or one for all. Alone,
        it has whole histories: several by name, or one, whose user is called "new".
        `exclude` says which of a user's own items are left out: "known" (all), "train+valid", "train" or "none".
        """
        request, are_fresh = Request(self, options), users is not None
        names = self.asked_users(users)
        if history is not None and not isinstance(history, Histories):
            shared = dict.fromkeys(names if are_fresh else ["new"], as_list(history))
            history = Histories.of(history if isinstance(history, Mapping) else shared)
        names = history.names if history and not are_fresh else names
        if history:
            numbers = self.numbers("user", names)
        else:
            numbers = request.numbers("user", names, "users", "get what is popular")
        exclude = exclude if options.get("candidates") is None else "none"
        people = People.stored(self, numbers if are_fresh or not history else np.full(len(names), -1), exclude)
        if history:
            rows = {name: row for row, name in enumerate(names)}
            owners = np.array([rows.get(name, -1) for name in history.names], np.int64)[history.owners]
            items, far = request.history_numbers(history.items)
            visited = (far >= 0) & (owners >= 0)
            visits = Ragged.grouped(owners[visited], far[visited], len(names))
            events = numbered_events(self, history, owners, items, numbers, are_fresh)
            people = people.with_events(self, events, visits, exclude != "none")
            request.numbers(
                "user", list(compress(names, people.basis == "popular")) * are_fresh, "users", "get what is popular"
            )
        is_empty = people.own.lengths + people.foreign.lengths == 0
        if untrained := list(compress(names, (people.basis == "user") & is_empty)):
            logger.warning(
                "The model saw no interaction of the users %s, so their lists mean little. Pass a history instead.",
                listing(map(repr, untrained), 3),
            )
        return request.answer("user_id", names, k, partial(self._rank, people), people)

    def recommend_new(
        self,
        histories: Ids | Mapping[str, Ids],
        k: int | None = None,
        *,
        exclude: str = "known",
        **options: Unpack[Options],
    ) -> Lists:
        """`recommend` for users who are given by their whole histories."""
        return self.recommend(None, k, history=histories, exclude=exclude, **options)

    def similar(self, items: Ids, k: int | None = None, **options: Unpack[Options]) -> Lists:
        """The items nearest to each of `items`, by the cosine of the model's vectors."""
        if self.vectors.items.shape[1] == 1:
            raise UserError("items: this model has no vectors by which items are similar. Ask what is taken together.")

        def rank(rows: np.ndarray, length: int, allowed: np.ndarray | None, themselves: Ragged) -> Found:
            return search(self.directions[rows], self.directions, length, themselves, None, allowed)

        return self._of_items(items, k, rank, options)

    def together(self, items: Ids, k: int | None = None, **options: Unpack[Options]) -> Lists:
        """The items that are most often taken with each of `items`, for how often they are taken at all."""

        def rank(rows: np.ndarray, length: int, allowed: np.ndarray | None, themselves: Ragged) -> Found:
            queries, nothing = (np.zeros((size, 1), np.float32) for size in (len(rows), len(self.item_ids)))
            rows = np.where(rows < self.n_trained_items, rows, -1)
            found, values = search(
                queries, nothing, length, themselves, None, allowed, lambda at: self.pairs.scores(rows[at])
            )
            return found, np.where(values > 0, values, -np.inf)

        return self._of_items(items, k, rank, options)

    @cached_property
    def pairs(self) -> "Together":
        from recbole_mm.serving.together import Together

        return Together.of(self)

    def _of_items(
        self,
        items: Ids,
        k: int | None,
        rank: Callable[[np.ndarray, int, np.ndarray | None, Ragged], Found],
        options: Options,
    ) -> Lists:
        request, ids = Request(self, options), distinct_ids(items)
        numbers = request.numbers("item", ids, "items")

        def of_rows(rows: np.ndarray, length: int, allowed: np.ndarray | None) -> Found:
            chosen = numbers[rows]
            found, values = rank(chosen, length, allowed, Ragged(np.arange(len(rows) + 1), chosen.clip(min=0)))
            return found, np.where(chosen[:, None] < 0, -np.inf, values)

        return request.answer("query_item_id", ids, k, of_rows, None)

    def _rank(self, people: People, rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
        vectors, is_popular = people.vectors, people.basis[rows] == "popular"
        is_narrow = k > index.DEPTH or (allowed is not None and allowed.mean() < _LEAST_ALLOWED)
        exact_for = None
        if vectors.index and len(people.basis) == 1 and not is_narrow:
            exact_for = np.concatenate([people.own.items, people.second.stock.always_scored if people.second else rows])
        if people.second:
            found = people.second.search(
                partial(vectors.first_stage, exact_for=exact_for), rows + 1, k, people.hidden, allowed
            )
        elif exact_for is not None:  # the scores stand in for the items' vectors
            scores = vectors.first_stage(rows + 1, exact_for).T
            found = search(np.ones((1, 1), np.float32), scores, k, people.hidden, rows, allowed)
        else:
            links = vectors.links.scores if vectors.links else None
            found = search(vectors.users[rows], vectors.items, k, people.hidden, rows, allowed, links)
        if is_popular.any() and not self.uses_times:  # on a log, the second stage has learnt what newcomers take
            popular = np.pad(vectors.popular, (0, len(self.item_ids) - self.n_trained_items))[:, None]
            shared = search(np.ones((1, 1), np.float32), popular, found[0].shape[1], None, None, allowed)
            found[1][is_popular] = -np.inf
            for whole, part in zip(found, shared, strict=True):
                whole[is_popular, : part.shape[1]] = part
        return found
