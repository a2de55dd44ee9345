"""Computing the second stage's signals from a training split."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from recbole_mm.events import item_tables
from recbole_mm.events.clock import Clock, recent_counts
from recbole_mm.events.cooccurrence import latest_items
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.reranking.signals import ONE_VISIT, Signals, log_age

Neighbours = Mapping[str, tuple[np.ndarray, float]]  # by modality: lists [I, k] padded with -1, and their share

_HALF_LIVES = (1 / 64, 1 / 16, 1 / 4, 1, 4)  # of recent popularity, in the clock's ages
_DISCOVERY_HALF_LIFE = 1 / 4
_TRANSITION_HALF_LIFE = 4
_USUAL_PAIRS = 5  # an item's share of repeats starts from so many pairs with the whole log's share
_HOP_WIDTH = 20  # of each table, for a hop


def _relative(counts: np.ndarray, n_items: int) -> np.ndarray:
    return np.log(counts / (counts[:n_items].mean() or 1) + 0.1)


def _item_columns(histories: Histories, clock: Clock, n_items: int) -> dict[str, np.ndarray]:
    """Each [I + 1], with a last value for an item without events."""
    pairs, size = histories.pairs(), n_items + 1
    items = pairs.lists.items
    counts = np.bincount(items, minlength=size)
    columns = {"popularity": _relative(counts, n_items)}
    if not clock.has_times:
        return columns
    ages = clock.ages(histories)
    first_ages, last_ages = ages[pairs.first_events], ages[pairs.last_events]
    for half_life in _HALF_LIVES:
        columns[f"recent_{half_life:.2g}"] = _relative(recent_counts(items, last_ages, half_life, size), n_items)
    oldest = np.zeros(size)
    np.maximum.at(oldest, items, first_ages)
    is_repeated = first_ages - last_ages > ONE_VISIT
    return columns | {
        "discovered": _relative(recent_counts(items, first_ages, _DISCOVERY_HALF_LIFE, size), n_items),
        "age": log_age(oldest),
        "mean_age": log_age(np.bincount(items, first_ages, size) / np.maximum(counts, 1)),
        "repeated": (np.bincount(items, is_repeated, size) + _USUAL_PAIRS * is_repeated.mean())
        / (counts + _USUAL_PAIRS),
    }


def _at_mean_one(table: csr_array) -> csr_array:
    table.eliminate_zeros()
    return table / np.abs(table.data).mean() if table.nnz else table


def _hop(together: csr_array, alike: csr_array) -> csr_array:
    """One step from an item, by behaviour or by content."""
    by_behaviour, by_content = (_at_mean_one(item_tables.strongest(table, _HOP_WIDTH)) for table in (together, alike))
    return by_behaviour + by_content


def build_signals(
    histories: Histories,
    served: Histories,
    n_items: int,
    neighbours: Neighbours,
    is_ordered: bool,
    kinds: tuple[str, ...],
    has_learnt_content: bool,
) -> Signals:
    """`served` are the same `histories`, in the order in which they are served.

    Unless the first stage `has_learnt_content`, no scorer meets an unsold item, so such items pass for median ones.
    """
    clock = Clock.of(histories)
    columns = _item_columns(histories, clock, n_items)
    if not has_learnt_content:
        columns = {name: np.append(column[:-1], np.median(column[:-1])) for name, column in columns.items()}

    activity = columns["recent_1" if clock.has_times else "popularity"][:-1]
    tables = {
        "ease": item_tables.ease(item_tables.matrix_of(histories.pairs().lists, n_items), activity),
        "together": item_tables.together(latest_items(served), n_items),
        "alike": item_tables.alike(neighbours.values(), n_items),
    }
    hop = _hop(tables["together"], tables["alike"])
    tables["two_hops"] = item_tables.product(hop, hop)
    if is_ordered:
        weights = np.exp2(-clock.ages(histories) / _TRANSITION_HALF_LIFE)
        transitions = item_tables.transitions(histories, weights, n_items)
        tables["around"] = item_tables.around(transitions)
        tables["following"] = item_tables.following(transitions)
        tables["preceding"] = item_tables.following(transitions.T.tocsr())
    return Signals(
        {name: column.astype(np.float32) for name, column in columns.items()},
        {name: Table.of(_at_mean_one(table)) for name, table in tables.items()},
        {},
        clock,
        is_ordered,
        float(histories.weights.mean()),
        kinds,
    )


def with_other_domain(signals: Signals, groups: Ragged, n_items: int, neighbours: Neighbours) -> Signals:
    """Add what the other domain's items speak for in this one.

    `groups` has each person's items in both. All arguments number the other domain's items after this one's.
    """
    n_own = signals.n_items
    together, alike = item_tables.together(groups, n_items), item_tables.alike(neighbours.values(), n_items)
    hop = _hop(together, alike)
    to_own = diags_array(np.arange(n_items) < n_own, format="csr", dtype=np.float32)
    tables = {"together": together, "alike": alike, "two_hops": item_tables.product(hop, hop @ to_own)}
    crossing = {name: Table.of(_at_mean_one(table[n_own:, :n_own])) for name, table in tables.items()}
    return replace(signals, other_tables=crossing)
