"""Answering requests from a finished run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Unpack

import numpy as np

from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.bundle.stages import Limits
from recbole_mm.errors import UserError
from recbole_mm.events.compiled import in_blocks
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.events.top_k import Found, forbid, rows_per_block, stacked, top_k
from recbole_mm.serving import shaping
from recbole_mm.serving.audience import Audience
from recbole_mm.serving.given_events import GivenEvents, History, events_of
from recbole_mm.serving.ids import Ids, distinct_ids
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.opened import EXCLUDE, OpenedRun
from recbole_mm.serving.reasons import item_reasons, reasons
from recbole_mm.serving.request import Options, Request
from recbole_mm.serving.together import Together

Histories = History | Mapping[str, History] | GivenEvents

_TASTE_WEIGHT = 0.5  # of a user's own scores, against those for the items of a cart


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
        history: Histories | None = None,
        exclude: str | None = None,
        **options: Unpack[Options],
    ) -> Lists:
        """The best items for each of `users`, or for every user. One whom the run does not know gets what is popular.

        A history is a list of events, oldest first: ids, or {"item": id, "time": ..., "event": ...}. With `users`,
        `history` has events that add to what the run knows: a list for each user, or one for all. Alone, it has whole
        histories: several by name, or one, whose user is called "new".
        `exclude` says which of a user's own items are left out: "known" (all), "target", "train+valid", "train" or
        "none". The default answers the question that the run was trained for.
        """
        request = Request(self, options)
        exclude = self._exclude(request, exclude)
        if users is None and history is not None:
            audience = Audience.of_histories(self, _events(history, ["new"]), exclude, request.unknown)
        else:
            names = self.asked_users(users)
            given = None if history is None else _events(history, names)
            audience = Audience.of_users(self, names, given, exclude, request.unknown)

        def limits(allowed: np.ndarray | None) -> Limits:
            return Limits(audience.hidden, allowed, reranks_all=request.candidates is not None)

        def rank(rows: np.ndarray, length: int, allowed: np.ndarray | None) -> Found:
            if len(rows) == len(audience.names):
                return self.stages.rank(audience.people, length, limits(allowed))
            return self.stages.rank(audience.people.take(rows), length, limits(allowed).take(rows))

        def explain(lists: np.ndarray, allowed: np.ndarray | None, labels: Sequence[object]) -> np.ndarray:
            return reasons(self, audience, limits(allowed), lists, labels, item_reasons(self))

        return request.answer("user_id", audience.names, k, rank, audience.basis, explain)

    def recommend_new(
        self, histories: Histories, k: int | None = None, *, exclude: str | None = None, **options: Unpack[Options]
    ) -> Lists:
        """`recommend` for users who are given by their whole histories."""
        return self.recommend(None, k, history=histories, exclude=exclude, **options)

    def similar(
        self,
        items: Ids,
        k: int | None = None,
        *,
        cart: bool = False,
        user: str | None = None,
        **options: Unpack[Options],
    ) -> Lists:
        """The items nearest to each of `items`, by the cosine of the model's vectors.

        A `cart` gets one list for all its items. For a `user`, the lists lean to their taste and leave out their own.
        """
        if self.stages.first.items.shape[1] == 1:
            raise UserError("items: this model has no vectors by which items are similar. Ask what is taken together.")

        def mean_cosines(carts: Ragged) -> np.ndarray:
            means = Table.weighing(carts, 1 / carts.lengths[carts.owners]).times(self.directions)
            return means @ self.directions.T

        return self._for_items(items, k, cart, user, mean_cosines, Request(self, options))

    def together(
        self,
        items: Ids,
        k: int | None = None,
        *,
        cart: bool = False,
        user: str | None = None,
        **options: Unpack[Options],
    ) -> Lists:
        """The items most often taken with each of `items`, for how often they are taken at all. Else as `similar`."""

        def sums(carts: Ragged) -> np.ndarray:
            return self._together.scores(carts, self.directions)

        return self._for_items(items, k, cart, user, sums, Request(self, options))

    def warm_up(self) -> None:
        """Read, compute and compile now all that a request may need, so that none has to wait for it."""
        for exclude in EXCLUDE:
            self.excluded(exclude)
        for column in self.catalogue.columns.values():
            column.prepare()
        user, item = self.user_ids[0], self.item_ids[0]
        self.recommend(user)
        self.recommend_new([])
        if not isinstance(self.stages.first.encoder, ModelEncoder):
            self.recommend(user, history=[item, self.item_ids[-1]], with_="reason")
        self.together(item)
        if self.stages.first.items.shape[1] > 1:
            self.similar(item)

    @cached_property
    def _together(self) -> Together:
        return Together.of(self.bundle)

    def _exclude(self, request: Request, asked: str | None) -> str:
        """Given candidates are all ranked, the user's own included."""
        exclude = asked or self.bundle.default_exclude
        self.excluded(exclude)  # it refuses a wrong name
        return exclude if request.candidates is None else "none"

    def _for_items(
        self,
        items: Ids,
        k: int | None,
        is_cart: bool,
        user: str | None,
        scores_of: Callable[[Ragged], np.ndarray],
        request: Request,
    ) -> Lists:
        ids = distinct_ids(items)
        numbers = request.item_numbers(ids, "items")
        names = [",".join(ids)] if is_cart else ids
        carts = Ragged(np.array([0, len(ids)]) if is_cart else np.arange(len(ids) + 1), numbers).where(numbers >= 0)
        shopper = None
        if user is not None:
            shopper = Audience.of_users(self, [str(user)], None, self._exclude(request, None), request.unknown)

        def rank(rows: np.ndarray, length: int, allowed: np.ndarray | None) -> Found:
            def of_block(block: slice) -> Found:
                some = carts.take(rows[block])
                scores = scores_of(some)
                scores[some.lengths == 0] = -np.inf
                forbid(scores, some, allowed)
                if shopper:
                    scores[:, shopper.hidden.items] = -np.inf
                return top_k(scores, length)

            return stacked(in_blocks(of_block, len(rows), rows_per_block(len(self.item_ids))), length)

        if shopper is None:
            return request.answer("query_item_id", names, k, rank)
        taste = self.stages.first.scores(shopper.people)[0]
        personal = shaping.with_bonus(rank, lambda rows, listed: taste[listed], _TASTE_WEIGHT)
        return request.answer("query_item_id", names, k, personal)


def _events(history: Histories, names: list[str]) -> GivenEvents:
    """One history is that of each of `names`. So is a single event, unless a user is called "item"."""
    if isinstance(history, GivenEvents):
        return history
    is_one_event = isinstance(history, Mapping) and "item" in history and history.keys() <= {"item", "time", "event"}
    if isinstance(history, Mapping) and not (is_one_event and isinstance(history["item"], str | int)):
        return GivenEvents.of(history)
    return GivenEvents.of(dict.fromkeys(names, events_of(history)))
