"""The people of one request: what the run knows of them, the events that they bring, and what their lists leave out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.bundle.people import People
from recbole_mm.errors import UserError, listing
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.serving import fresh_events
from recbole_mm.serving.given_events import GivenEvents
from recbole_mm.serving.opened import OpenedRun
from recbole_mm.serving.unknown_ids import UnknownIds

logger = logging.getLogger(__name__)


def _plain(lists: Ragged) -> Ragged:
    return Ragged(lists.offsets, lists.items)


@dataclass(frozen=True, eq=False)
class Audience:
    names: list[str]
    people: People
    hidden: Ragged  # for each, the items to leave out

    @property
    def basis(self) -> np.ndarray:
        """What each list rests on."""
        return np.select([self.people.numbers >= 0, self.people.brings_events], ["user", "history"], "popular")

    @classmethod
    def of_users(
        cls, run: OpenedRun, names: list[str], given: GivenEvents | None, exclude: str, unknown: UnknownIds
    ) -> Self:
        """Users with any fresh events. One whom the run does not know has those events alone."""
        people = run.stages.people(run.numbering.people(names))
        audience = cls(names, people, run.hidden_for(people.numbers, exclude))
        if given is not None:
            audience = audience._with_events(run, given, exclude, unknown, people, fresh_events.as_fresh)
        unknown.note("users", "user", list(compress(names, audience.people.are_anonymous)), "get what is popular")
        if untrained := list(compress(names, (people.numbers >= 0) & ~audience.people.have_history)):
            logger.warning(
                "The model saw no interaction of the users %s, so their lists mean little. Pass a history instead.",
                listing(map(repr, untrained), 3),
            )
        return audience

    @classmethod
    def of_histories(cls, run: OpenedRun, given: GivenEvents, exclude: str, unknown: UnknownIds) -> Self:
        """People who are their given histories, whatever the run knows under the same names."""
        strangers = run.stages.people(np.full(len(given.names), -1))
        audience = cls(given.names, strangers, run.hidden_for(strangers.numbers, exclude))
        namesakes = run.stages.people(run.numbering.people(given.names))
        return audience._with_events(run, given, exclude, unknown, namesakes, fresh_events.as_whole)

    def _with_events(
        self,
        run: OpenedRun,
        given: GivenEvents,
        exclude: str,
        unknown: UnknownIds,
        stored: People,
        complete: Callable[..., Histories],
    ) -> Self:
        """`complete` fills in what the `given` events lack, such as times, from the `stored` ones."""
        if not given.items:
            return self
        if isinstance(run.stages.first.encoder, ModelEncoder):
            raise UserError(
                f"history: {run.model} reads a history with a network that needs torch, so it is served for its own "
                "users only. MMBlend follows a request's history."
            )
        row_of = {name: row for row, name in enumerate(self.names)}
        owners = np.array([row_of.get(name, -1) for name in given.names], np.int64)[given.owners]
        if n_unasked := np.count_nonzero(owners < 0):
            logger.warning("history: %d events are of users who were not asked for.", n_unasked)
        items = run.numbering.items(given.items)
        other_items = np.where(items < 0, run.numbering.other_items(given.items), -1)
        unknown.note("history", "item", list(compress(given.items, (items < 0) & (other_items < 0))))

        events = fresh_events.numbered(run.bundle, given, owners, items, len(self.names))
        of_other_domain = fresh_events.numbered(run.bundle, given, owners, other_items, len(self.names))
        positives, rejected = events.where(events.weights > 0), events.where(events.weights <= 0)
        people = self.people.with_events(
            complete(run.bundle, positives, stored.histories), of_other_domain.where(of_other_domain.weights > 0)
        )

        hidden = self.hidden
        if exclude != "none":
            own = positives.where(run.bundle.kinds.are_targets(positives.kinds)) if exclude == "target" else positives
            hidden = hidden.followed_by(_plain(own))
        if exclude in ("known", "target"):
            hidden = hidden.followed_by(_plain(rejected))
        return type(self)(self.names, people, hidden)
