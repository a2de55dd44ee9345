"""Rows that belong to no person: those without a user, and those of an id that stands for everyone."""

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.preparation.importers.roles import NONE
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Summary

BASKET = "basket:"

_PLACEHOLDER = (
    r"(?i)[0-]+(?:\.0+)?|-1(?:\.0+)?|9{4,}|guest|anon(?:ymous)?|unknown|undefined|null|none|nan|#?n/?a|<na>|\\n|\?"
    r"|\(not set\)"
)
_MIN_USERS, _MIN_ROWS = 20, 100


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


def settle_guests(events: pd.DataFrame, options: Options, summary: Summary) -> pd.DataFrame:
    """Give each row without a person its order as a user, marked in the column `guest`, or else drop it."""
    users = events["user"].array
    if options.guest_ids is None:
        if len(nobody := users.categories[_everyone(users)]):
            summary.note(
                f"The user {listing(map(repr, nobody))} has {users.isin(nobody).mean():.0%} of the rows, and is taken "
                f"for no user. --guest_ids={NONE} keeps it."
            )
    else:
        nobody = pd.Index([] if options.guest_ids == [NONE] else options.guest_ids)
        if len(absent := nobody.difference(users.categories)):
            raise UserError(f"--guest_ids: no row has the user {listing(absent)}.")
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
