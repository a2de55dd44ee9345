"""Filters over imported rows. `user`, `item` and `domain` are categories; a user counts apart in each domain."""

import numpy as np
import pandas as pd


def codes_of(rows: pd.DataFrame, column: str) -> np.ndarray:
    """A number for each row's user or item, which differs between domains."""
    codes = rows[column].cat.codes.to_numpy(np.int64)
    return codes * 2 + rows["domain"].cat.codes.to_numpy() if "domain" in rows else codes


def without_repeats(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep one row of each user and item: that of the earliest part, then the earliest time, then the first line."""
    items = codes_of(rows, "item")
    pairs = codes_of(rows, "user") * (items.max(initial=0) + 1) + items
    ordered = np.sort(pairs)
    repeated = np.flatnonzero(pd.Series(pairs).isin(ordered[1:][ordered[1:] == ordered[:-1]]))
    if not len(repeated):
        return rows
    keys = [rows[column].to_numpy()[repeated] for column in ("time", "part") if column in rows]
    repeated = repeated[np.lexsort([*keys, pairs[repeated]])]
    keep = np.ones(len(rows), bool)
    keep[repeated[1:]] = np.diff(pairs[repeated]) != 0
    return rows[keep]


def core(rows: pd.DataFrame, per_user: int, per_item: int, shared_users: bool = False) -> pd.DataFrame:
    """The largest subset in which each user and each item has that many rows, and, if asked, each user both domains."""
    users, items, kept = codes_of(rows, "user"), codes_of(rows, "item"), np.arange(len(rows))
    while len(kept):
        counts = np.bincount(users, minlength=users.max() + 2)
        enough = (counts >= per_user)[users] & (np.bincount(items) >= per_item)[items]
        if shared_users:
            enough &= (counts > 0)[users ^ 1]
        if enough.all():
            break
        users, items, kept = users[enough], items[enough], kept[enough]
    return rows if len(kept) == len(rows) else rows.iloc[kept]


def compacted(ids: pd.Series) -> pd.Categorical:
    """`remove_unused_categories`, without its sort of all rows."""
    codes = ids.cat.codes.to_numpy()
    used = np.bincount(codes, minlength=len(ids.cat.categories)) > 0
    return ids.array if used.all() else pd.Categorical.from_codes((used.cumsum() - 1)[codes], ids.cat.categories[used])
