"""Changing ranked lists. Each function wraps a `Rank`, and keeps a short list the start of a long one."""

from collections.abc import Callable, Sequence

import numpy as np

from recbole_mm.events.top_k import Found, stacked
from recbole_mm.serving.catalogue import Column

Rank = Callable[[np.ndarray, int, np.ndarray | None], Found]  # (some lists, their length, the allowed items) -> Found

MAX_DEPTH = 5000  # the items through which a capped list looks, if k is less
_REORDERED = 100  # the best items of a list, which a bonus can reorder
_LISTS_AT_ONCE = 1024


def _in_parts(rank: Rank) -> Rank:
    """So that lists which are ranked deeper than they are kept take bounded memory."""

    def ranked(rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
        parts = np.split(rows, range(_LISTS_AT_ONCE, len(rows), _LISTS_AT_ONCE))
        return stacked([rank(part, k, allowed) for part in parts], k)

    return ranked


def _standardised(values: np.ndarray, is_filled: np.ndarray) -> np.ndarray:
    count = is_filled.sum(axis=1, keepdims=True).clip(min=1)
    values = np.where(is_filled, values, 0)
    centred = np.where(is_filled, values - values.sum(axis=1, keepdims=True) / count, 0)
    return centred / (np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / count) + 1e-12)


def with_bonus(rank: Rank, bonus: Callable[[np.ndarray, np.ndarray], np.ndarray], weight: float) -> Rank:
    """Order each list's best by their score plus `weight` times `bonus(rows, items)`, both standardised among them."""

    def ranked(rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
        items, scores = rank(rows, max(k, _REORDERED), allowed)
        best, is_filled = items[:, :_REORDERED], items[:, :_REORDERED] >= 0
        merits = _standardised(scores[:, :_REORDERED], is_filled) + weight * _standardised(bonus(rows, best), is_filled)
        order = np.where(is_filled, -merits, np.inf).argsort(axis=1, stable=True)
        items[:, :_REORDERED] = np.take_along_axis(
            best, order, 1
        )  # each place keeps its score, so that they still fall
        return items[:, :k], scores[:, :k]

    return _in_parts(ranked)


def with_new_places(rank: Rank, is_new: np.ndarray, n_places: int) -> Rank:
    """Give every second place to the best new item that is left, until a list has `n_places` new ones."""

    def ranked(rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
        items, scores = rank(rows, k, allowed)
        best_new = rank(rows, n_places, is_new if allowed is None else allowed & is_new)[0]
        for listed, new in zip(items, best_new, strict=True):
            for place in range(1, min(2 * n_places, int((listed >= 0).sum())), 2):
                if np.count_nonzero(is_new[listed[: place + 1]]) <= place // 2:
                    _move_up(listed, place, new[(new >= 0) & ~np.isin(new, listed[:place])])
        return items, scores

    return ranked


def _move_up(listed: np.ndarray, place: int, choices: np.ndarray) -> None:
    if len(choices):
        rest = listed[place:][listed[place:] != choices[0]]
        listed[place:] = np.concatenate([choices[:1], rest])[: len(listed) - place]


def with_caps(rank: Rank, caps: Sequence[tuple[Column, int]]) -> Rank:
    """Leave out each item that would exceed a cap. A list that is then short is ranked again, four times as deep."""

    def ranked(rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
        found, values = np.full((len(rows), k), -1), np.full((len(rows), k), -np.inf, np.float32)
        short, depth = np.arange(len(rows)), max(_REORDERED, k)
        while len(short):
            items, scores = rank(rows[short], depth, allowed)
            kept = items >= 0
            may_have_more = kept.all(axis=1) & (depth < MAX_DEPTH)
            for column, cap in caps:
                kept = column.within_cap(items, kept, cap)
            firsts = (~kept).argsort(axis=1, stable=True)[:, :k]
            found[short] = np.take_along_axis(np.where(kept, items, -1), firsts, 1)
            values[short] = np.take_along_axis(np.where(kept, scores, -np.inf), firsts, 1)
            short, depth = short[may_have_more & (kept.sum(axis=1) < k)], min(4 * depth, MAX_DEPTH)
        return found, values

    return _in_parts(ranked)


def dropping_none(rank: Rank) -> Rank:
    """Put the allowed items that have no score at the end of each list."""

    def ranked(rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
        assert allowed is not None
        items, scores = rank(rows, k, allowed)
        wanted, n_filled = np.flatnonzero(allowed), np.count_nonzero(items >= 0, axis=1)
        width = min(k, len(wanted))
        for row in np.flatnonzero(n_filled < width):
            end = n_filled[row]
            items[row, end:width] = np.setdiff1d(wanted, items[row, :end])[: width - end]
            scores[row, end:width] = scores[row, :end].min(initial=0) - 1
        return items, scores

    return ranked
