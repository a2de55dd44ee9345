"""Why an item is in a list, in a few words that are true of the final ranking.

The list is ranked again without each of some items of the history. One is named only if the listed item then falls
clearly.
"""

from collections.abc import Sequence

import numpy as np

from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.bundle.people import People
from recbole_mm.bundle.stages import Limits
from recbole_mm.events.compiled import in_blocks
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.top_k import largest
from recbole_mm.serving.audience import Audience
from recbole_mm.serving.opened import OpenedRun

_NAMED = 2  # history items in one reason
_LATEST_SUSPECTS, _SUSPECTS = 3, 10  # the history items that are tried: the latest, and then those nearest to the list
_LONGEST_HISTORY = 2000  # the latest events that are ranked again
_FALL_FACTOR, _FALL_PLACES = 2, 3  # an item falls clearly if its rank doubles, and it loses three places as well
_POPULAR_SHARE = 0.05  # of the items
_TREND = 2  # a trending item has so many times its usual share of the users
_PEOPLE_PER_BLOCK = 16


def _suspects(run: OpenedRun, history: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Some of a history's distinct items, which are given latest first."""
    if len(history) <= _SUSPECTS:
        return history
    latest, earlier = np.split(history, [_LATEST_SUSPECTS])
    nearness = (run.directions[earlier] @ run.directions[listed[:_SUSPECTS]].T).max(axis=1)
    return np.concatenate([latest, earlier[largest(nearness, _SUSPECTS - len(latest))]])


def _without_each(run: OpenedRun, person: People, own: np.ndarray, other: np.ndarray) -> People:
    """A stranger with the person's whole history, and one without each `own` item and each of the `other` domain."""
    copies = np.zeros(1 + len(own) + len(other), np.int64)
    events, other_items = person.histories.latest(_LONGEST_HISTORY).take(copies), person.other_items.take(copies)
    own_left_out = np.concatenate([[-1], own, np.full(len(other), -1)])
    other_left_out = np.concatenate([np.full(1 + len(own), -1), other])
    return run.stages.people(copies - 1).with_events(
        events.where(events.items != own_left_out[events.owners]),
        other_items.where(other_items.items != other_left_out[other_items.owners]),
    )


def _causes(
    run: OpenedRun, person: People, limits: Limits, listed: np.ndarray, labels: Sequence[object]
) -> list[list[str]]:
    """For each listed item, the history items without which it falls clearly, the strongest first."""
    own = _suspects(run, person.histories.pairs().lists.items, listed)
    other = person.other_items.items[-_SUSPECTS:]
    names = [str(labels[item] or run.item_ids[item]) for item in own] + [run.numbering.other_item_ids[i] for i in other]
    variants = _without_each(run, person, own, other)
    questions = np.where(variants.are_anonymous, run.stages.questions(variants), run.stages.questions(person))
    depth = min(len(run.item_ids), _FALL_FACTOR * max(len(listed), 50) + _FALL_PLACES)
    lists, _ = run.stages.rank(variants, depth, limits.take(np.zeros(len(variants), np.int64)), questions)

    ranked = Ragged(np.arange(len(lists) + 1) * depth, lists.ravel()).where(lists.ravel() >= 0)
    positions = ranked.positions_of(np.tile(listed, (len(lists), 1)))
    with_all, *without = np.where(positions >= 0, 1 + positions - ranked.offsets[:-1, None], 1 + depth)
    ranks = np.array(without).T  # [listed, suspects]
    falls = ranks >= np.maximum(_FALL_FACTOR * with_all, with_all + _FALL_PLACES)[:, None]
    strongest = (-ranks).argsort(axis=1, stable=True)[:, :_NAMED]
    return [[names[suspect] for suspect in row if fell[suspect]] for row, fell in zip(strongest, falls, strict=True)]


def item_reasons(run: OpenedRun) -> np.ndarray:
    """For each item, the reason where no single item of the history is one."""
    first = run.stages.first
    counts = np.bincount(run.excluded("train").items, minlength=first.n_sold)
    is_popular = first.popular >= np.quantile(first.popular, 1 - _POPULAR_SHARE)
    is_trending = first.popular / first.popular.sum() > _TREND * counts / counts.sum()
    of_sold = np.select([is_popular & is_trending, is_popular], ["trending", "popular"], "fits the history")
    return np.concatenate([of_sold.astype(object), np.full(len(first.newness), "new", object)])


def _own_reasons(run: OpenedRun, person: People) -> dict[int, str]:
    """By item, for those of the history."""
    views = [
        code for code, name in enumerate(run.bundle.kinds.names) if "view" in name.casefold().replace("review", "")
    ]
    histories = person.histories
    taken = histories.items[~np.isin(histories.kinds, views)]
    return dict.fromkeys(histories.items.tolist(), "viewed before") | dict.fromkeys(taken.tolist(), "taken before")


def reasons(
    run: OpenedRun, audience: Audience, limits: Limits, lists: np.ndarray, labels: Sequence[object], usual: np.ndarray
) -> np.ndarray:
    """For `lists` [people, k]. History items are named by their `labels`, and `usual` has the `item_reasons`."""
    result = usual[lists]
    can_rank_again = not isinstance(run.stages.first.encoder, ModelEncoder)

    def explain(block: slice) -> None:
        for row in range(block.start, block.stop):
            chosen = np.array([row])
            person, listed = audience.people.take(chosen), lists[row][lists[row] >= 0]
            if not person.have_history[0]:
                result[row, result[row] == "fits the history"] = "popular"
                continue
            if can_rank_again and len(listed):
                for place, names in enumerate(_causes(run, person, limits.take(chosen), listed, labels)):
                    if names:
                        result[row, place] = f"because of {'; '.join(names)}"
            own = _own_reasons(run, person)
            for place, item in enumerate(listed.tolist()):
                result[row, place] = own.get(item, result[row, place])

    in_blocks(explain, len(lists), _PEOPLE_PER_BLOCK)
    return result
