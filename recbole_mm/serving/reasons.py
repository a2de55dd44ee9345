"""Why an item is in a list, in a few words."""

from collections.abc import Sequence

import numpy as np

from recbole_mm.serving.opened import OpenedRun
from recbole_mm.serving.people import People

_NAMED = 2
_PUT_FORWARD = 100


def _contributions(
    run: OpenedRun, own: np.ndarray, far: np.ndarray, items: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """[own + far, items]: what each item of a history adds to the first stage's scores, beyond a `usual` one."""
    vectors, size = run.vectors, len(own) + len(far)
    rows = np.concatenate([run.history_vectors[own], *([vectors.abroad.rows[far]] if vectors.abroad else [])])
    shares = (rows - usual) @ vectors.items[items].T / size**vectors.history_power
    if links := vectors.links:
        old = np.concatenate([own < run.n_trained_items, far >= 0])
        rows = np.concatenate([own, far + run.n_trained_items])[old]
        places = np.full(len(run.item_ids), len(items))
        places[items] = np.arange(len(items))
        linked = np.zeros((len(rows), len(items) + 1))
        np.add.at(linked, (np.arange(len(rows))[:, None], places[links.items[rows]]), links.weights[rows])
        shares[old] += linked[:, :-1] * size**-links.power
    return shares


def reasons(run: OpenedRun, people: People, found: np.ndarray, labels: Sequence[object]) -> np.ndarray:
    """For lists [people, k]: "taken before", "popular", or the `labels` of the history items that contributed most."""
    result, average = np.full(found.shape, "popular", object), run.history_vectors.mean(axis=0)
    for row in np.flatnonzero(people.own.lengths + people.foreign.lengths):
        own, far, items = people.own[row], people.foreign[row], found[row]
        shares = _contributions(run, own, far, items, average)
        names = [str(labels[item] or run.item_ids[item]) for item in own] + [run.foreign_ids[item] for item in far]
        if run.uses_times:  # what the first stage does not put forward is there for its trend
            scores = people.vectors.first_stage(np.array([row + 1]))[0]
            scores[own] = -np.inf
            shares *= scores[items] >= np.sort(scores)[-_PUT_FORWARD:][0]
        for place, (column, is_own) in enumerate(zip(shares.T, np.isin(items, own), strict=True)):
            named = [names[n] for n in (-column).argsort()[:_NAMED] if column[n] > 0]
            if is_own or named:
                result[row, place] = "taken before" if is_own else f"because of {'; '.join(named)}"
    return result
