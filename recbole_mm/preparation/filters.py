"""Filters over imported rows. `user`, `item` and `domain` are categories; a user counts apart in each domain."""

import numpy as np
import pandas as pd


def codes_of(rows: pd.DataFrame, column: str) -> np.ndarray:
    """A number for each row's user or item, which differs between domains."""
    codes = rows[column].cat.codes.to_numpy(np.int64)
    return codes * 2 + rows["domain"].cat.codes.to_numpy() if "domain" in rows else codes


def stable_order(values: np.ndarray) -> np.ndarray:
    """A stable `argsort`. Whole numbers are sorted with their position in the low bits, which is faster."""
    bits = len(values).bit_length()
    if values.dtype.kind != "i" or (int(values.max()) - int(values.min())).bit_length() + bits > 63:
        return values.argsort(kind="stable")
    keys = (values.astype(np.int64) - values.min()) << bits | np.arange(len(values))
    keys.sort()
    return keys & ((1 << bits) - 1)


def pair_numbers(rows: pd.DataFrame) -> np.ndarray:
    """A number below `len(rows)` for each row, equal where the user and the item are."""
    items = codes_of(rows, "item")
    keys = codes_of(rows, "user") * (items.max(initial=0) + 1) + items
    del items
    order = stable_order(keys)
    keys.sort()
    numbers = np.zeros(len(rows), np.int32)
    numbers[order[1:]] = (keys[1:] != keys[:-1]).cumsum(dtype=np.int32)
    return numbers


def first_of_each(numbers: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """Mark the row of each number that comes first in `ranked`, which lists some of the rows."""
    places = np.full(len(numbers), len(ranked), np.int32)
    np.minimum.at(places, numbers[ranked], np.arange(len(ranked), dtype=np.int32))
    marked = np.zeros(len(numbers), bool)
    marked[ranked[places[places < len(ranked)]]] = True
    return marked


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
