"""What each event is worth. One of weight 0 is no positive."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.kinds import undoes
from recbole_mm.io.tables.cells import printable
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Kind, Summary


def kind_weights(kinds: Iterable[str], given: Mapping[str, float]) -> list[float]:
    """The weight of each kind: the `given` one, in any letter case, or else 1, or 0 for a kind that undoes."""
    folded = {name.casefold(): weight for name, weight in given.items()}
    return [given.get(kind, folded.get(kind.casefold(), float(not undoes(kind)))) for kind in kinds]


def weigh(
    events: pd.DataFrame,
    worth: Sequence[float],
    min_rating: float | None,
    on_step: Callable[[str, np.ndarray], None] = lambda step, positives: None,
) -> np.ndarray:
    """Each event's weight, given the `worth` of each kind. `on_step` is told which are positives after each filter."""
    weights = np.ones(len(events), np.float32)
    if "kind" in events:
        weights *= np.array([*worth, 1], np.float32)[events["kind"].array.codes]  # an event without one has the code -1
    if "weight" in events:
        weights *= events["weight"].fillna(1).to_numpy(np.float32)
    if not weights.all():
        on_step("weight > 0", weights > 0)
    if "undone" in events:
        weights[events["undone"].eq(True).to_numpy()] = 0
        on_step("not undone", weights > 0)
    if "quantity" in events and (returned := events["quantity"].to_numpy() <= 0).any():
        weights[returned] = 0
        on_step("quantity > 0", weights > 0)
    if min_rating is not None and "rating" in events:
        weights[events["rating"].to_numpy() < min_rating] = 0
        on_step(f"rating >= {min_rating:g}", weights > 0)
    return weights


def _worth_of_kinds(kinds: pd.Categorical, given: Mapping[str, float], summary: Summary) -> list[float]:
    names = kinds.categories.tolist()
    for name in given:
        if name.casefold() not in map(str.casefold, names):
            raise UserError(
                f"--event_weights: no event is a {name!r}.{suggestion(name, names)} "
                f"The kinds are: {listing(map(printable, names))}."
            )
    worth = kind_weights(names, given)
    counts = np.bincount(kinds.codes[kinds.codes >= 0], minlength=len(names))
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        summary.kinds[names[code]] = Kind(int(counts[code]), worth[code])
    if unknown := len(kinds) - counts.sum():
        summary.note(f"{unknown:,} events have no kind, and weigh 1.")
    return worth


def weigh_log(events: pd.DataFrame, options: Options, summary: Summary) -> np.ndarray:
    """`weigh`, with the options checked against the log, and each step in the summary."""
    worth = _worth_of_kinds(events["kind"].array, options.event_weights, summary) if "kind" in events else []
    if "rating" in events:
        if "kind" not in events and (count := events["rating"].isna().sum()):
            summary.note(f"{count:,} rows have no rating, and are kept.")
        if options.min_rating is None and (count := (events["rating"] <= 0).sum()):
            summary.note(
                f"{count:,} ratings of 0 or less count as interactions like any other. --min_rating drops them."
            )
    return weigh(events, worth, options.min_rating, lambda step, positives: summary.step(step, events, positives))


def target_kinds(given: list[str], summary: Summary) -> list[str]:
    """Spell the kinds of `--target_events` as the log does. A name stands for the kind in any letter case."""
    targets: list[str] = []
    for name in given:
        spellings = [kind for kind in summary.kinds if kind.casefold() == name.casefold()]
        if not spellings:
            raise UserError(
                f"--target_events: no event is a {name!r}.{suggestion(name, summary.kinds)} "
                f"The kinds are: {listing(map(printable, summary.kinds))}."
            )
        if not (positive := [kind for kind in spellings if summary.kinds[kind].weight > 0]):
            raise UserError(
                f"--target_events: {name!r} has the weight 0, so it is no success. Give it one with --event_weights."
            )
        targets += positive
    return list(dict.fromkeys(targets))
