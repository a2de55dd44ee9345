"""The items that the second stage ranks for a user. They depend on no list's length.

| Source | Draws |
|---|---|
| own | the user's own items, those that they took most of late first |
| latest | the user's own items, the latest first |
| unsold | the items without events that the first stage scores highest |
| first_stage | the items that the first stage scores highest |
| trending | the same, once each item's trend is added |
| popular | the most popular items, since on sparse data a first stage can miss them all |
| following | the items that most often come after the user's latest ones |
| ease | the items that EASE scores highest |

Sources draw in this order, and each draws what none before it has. The user's own items come from no other source.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recbole_mm.events.compiled import compiled
from recbole_mm.events.table import Table, add_row_product
from recbole_mm.events.top_k import Found, largest
from recbole_mm.reranking.behaviour import Behaviour
from recbole_mm.reranking.signals import ItemFacts

SOURCES = ("own", "latest", "unsold", "first_stage", "trending", "popular", "following", "ease")


class Candidates(NamedTuple):
    items: np.ndarray  # [users, C], ascending, and then padded with -1
    first_scores: np.ndarray  # [users, C], the first stage's; 0 in the padding
    mean: np.ndarray  # [users, 1], of the first stage's scores of all items
    spread: np.ndarray  # [users, 1]

    def take(self, users: np.ndarray) -> "Candidates":
        return Candidates(*(array[users] for array in self))


def standardise(facts: ItemFacts, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread [users, 1] of the first stage's `scores`, before any item is forbidden.

    Where a user's scores are all equal, as they are without a history, the items' trend is written in their place.
    """
    is_flat = np.ptp(scores[:, facts.sample], axis=1) == 0
    scores[is_flat] = facts.trend
    sampled = np.ascontiguousarray(scores[:, facts.sample])
    return sampled.mean(axis=1, keepdims=True), sampled.std(axis=1, keepdims=True) + np.float32(1e-12)


def draw(
    sources: Mapping[str, int],
    facts: ItemFacts,
    behaviour: Behaviour,
    scores: np.ndarray,
    scale: tuple[np.ndarray, np.ndarray],
    unsold_priors: np.ndarray,
) -> Candidates:
    """Take so many items from each of the `sources`. In `scores` [users, I], the drawn ones become -inf.

    Items whose score is -inf already are forbidden. `scale` is what `standardise` returned.
    """
    n_users, n_items = scores.shape
    own_scores = scores[behaviour.users, behaviour.items]
    scores[behaviour.users, behaviour.items] = -np.inf
    as_they_are, no_bonus = np.ones(n_users, np.float32), np.zeros(0, np.float32)
    # Without a source of their own, unsold items compete with all others.
    n_open = facts.n_sold if "unsold" in sources else n_items

    def from_source(source: str, count: int) -> Found:
        if source == "own":
            order = np.lexsort((-own_scores, -behaviour.amounts_lately, behaviour.users))
            return _own_items(behaviour, own_scores, order, count)
        if source == "latest":
            return _own_items(behaviour, own_scores, np.arange(len(own_scores)), count)
        if source == "unsold":
            return _draw_best(scores, facts.n_sold, n_items, as_they_are, unsold_priors, count)
        if source == "first_stage":
            return _draw_best(scores, 0, n_open, as_they_are, no_bonus, count)
        if source == "trending":
            return _draw_best(scores, 0, n_open, scale[1].ravel(), facts.trend, count)
        if source == "popular":
            return _draw_given(scores, facts.by_trend[:count])
        history = behaviour.lately if source == "following" else behaviour.whole
        return _draw_linked(scores, history, facts.signals.tables[source], count)

    drawn = [from_source(source, sources[source]) for source in SOURCES if source in sources]
    scores[behaviour.users, behaviour.items] = own_scores  # those that were not drawn
    return _in_order(np.hstack([items for items, _ in drawn]), np.hstack([values for _, values in drawn]), scale)


def draw_all(scores: np.ndarray, items: np.ndarray, scale: tuple[np.ndarray, np.ndarray]) -> Candidates:
    """`draw`, where each user's candidates are the given `items`."""
    return _in_order(*_draw_given(scores, items), scale)


def _in_order(items: np.ndarray, scores: np.ndarray, scale: tuple[np.ndarray, np.ndarray]) -> Candidates:
    """Sort each user's items, so that equal final scores rank alike whichever source drew them."""
    width = max(1, np.count_nonzero(items >= 0, axis=1).max())
    order = np.where(items >= 0, items, np.iinfo(np.int32).max).argsort(axis=1)[:, :width]
    items, scores = np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
    return Candidates(items.astype(np.int32), np.where(items >= 0, scores, np.float32(0)), *scale)


def _own_items(behaviour: Behaviour, own_scores: np.ndarray, order: np.ndarray, count: int) -> Found:
    """Each user's first pairs in this `order` that are not forbidden. Their `own_scores` become -inf."""
    order = order[own_scores[order] > -np.inf]
    users = behaviour.users[order]
    places = np.arange(len(order)) - np.searchsorted(users, users)
    drawn, users, places = order[places < count], users[places < count], places[places < count]
    shape = behaviour.own.n_lists, places.max(initial=-1) + 1
    items, scores = np.full(shape, -1, np.int64), np.zeros(shape, np.float32)
    items[users, places], scores[users, places] = behaviour.items[drawn], own_scores[drawn]
    own_scores[drawn] = -np.inf
    return items, scores


def _draw_given(scores: np.ndarray, items: np.ndarray) -> Found:
    values = scores[:, items]
    scores[:, items] = -np.inf
    return np.where(values > -np.inf, items, -1), values


def _draw_linked(scores: np.ndarray, history: Table, table: Table, count: int) -> Found:
    return _draw_by_product(scores, *history.arrays, *table.arrays, count)


@compiled
def _move(scores: np.ndarray, picked: np.ndarray, items: np.ndarray, values: np.ndarray) -> None:
    """Move one user's `picked` items out of their `scores`, and into `items` and `values`."""
    for place, item in enumerate(picked):
        items[place], values[place] = item, scores[item]
        scores[item] = -np.inf


@compiled
def _draw_best(scores: np.ndarray, start: int, stop: int, spreads: np.ndarray, bonus: np.ndarray, count: int) -> Found:
    """Among the items from `start` up to `stop`, by score / the user's spread + the `bonus`, if there is one."""
    items, values = np.full((len(scores), count), -1, np.int64), np.zeros((len(scores), count), np.float32)
    merits = np.empty(stop - start, np.float32)
    for user in range(len(scores)):
        own = scores[user][start:stop]
        if len(bonus):
            for item in range(len(own)):
                merits[item] = own[item] / spreads[user] + bonus[item]
        _move(scores[user], start + largest(merits if len(bonus) else own, count), items[user], values[user])
    return items, values


@compiled
def _draw_by_product(
    scores: np.ndarray,
    offsets: np.ndarray,
    history: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_items: np.ndarray,
    table_values: np.ndarray,
    count: int,
) -> Found:
    items, values = np.full((len(scores), count), -1, np.int64), np.zeros((len(scores), count), np.float32)
    merits = np.empty(scores.shape[1], np.float32)
    for user in range(len(scores)):
        span = slice(offsets[user], offsets[user + 1])
        merits[:] = 0
        add_row_product(history[span], weights[span], table_offsets, table_items, table_values, merits)
        own = scores[user]
        for item in range(len(merits)):
            merits[item] = merits[item] if (merits[item] > 0) & (own[item] > -np.inf) else -np.inf
        _move(own, largest(merits, count), items[user], values[user])
    return items, values
