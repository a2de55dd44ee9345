"""Why an item is in a list, in a few words."""

from collections.abc import Sequence

import numpy as np

from recbole_mm.serving.opened import OpenedRun
from recbole_mm.serving.people import People

_NAMED = 2
_PUT_FORWARD = 100


def _contributions(run: OpenedRun, own: np.ndarray, items: np.ndarray, average: np.ndarray) -> np.ndarray:
    """[own, items]: what each item of a history adds to the first stage's scores, beyond an `average` one."""
    shares = (run.history_vectors[own] - average) @ run.vectors.items[items].T / len(own) ** run.vectors.history_power
    if links := run.vectors.links:
        old = own < run.n_trained_items
        places = np.full(len(run.item_ids), len(items))
        places[items] = np.arange(len(items))
        linked = np.zeros((old.sum(), len(items) + 1))
        np.add.at(linked, (np.arange(old.sum())[:, None], places[links.items[own[old]]]), links.weights[own[old]])
        shares[old] += linked[:, :-1] * len(own) ** -links.power
    return shares


def reasons(run: OpenedRun, people: People, found: np.ndarray, labels: Sequence[object]) -> np.ndarray:
    """For lists [people, k]: "taken before", "popular", or the `labels` of the history items that contributed most."""
    result, average = np.full(found.shape, "popular", object), run.history_vectors.mean(axis=0)
    for row in np.flatnonzero(people.own.lengths):
        own, items = people.own[row], found[row]
        shares = _contributions(run, own, items, average)
        if run.uses_times:  # what the first stage does not put forward is there for its trend
            scores = people.vectors.first_stage(np.array([row + 1]))[0]
            scores[own] = -np.inf
            shares *= scores[items] >= np.sort(scores)[-_PUT_FORWARD:][0]
        for place, (column, is_own) in enumerate(zip(shares.T, np.isin(items, own), strict=True)):
            named = [str(labels[own[n]] or run.item_ids[own[n]]) for n in (-column).argsort()[:_NAMED] if column[n] > 0]
            if is_own or named:
                result[row, place] = "taken before" if is_own else f"because of {'; '.join(named)}"
    return result
