"""The users of one request: what the run knows of them, with the events that the request brings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from recbole_mm.serving.events import Events
from recbole_mm.serving.links import Links
from recbole_mm.serving.opened import Ids, OpenedRun, as_list
from recbole_mm.serving.search import Ragged
from recbole_mm.serving.store import Vectors

if TYPE_CHECKING:
    from recbole_mm.serving.second_stage import SecondStage


@dataclass(frozen=True, eq=False)
class Histories:
    """Events in the user's own ids."""

    names: list[str]
    owners: np.ndarray  # each event's position in `names`
    items: list[str]
    times: np.ndarray | None = None  # as `prepare` stores them: seconds since 1970, if they are dates
    weights: np.ndarray | None = None

    @classmethod
    def of(cls, named: Mapping[str, Ids]) -> Self:
        lists = [list(map(str, as_list(ids))) for ids in named.values()]
        owners = np.arange(len(lists)).repeat(np.array(list(map(len, lists)), int))
        return cls(list(map(str, named)), owners, [item for ids in lists for item in ids])


@dataclass(frozen=True, eq=False)
class People:
    """Person p has row p of all but `second`, whose users are numbered from 1."""

    vectors: Vectors
    second: "SecondStage | None"
    own: Ragged  # the distinct items of the history
    hidden: Ragged
    basis: np.ndarray  # "user", "history" or "popular"

    @classmethod
    def stored(cls, run: OpenedRun, users: np.ndarray, exclude: str) -> Self:
        """The run's own `users`, where -1 is someone unknown."""
        queries, links, second = run.vectors.users[users], run.vectors.links, run.second
        queries[users < 0] = 0
        vectors = replace(run.vectors, users=queries, links=links and links.take(users))
        second = second and replace(second, histories=second.histories.take(np.concatenate([[0], users + 1])))
        own, hidden = run.excluded("train").take(users), run.excluded(exclude).take(users)
        return cls(vectors, second, own, hidden, np.where(users < 0, "popular", "user"))

    def with_events(self, run: OpenedRun, events: Events, hides: bool) -> Self:
        """Add `events`, whose users are these people. Their items' `history_vectors` join the user's sum."""
        old, n_people = self.own, len(self.basis)
        keys = np.setdiff1d(events.users << 32 | events.items, old.owners << 32 | old.items)
        fresh, queries = Ragged.grouped(keys >> 32, keys & 0xFFFFFFFF, n_people), self.vectors.users.copy()
        for row in np.flatnonzero(fresh.lengths):
            # One whom only the other domain knows weighs as one item.
            weight = old.lengths[row] or int(self.basis[row] == "user")
            added, power = run.history_vectors[fresh[row]], run.vectors.history_power
            queries[row] = (weight**power * queries[row] + added.sum(axis=0)) / (weight + len(added)) ** power
        links: Links | None = self.vectors.links
        links = links and links.joined(fresh.where(fresh.items < run.n_trained_items))
        own, second = old.joined(fresh), self.second
        if second and second.signals.timed:
            second = replace(second, histories=second.histories.joined(events, 1))
        elif second:
            second = replace(second, histories=Events.of(own.owners + 1, own.items, n_people + 1))
        hidden = self.hidden.joined(fresh) if hides else self.hidden
        basis = np.where((self.basis == "popular") & (fresh.lengths > 0), "history", self.basis)
        return type(self)(replace(self.vectors, users=queries, links=links), second, own, hidden, basis)


def _recalled(stored: Events, owners: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair a user's n-th given event with an item with their n-th stored one. Return the positions of both."""
    keys, stored_keys = owners << 32 | items, stored.users << 32 | stored.items
    order, stored_order = keys.argsort(stable=True), stored_keys.argsort(stable=True)
    keys, stored_keys = keys[order], stored_keys[stored_order]
    places = stored_keys.searchsorted(keys) + np.arange(len(keys)) - keys.searchsorted(keys)
    found = places < stored_keys.searchsorted(keys, "right")
    return order[found], stored_order[places[found]]


def numbered_events(
    run: OpenedRun, given: Histories, owners: np.ndarray, items: np.ndarray, users: np.ndarray, are_fresh: bool
) -> Events:
    """The `given` events of the people `users`, without those whose number in `owners` or `items` is -1.

    An event without a time is new. But in a whole history, one that the run knows has the time that it knows; and
    among fresh events, one from a time that the run has seen is taken to be known, and is left out.
    """
    kept = (owners >= 0) & (items >= 0)
    if not (run.second and run.uses_times):
        return Events.of(owners[kept], items[kept], len(users))
    signals = run.second.signals
    if are_fresh and given.times is not None:
        kept &= (given.times > signals.clock[-1]) | (users[owners] < 0)
    owners, items = owners[kept], items[kept]
    times, weights = np.full(len(items), signals.clock[-1]), np.full(len(items), signals.mean_weight, np.float32)
    if not are_fresh:
        stored = run.second.histories.take(users + 1)
        assert stored.times is not None
        ours, theirs = _recalled(stored, owners, items)
        times[ours], weights[ours] = stored.times[theirs], stored.weights[theirs]
    times = times if given.times is None else given.times[kept]
    return Events.of(owners, items, len(users), times, weights if given.weights is None else given.weights[kept])
