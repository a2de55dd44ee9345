"""The two questions that are asked of a log: what each user takes in the next period, and each next event."""

import numpy as np
from recbole.data.dataloader import AbstractDataLoader
from scipy.sparse import csr_array

from recbole_mm.datasets.log import Log
from recbole_mm.evaluation.queries import Queries, marking, phase_of, sampled, scored_users, training_split
from recbole_mm.events.clock import popularity
from recbole_mm.events.histories import Histories
from recbole_mm.reranking.reranker import NEXT_EVENT

_LATEST_FRESH_EVENTS = 1000  # of a query's history, since a user of n events would otherwise cost n^2


def _log_of(loader: AbstractDataLoader) -> Log:
    log = training_split(loader)
    assert isinstance(log, Log)
    return log


def _queries(log: Log, users: np.ndarray, rows: np.ndarray, items: np.ndarray, **further: object) -> Queries:
    """One query for each of `users`. The positive `items` belong to the queries `rows`."""
    is_known = items > 0
    positives = marking(rows[is_known], items[is_known], (len(users), log.item_num + len(log.unsold().ids)))
    unknown = np.bincount(rows[~is_known], minlength=len(users))
    popular = popularity(log.histories(), log.item_num)
    return Queries(log, users, positives, unknown=unknown, popular=popular, **further)  # type: ignore[arg-type]


def owned_by(log: Log, users: np.ndarray, fresh: Histories | None = None) -> csr_array:
    """[queries, items]: what is not new to each query's user."""
    owned = log.owned()[users.clip(min=0)]
    if fresh is None:
        return owned
    owned.resize(len(users), log.item_num + len(log.unsold().ids))
    taken = fresh.where(log.kinds.are_targets(fresh.kinds))
    return owned + marking(taken.owners, taken.items, owned.shape)


def period_queries(loader: AbstractDataLoader, with_repeats: bool, with_strangers: bool | None = None) -> Queries:
    """A list for each user of a period. Unless asked, validation leaves out strangers, whose list no model changes."""
    log, phase = _log_of(loader), phase_of(loader)
    period = log.period(phase)
    with_strangers = phase == "test" if with_strangers is None else with_strangers
    is_asked = (period.is_new | with_repeats) & ((period.users > 0) | with_strangers)
    users = scored_users(loader, np.unique(period.users[is_asked]))
    is_asked &= np.isin(period.users, users)
    hidden = None if with_repeats else owned_by(log, users)
    return _queries(log, users, users.searchsorted(period.users[is_asked]), period.items[is_asked], hidden=hidden)


def hides_own_items(log: Log, is_repeatable: bool) -> bool:
    """Whether the lists for next events leave out what is not new to the user. Where people return to items, not."""
    return not is_repeatable and (log.kinds.n_targets > 0 or not log.has_repeats)


def next_event_queries(loader: AbstractDataLoader, limit: int | None) -> Queries:
    """A list for each event of a period whose user has any at an earlier time, from that history.

    Other events at its own time, such as the rest of its basket, are not known yet. At most `limit` are taken.
    """
    log = _log_of(loader)
    later = log.later(phase_of(loader))
    by_user = later.users.argsort(stable=True)
    users, items, times, weights, kinds, is_in_phase = (column[by_user] for column in later)

    offsets = np.append(np.flatnonzero(np.diff(users, prepend=users[:1] - 1)), len(users))
    events = Histories(offsets, items, times, weights, kinds)

    # A request would skip the items that the run does not know, so no history has them.
    is_known = items > 0
    known, known_before = events.where(is_known), is_known.cumsum() - is_known
    # An event's history is a span of `known`: from its user's first event, up to the first at its own time.
    starts, stops = known_before[offsets[events.owners]], known_before[events.moment_starts()]

    has_history = (users > 0) | (stops > starts)
    is_asked = is_in_phase & has_history & log.kinds.are_targets(kinds)
    asked = sampled(loader, np.flatnonzero(is_asked), limit)
    fresh = known.spans(np.maximum(starts, stops - _LATEST_FRESH_EVENTS)[asked], stops[asked])
    hidden = owned_by(log, users[asked], fresh) if hides_own_items(log, loader.config["repeatable"]) else None
    rows = np.arange(len(asked))
    return _queries(log, users[asked], rows, items[asked], hidden=hidden, question=NEXT_EVENT, fresh=fresh)
