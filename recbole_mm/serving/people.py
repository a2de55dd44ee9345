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
    foreign: Ragged  # and those in the other domain
    hidden: Ragged
    basis: np.ndarray  # "user", "history" or "popular"

    @classmethod
    def stored(cls, run: OpenedRun, people: np.ndarray, exclude: str) -> Self:
        """The run's own users and then its visitors, by number. -1 is someone unknown."""
        (n_users, _), abroad, links = run.vectors.users.shape, run.vectors.abroad, run.vectors.links
        users = np.where(people < n_users, people, -1)
        queries, second = run.vectors.users[users], run.second
        queries[users < 0] = 0
        if abroad:
            queries[people >= n_users] = abroad.visitors[people[people >= n_users] - n_users]
        foreign = abroad.histories.take(people) if abroad else Ragged(np.zeros(len(people) + 1, np.int64), people[:0])
        vectors = replace(run.vectors, users=queries, links=links and links.take(people))
        if second:
            second = replace(second, histories=second.histories.take(np.concatenate([[0], users + 1])), foreign=foreign)
        own, hidden = run.excluded("train").take(users), run.excluded(exclude).take(users)
        return cls(vectors, second, own, foreign, hidden, np.where(people < 0, "popular", "user"))

    def with_events(self, run: OpenedRun, events: Events, visits: Ragged, hides: bool) -> Self:
        """Add these people's `events`, and their `visits` to items of the other domain. The items join a user's sum."""
        fresh, far = _without(events.users, events.items, self.own), _without(visits.owners, visits.items, self.foreign)
        queries, power, abroad = self.vectors.users.copy(), run.vectors.history_power, run.vectors.abroad
        for row in np.flatnonzero(counts := fresh.lengths + far.lengths):
            # In a run that has no other domain's histories, one whom only that domain knows weighs as one item.
            weight = self.own.lengths[row] + self.foreign.lengths[row] or int(self.basis[row] == "user")
            added = run.history_vectors[fresh[row]].sum(axis=0) + (abroad.rows[far[row]].sum(axis=0) if abroad else 0)
            queries[row] = (weight**power * queries[row] + added) / (weight + counts[row]) ** power
        links: Links | None = self.vectors.links
        linked = fresh.where(fresh.items < run.n_trained_items)
        links = links and links.joined(linked.joined(Ragged(far.offsets, far.items + run.n_trained_items)))
        own, foreign, second = self.own.joined(fresh), self.foreign.joined(far), self.second
        if second and second.signals.timed:
            second = replace(second, histories=second.histories.joined(events, 1), foreign=foreign)
        elif second:
            second = replace(second, histories=Events.of(own.owners + 1, own.items, len(counts) + 1), foreign=foreign)
        hidden = self.hidden.joined(fresh) if hides else self.hidden
        basis = np.where((self.basis == "popular") & (counts > 0), "history", self.basis)
        return type(self)(replace(self.vectors, users=queries, links=links), second, own, foreign, hidden, basis)


def _without(owners: np.ndarray, items: np.ndarray, old: Ragged) -> Ragged:
    keys = np.setdiff1d(owners << 32 | items, old.owners << 32 | old.items)
    return Ragged.grouped(keys >> 32, keys & 0xFFFFFFFF, len(old.lengths))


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
    kept, users = (owners >= 0) & (items >= 0), np.where(users < len(run.user_ids), users, -1)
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
