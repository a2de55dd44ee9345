"""The features of a user's candidates, by name.

A feature depends on its user and its item alone, so neither a filter nor the rest of the batch changes a score.
A stored scorer names the features that it reads. So a feature may be added, but none may change its meaning.
"""

import numpy as np

from recbole_mm.events.table import Table
from recbole_mm.reranking.behaviour import Behaviour
from recbole_mm.reranking.candidates import Candidates
from recbole_mm.reranking.signals import ONE_VISIT, ItemFacts, log_age

Features = dict[str, np.ndarray]  # each [users, C], or [users, 1] if it describes the user alone

_COMPARED_ITEMS = 20  # the latest of a history, with which each candidate is compared one by one
_NAMED_PLACES = 3  # and of those, the ones whose cosines are features of their own
_OLDEST_AGE = 10  # by the clock; it stands for "never"
_LONGEST_LEAD = 1  # validation lasts a tenth of the log, so it shows no event further past the log's end
_FADING = 0.8  # an event counts this much less for each event after it


def features_of(facts: ItemFacts, behaviour: Behaviour, candidates: Candidates, for_next_event: bool) -> Features:
    """All that the signals allow. Those that describe a history's last few events are only `for_next_event`."""
    signals, items = facts.signals, candidates.items
    features = {
        "first": (candidates.first_scores - candidates.mean) / candidates.spread,
        "length": np.log1p(behaviour.per_user())[:, None],
    }
    features |= {name: column[items] for name, column in facts.columns.items()}
    features |= _table_sums(facts, behaviour, items, for_next_event)
    features |= _cosines(facts, behaviour, items, for_next_event)
    if signals.other_tables:
        features |= _other_domain(facts, behaviour, items)
    if for_next_event:
        features["first_raw"] = candidates.first_scores
        features["last_popularity"] = _of_last_pair(behaviour, facts.trend[behaviour.items])
    if signals.clock.has_times:
        pairs = behaviour.own.positions_of(items)
        features |= _habits(behaviour, pairs)
        if for_next_event:
            features |= _latest_events(behaviour, pairs) | _kinds(behaviour, pairs)
    return features


def _of_own_items(pairs: np.ndarray, values: Features) -> Features:
    """From values for each pair to values for each candidate, which are 0 unless it is the user's own."""
    return {name: np.append(value, 0).astype(np.float32)[pairs] for name, value in values.items()}


def _of_last_pair(behaviour: Behaviour, values: np.ndarray) -> np.ndarray:
    """[users, 1], and 0 for a user without a history."""
    return behaviour.per_user(values * (behaviour.places == 0))[:, None]


def _summed(facts: ItemFacts, history: Table, table: Table, items: np.ndarray) -> np.ndarray:
    """asinh(2 * the sum over the history's items j of weight_j * table_ji), for each candidate i."""
    return np.arcsinh(2 * history.product_at(table, items, len(facts.vectors)))


def _table_sums(facts: ItemFacts, behaviour: Behaviour, items: np.ndarray, for_next_event: bool) -> Features:
    """How strongly the history speaks for each candidate, by each item-to-item table."""
    sums = {table: (behaviour.whole, table) for table in ("ease", "together", "alike", "two_hops")}
    if facts.signals.is_ordered:
        sums |= {f"{table}_lately": (behaviour.lately, table) for table in ("alike", "around")}
    if for_next_event:
        sums |= {f"{table}_last": (behaviour.last, table) for table in ("following", "preceding", "together", "alike")}
        sums |= {f"{table}_rest": (behaviour.rest, table) for table in ("following", "preceding")}
        sums["two_hops_lately"] = behaviour.lately, "two_hops"
    tables = facts.signals.tables
    return {name: _summed(facts, history, tables[table], items) for name, (history, table) in sums.items()}


def _other_domain(facts: ItemFacts, behaviour: Behaviour, items: np.ndarray) -> Features:
    """The same for the user's history in the other domain."""
    other = behaviour.other_items
    history = Table.weighing(other, other.lengths[other.owners].astype(np.float32) ** -0.5)
    sums = {
        f"other_{name}": _summed(facts, history, table, items) for name, table in facts.signals.other_tables.items()
    }
    return sums | {"other_length": np.log1p(other.lengths)[:, None]}


def _cosines(facts: ItemFacts, behaviour: Behaviour, items: np.ndarray, for_next_event: bool) -> Features:
    """Each candidate's weighted mean cosines with the history, and its cosines with the latest items one by one."""
    rarity = np.exp(-facts.columns["popularity"][behaviour.items] / 2)
    weights = {"cosine": behaviour.whole.values, "cosine_rare": rarity}
    if facts.signals.is_ordered:
        weights["cosine_lately"] = behaviour.lately.values

    # One product gives them all: each user's probes are the weighted means, and then the latest items.
    lengths = behaviour.own.lengths
    n_latest = np.clip(lengths.max(), _NAMED_PLACES, _COMPARED_ITEMS)
    probes = np.zeros((len(items), len(weights) + n_latest, facts.directions.shape[1]), np.float32)
    for row, own in enumerate(weights.values()):
        shares = own / behaviour.per_user(own)[behaviour.users]
        probes[:, row] = Table.weighing(behaviour.own, shares).times(facts.directions)
    is_latest = behaviour.places < _COMPARED_ITEMS
    latest_rows = behaviour.users[is_latest], len(weights) + behaviour.places[is_latest]
    probes[latest_rows] = facts.directions[behaviour.items[is_latest]]
    cosines = np.stack([own @ facts.directions[row].T for own, row in zip(probes, items, strict=True)])

    with_latest = cosines[:, len(weights) :]
    near = np.maximum(with_latest, 0)
    features = {name: cosines[:, row] for row, name in enumerate(weights)}
    features["cosine_max"] = near.max(axis=1)
    features["cosine_rms"] = np.sqrt(np.square(near).sum(axis=1) / np.clip(lengths, 1, _COMPARED_ITEMS)[:, None])
    if for_next_event:
        features |= {f"cosine_{place + 1}": with_latest[:, place] for place in range(_NAMED_PLACES)}
    return features


def _habits(behaviour: Behaviour, pairs: np.ndarray) -> Features:
    """How the user behaves over time, and how they took each candidate that is their own."""
    lengths = behaviour.own.lengths[:, None]
    tenure = np.zeros(len(lengths))
    np.maximum.at(tenure, behaviour.users, behaviour.first_ages)
    idle = np.where(lengths > 0, _of_last_pair(behaviour, behaviour.last_ages), _OLDEST_AGE)
    is_repeated = behaviour.first_ages - behaviour.last_ages > ONE_VISIT
    own = {
        "own": np.ones(len(behaviour.items)),
        "own_amount": np.log1p(behaviour.amounts),
        "own_lately": np.log1p(behaviour.amounts_lately),
        "own_age": log_age(behaviour.last_ages),
    }
    return _of_own_items(pairs, own) | {
        "user_empty": lengths == 0,
        "user_idle": log_age(idle),
        "user_tenure": log_age(tenure)[:, None],
        "user_lately": np.log1p(behaviour.per_user(behaviour.amounts_lately))[:, None],
        "user_repeats": behaviour.per_user(is_repeated)[:, None] / (lengths + 1),
    }


def _latest_events(behaviour: Behaviour, pairs: np.ndarray) -> Features:
    """How many events and how much time ago the user took each of their own items, counted from their last event."""
    histories, last_events = behaviour.histories, behaviour.pairs.last_events
    times = histories.times
    assert times is not None
    final = histories.offsets[histories.owners + 1] - 1  # for each event, the position of its user's last one
    events = np.arange(len(times))
    events_ago, time_ago = final - events, times[final] - times
    time_to_next = times[np.minimum(events + 1, final)] - times
    time_from_previous = times - times[np.maximum(events - 1, histories.offsets[histories.owners])]
    counts = behaviour.pairs.sums()
    own = {
        "own_is_last": behaviour.places == 0,
        "own_place": 1 / (1 + behaviour.places),
        "own_count": np.log1p(counts),
        "own_fading": behaviour.pairs.sums(_FADING**events_ago),
        "own_events_ago": np.log1p(events_ago[last_events]),
        "own_time_ago": np.log1p(time_ago[last_events]),
        "own_first_time_ago": np.log1p(time_ago[behaviour.pairs.first_events]),
        "own_stay": np.log1p(time_to_next[last_events]),
    }
    lead = np.clip(-behaviour.signals.clock.age_of(times[last_events]), 0, _LONGEST_LEAD)
    n_events = histories.lengths[:, None]
    return _of_own_items(pairs, own) | {
        "user_events": np.log1p(n_events),
        "user_distinct": behaviour.own.lengths[:, None] / n_events.clip(min=1),
        "last_count": _of_last_pair(behaviour, np.log1p(counts)),
        "last_gap": _of_last_pair(behaviour, np.log1p(time_from_previous[last_events])),
        "last_lead": _of_last_pair(behaviour, lead),
    }


def _kinds(behaviour: Behaviour, pairs: np.ndarray) -> Features:
    """For each kind of event: how often the user took the item so, whether they last did, and how they last acted."""
    features: Features = {}
    for code, kind in enumerate(behaviour.signals.kinds):
        is_kind = behaviour.histories.kinds == code
        was_last = is_kind[behaviour.pairs.last_events]
        own = {f"own_count:{kind}": np.log1p(behaviour.pairs.sums(is_kind)), f"own_last:{kind}": was_last}
        features |= _of_own_items(pairs, own) | {f"last:{kind}": _of_last_pair(behaviour, was_last)}
    return features


def stacked(features: Features, names: tuple[str, ...]) -> np.ndarray:
    """The named features as [users, names, C]."""
    n_users, width = features["first"].shape
    result = np.empty((n_users, len(names), width), np.float32)
    for row, name in enumerate(names):
        result[:, row] = features[name]
    return result
