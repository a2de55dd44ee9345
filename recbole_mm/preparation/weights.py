"""What each event is worth. One of weight 0 is no positive."""

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.preparation.importers.kinds import undoes
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Kind, Summary


def _by_kind(kinds: pd.Categorical, given: dict[str, float], summary: Summary) -> np.ndarray:
    names = kinds.categories.tolist()
    for name in given:
        if name.casefold() not in map(str.casefold, names):
            raise UserError(
                f"--event_weights: no event is a {name!r}.{suggestion(name, names)} The kinds are: {listing(names)}."
            )
    chosen = {name.casefold(): weight for name, weight in given.items()}
    weights = [given.get(name, chosen.get(name.casefold(), float(not undoes(name)))) for name in names]
    counts = np.bincount(kinds.codes[kinds.codes >= 0], minlength=len(names))
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        summary.kinds[names[code]] = Kind(int(counts[code]), weights[code])
    return np.array([*weights, 1], np.float32)[kinds.codes]  # an event without a kind has the code -1


def target_kinds(given: list[str], summary: Summary) -> list[str]:
    """Spell the kinds of `--target_events` as the log does. A name stands for the kind in any letter case."""
    targets: list[str] = []
    for name in given:
        spellings = [kind for kind in summary.kinds if kind.casefold() == name.casefold()]
        if not spellings:
            raise UserError(
                f"--target_events: no event is a {name!r}.{suggestion(name, summary.kinds)} "
                f"The kinds are: {listing(summary.kinds)}."
            )
        if not (positive := [kind for kind in spellings if summary.kinds[kind].weight > 0]):
            raise UserError(
                f"--target_events: {name!r} has the weight 0, so it is no success. Give it one with --event_weights."
            )
        targets += positive
    return list(dict.fromkeys(targets))


def weigh(events: pd.DataFrame, options: Options, summary: Summary) -> np.ndarray:
    weights = np.ones(len(events), np.float32)
    if "kind" in events:
        weights = _by_kind(events["kind"].array, options.event_weights, summary)
        if not weights.all():
            summary.step("weight > 0", events, weights > 0)
    if "quantity" in events and (returned := events["quantity"].to_numpy() <= 0).any():
        weights[returned] = 0
        summary.step("quantity > 0", events, weights > 0)
    if options.min_rating is not None:
        weights[events["rating"].to_numpy() < options.min_rating] = 0
        summary.step(f"rating >= {options.min_rating:g}", events, weights > 0)
    elif "rating" in events and (count := (events["rating"] <= 0).sum()):
        summary.note(f"{count:,} ratings of 0 or less count as interactions like any other. --min_rating drops them.")
    return weights
