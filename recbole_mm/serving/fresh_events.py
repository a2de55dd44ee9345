"""Completing a request's events with what they do not say, and telling them from those that the run has."""

from dataclasses import replace

import numpy as np

from recbole_mm.bundle.bundle import Bundle
from recbole_mm.events.histories import Histories
from recbole_mm.io.kinds import undoes
from recbole_mm.serving.given_events import GivenEvents

_DATES_IN_SECONDS = 1e8, 1e10  # from 1973 to 2286. Larger numbers are such dates in milliseconds or finer


def are_dates(time: float) -> bool:
    return _DATES_IN_SECONDS[0] <= time < _DATES_IN_SECONDS[1]


def numbered(bundle: Bundle, given: GivenEvents, owners: np.ndarray, items: np.ndarray, n_people: int) -> Histories:
    """The events whose number in `owners` and in `items` is not -1, in the given order. Some times may be NaN.

    An event without a kind is of the most common one. A dislike or a return has the weight 0.
    """
    kinds, usual = bundle.kinds, bundle.usual_event
    code_of: dict[str | None, int] = {None: usual.kind}
    weight_of: dict[str | None, float] = {None: kinds.weights[usual.kind] if kinds.names else usual.weight}
    for name in set(filter(None, given.kinds)):
        code_of[name] = code = kinds.code_of(name)
        weight_of[name] = kinds.weights[code] if code >= 0 else 0 if undoes(name) else usual.weight
    codes = np.array([code_of[name or None] for name in given.kinds], np.int16)
    weights = np.where(np.isnan(given.weights), [weight_of[name or None] for name in given.kinds], given.weights)

    times = given.times
    while are_dates(usual.now) and (too_fine := times >= _DATES_IN_SECONDS[1]).any():
        times = np.where(too_fine, times / 1000, times)
    kept = (owners >= 0) & (items >= 0)
    return Histories.grouped(
        owners[kept],
        items[kept],
        n_people,
        times=times[kept],
        weights=weights[kept].astype(np.float32),
        kinds=codes[kept],
    )


def _matches(events: Histories, stored: Histories, by_time: bool) -> tuple[np.ndarray, np.ndarray]:
    """Pair a person's n-th event with an item, or with an item at one time, with their n-th such stored one.

    Return the positions of both.
    """
    keys = np.concatenate([events.keys, stored.keys])
    if by_time:
        assert events.times is not None and stored.times is not None
        moments = np.unique(np.concatenate([events.times, stored.times]), return_inverse=True)[1]
        keys = np.unique(keys, return_inverse=True)[1] * len(keys) + moments
    given_keys, stored_keys = np.split(keys, [len(events.items)])
    order, stored_order = given_keys.argsort(stable=True), stored_keys.argsort(stable=True)
    given_keys, stored_keys = given_keys[order], stored_keys[stored_order]
    n_equal_before = np.arange(len(given_keys)) - given_keys.searchsorted(given_keys)
    places = stored_keys.searchsorted(given_keys) + n_equal_before
    is_matched = places < stored_keys.searchsorted(given_keys, "right")
    return order[is_matched], stored_order[places[is_matched]]


def _nearest_given(events: Histories, backwards: bool) -> np.ndarray:
    """For each event, the nearest given time in its list that is not before it, or `backwards` not after it."""
    assert events.times is not None
    positions, is_given = np.arange(len(events.items)), ~np.isnan(events.times)
    if backwards:
        nearest = np.maximum.accumulate(np.where(is_given, positions, 0))
    else:
        nearest = np.minimum.accumulate(np.where(is_given, positions, len(positions) - 1)[::-1])[::-1]
    return np.where(events.owners[nearest] == events.owners, events.times[nearest], np.nan)


def _filled_times(bundle: Bundle, events: Histories, stored: Histories) -> np.ndarray:
    """Events without a time end now, come at the log's usual pace, and keep their place among those that have one."""
    assert events.times is not None and stored.times is not None
    usual, last_stored = bundle.usual_event, np.full(events.n_lists, -np.inf)
    has_stored = stored.lengths > 0
    last_stored[has_stored] = stored.times[stored.offsets[1:][has_stored] - 1]
    ends = np.maximum(usual.now, last_stored + usual.gap * events.lengths)
    n_after = events.offsets[events.owners + 1] - 1 - np.arange(len(events.items))
    guesses = ends[events.owners] - usual.gap * n_after
    if not np.isnan(events.times).all():
        guesses = np.fmin(
            np.fmax(guesses, _nearest_given(events, backwards=True)), _nearest_given(events, backwards=False)
        )
    return np.where(np.isnan(events.times), guesses, events.times)


def _in_order(events: Histories, times: np.ndarray) -> Histories:
    return replace(events, times=times).rearranged(events.offsets, np.lexsort((times, events.owners)))


def _without_times(events: Histories) -> Histories:
    """For a run that has none. Given times still decide the order, if every event has one."""
    assert events.times is not None
    return replace(events if np.isnan(events.times).any() else _in_order(events, events.times), times=None)


def as_fresh(bundle: Bundle, events: Histories, stored: Histories) -> Histories:
    """Events that add to the `stored` ones. One that the run has, with the same item and time, is not counted twice."""
    if stored.times is None:
        return _without_times(events).without(stored)
    assert events.times is not None
    is_new = np.ones(len(events.items), bool)
    if not np.isnan(events.times).all():
        is_new[_matches(events, stored, by_time=True)[0]] = False
    events = events.where(is_new)
    return _in_order(events, _filled_times(bundle, events, stored))


def as_whole(bundle: Bundle, events: Histories, stored: Histories) -> Histories:
    """Whole histories. In one without any time, the events that the run has stored for that user keep what it knows."""
    if stored.times is None:
        return _without_times(events)
    assert events.times is not None
    times = _filled_times(bundle, events, stored)
    if len(stored.items) and np.isnan(events.times).all():
        ours, theirs = _matches(events, stored, by_time=False)
        events = replace(events, weights=events.weights.copy(), kinds=events.kinds.copy())
        times[ours] = stored.times[theirs]
        events.weights[ours], events.kinds[ours] = stored.weights[theirs], stored.kinds[theirs]
    return _in_order(events, times)
