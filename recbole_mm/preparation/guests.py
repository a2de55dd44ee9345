"""Rows that belong to no person: those without a user, of an id that stands for everyone, and of crawlers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.preparation.importers.references import NO_ID
from recbole_mm.preparation.importers.roles import NONE
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Summary

BASKET = "basket:"

_PLACEHOLDER = (
    r"(?i)[0-]+(?:\.0+)?|-1(?:\.0+)?|9{4,}|guest|anon(?:ymous)?|unknown|undefined|null|none|nan|#?n/?a|<na>|\\n|\?"
    r"|\(not set\)"
)
_MIN_USERS, _MIN_ROWS = 20, 100

# Among people, one in the order of activity was at most 2.5 times as busy as the next, in nine public logs.
_CRAWLER_GAP = 4
_CRAWLER_TIMES_MEDIAN = 10
_CRAWLER_SHARE = 0.05  # of the events; crawlers with fewer hardly move a cut


def _everyone(users: pd.Categorical) -> np.ndarray:
    """Mark the ids with far more rows than any person has. One that is spelt like a placeholder needs fewer."""
    counts = np.bincount(users.codes[users.codes >= 0], minlength=len(users.categories))
    if len(counts) < _MIN_USERS:
        return np.zeros(len(counts), bool)
    is_placeholder = np.asarray(users.categories.str.fullmatch(_PLACEHOLDER), bool)
    second, first = np.sort(np.where(is_placeholder, 0, counts))[-2:]
    shares = counts / counts.sum()
    outsized = ~is_placeholder & (shares >= 0.2) & (counts >= 10 * second)
    busiest = second if outsized.any() else first
    return (counts >= _MIN_ROWS) & (outsized | is_placeholder & (shares >= 0.02) & (counts >= 3 * busiest))


def _nobody(users: pd.Categorical, guest_ids: Sequence[str] | None) -> pd.Index:
    """The ids that stand for no user."""
    if guest_ids is not None:
        return pd.Index([] if list(guest_ids) == [NONE] else guest_ids)
    return users.categories[_everyone(users) | np.asarray(users.categories.str.fullmatch(NO_ID), bool)]


def is_guest(users: pd.Categorical, guest_ids: Sequence[str] | None) -> np.ndarray:
    return users.isna() | users.isin(_nobody(users, guest_ids))


def settle_guests(events: pd.DataFrame, options: Options, summary: Summary) -> pd.DataFrame:
    """Give each row without a person its order as a user, marked in the column `guest`, or else drop it."""
    users = events["user"].array
    nobody = _nobody(users, options.guest_ids)
    if len(absent := nobody.difference(users.categories)):
        raise UserError(f"--guest_ids: no row has the user {listing(absent)}.")
    if options.guest_ids is None and len(nobody):
        summary.note(
            f"The user {listing(map(repr, nobody))} has {users.isin(nobody).mean():.0%} of the rows, and is taken "
            f"for no user. --guest_ids={NONE} keeps it."
        )
    guests = users.isna() | users.isin(nobody)
    codes, ids = np.where(guests, -1, users.codes.astype(np.int32)), users.categories
    if "order" in events:
        orders = events.pop("order").array
        in_basket = guests & ~orders.isna()
        baskets, distinct = pd.factorize(orders.codes[in_basket])
        ids = ids.append(BASKET + orders.categories[distinct])
        if not ids.is_unique:
            raise UserError(f"The user {ids[ids.duplicated()][0]!r} has the name that --order_column gives a basket.")
        codes[in_basket] = len(users.categories) + baskets
        events["guest"] = in_basket
        summary.note(f"{in_basket.sum():,} rows without a user are kept as {len(distinct):,} baskets.")
    if not guests.any():
        return events
    events["user"] = pd.Categorical.from_codes(codes, ids)
    if skipped := (codes < 0).sum():
        advice = "" if options.order_column else " --order_column keeps them as baskets."
        summary.note(f"{skipped:,} rows without a user are skipped.{advice}")
        events = events[codes >= 0].reset_index(drop=True)
        summary.step("with a user", events)
    return events


def _far_busier(counts: np.ndarray, fewest: float) -> np.ndarray:
    """Mark the users whom a wide gap in the `counts` parts from all others. Each has at least `fewest` events."""
    ranked = np.sort(counts)[::-1]
    has_gap_below = (ranked[:-1] >= fewest) & (ranked[:-1] >= _CRAWLER_GAP * ranked[1:])
    above = counts >= ranked[:-1][has_gap_below].min(initial=counts.max() + 1)
    return above & (counts[above].sum() >= _CRAWLER_SHARE * counts.sum())


def crawlers_rows(events: pd.DataFrame, late: np.ndarray, options: Options, summary: Summary) -> np.ndarray:
    """Mark the rows of users who are far busier than all others, in the whole log or in its `late` rows."""
    users = events["user"].array
    if options.crawler_ids is not None:
        named = pd.Index([] if options.crawler_ids == [NONE] else options.crawler_ids)
        if len(absent := named.difference(users.categories)):
            raise UserError(f"--crawler_ids: no row has the user {listing(absent)}.")
        return users.isin(named)
    counts, late_counts = (
        np.bincount(codes, minlength=len(users.categories)) for codes in (users.codes, users.codes[late])
    )
    if np.count_nonzero(counts) < _MIN_USERS:
        return np.zeros(len(events), bool)
    fewest = max(_MIN_ROWS, _CRAWLER_TIMES_MEDIAN * float(np.median(counts[counts > 0])))
    is_crawler = _far_busier(counts, fewest) | _far_busier(late_counts, fewest)
    if is_crawler.any():
        summary.note(
            f"The users {listing(map(repr, users.categories[is_crawler]), 5)} have "
            f"{counts[is_crawler].sum() / len(events):.0%} of the rows, and are taken for crawlers: they do not move "
            f"the cuts, and are not scored. --crawler_ids={NONE} treats them as people, and --guest_ids drops them."
        )
    return is_crawler[users.codes]
