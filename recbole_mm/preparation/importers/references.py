"""Whether what a log's item column holds are items, and not keys of lines, placeholders or names of buttons."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.io.kinds import words
from recbole_mm.io.tables.columns import ALL_NAMES, Columns

# No catalogue has such an id.
NO_ID = (
    r"NULL|NaN|\\N|[-?]|(?i:\((?:not set|none|null|other|empty|blank|unknown|not provided|direct)\)|<(?:na|null|nil)>"
    r"|#?n/a|#(?:ref|value)!|undefined|\[object object\])"
)
_PERHAPS_NO_ID = r"(?i)null|none|nan|na|nil|unknown|missing|not[ _]set|-1"

_MIN_ROWS = 50  # fewer rows may all differ by chance
_ON_ITEMS = re.compile(r"item|product|cart|purchas|buy|order|like|rat(?:e|ing)|play|watch")
_ON_OTHER_THINGS = re.compile(
    r"\bsort|filter|categor|collection|search|query|log ?in|log ?out|sign|session|scroll|page"
)
_NEARLY_NONE = 0.05
_FEW_REPEATS = 0.85  # distinct ids for each row


def _counts(ids: pd.Categorical) -> np.ndarray:
    return np.bincount(ids.codes[ids.codes >= 0], minlength=len(ids.categories))


def _are_codes(ids: pd.Index) -> np.ndarray:
    """Mark the ids that have a digit, and are neither words nor addresses."""
    return np.asarray(ids.str.contains(r"\d") & ~ids.str.contains(r"\s|^/|://"), bool)


def placeholder_items(items: pd.Categorical) -> list[str]:
    """The ids that stand for no item. `null` or `0` can be an item's id, so these must stand out from the others."""
    counts = _counts(items)
    ids, counts = items.categories[counts > 0], counts[counts > 0]
    is_certain = np.asarray(ids.str.fullmatch(NO_ID), bool)
    is_doubtful = np.asarray(ids.str.fullmatch(_PERHAPS_NO_ID), bool)
    is_zero = np.asarray(ids == "0") & ("1" not in ids)  # ids that count from 0 go on with 1
    is_ordinary = ~(is_certain | is_doubtful | is_zero)
    if counts.sum() < _MIN_ROWS or not is_ordinary.any():
        return ids[is_certain].tolist()
    is_busiest = counts > counts[is_ordinary].max()
    others_have_digits = np.mean(ids[is_ordinary].str.contains(r"^[^-].*\d|^\d")) > 1 - _NEARLY_NONE
    return ids[is_certain | (is_doubtful & (others_have_digits | is_busiest)) | (is_zero & is_busiest)].tolist()


def kinds_without_items(kinds: pd.Categorical, items: pd.Categorical, kept: Collection[str]) -> list[str]:
    """The kinds of events that refer to something else, as a change of the sort order refers to `price`.

    The references of such a kind hardly occur in the log's main kind. They are also words where the main kind has
    codes, or the kind has a name like `search`. The kinds in `kept` are known to concern items.
    """
    names, has_both = kinds.categories.tolist(), (kinds.codes >= 0) & (items.codes >= 0)
    kind_codes, item_codes = kinds.codes[has_both], items.codes[has_both]
    sizes = np.bincount(kind_codes, minlength=len(names))
    if np.count_nonzero(sizes) < 2:
        return []
    speaks_of_items = np.array([bool(_ON_ITEMS.search(words(name))) for name in names])
    speaks_of_other = np.array([bool(_ON_OTHER_THINGS.search(words(name))) for name in names])
    speaks_of_other &= np.array([not re.search("item|product", words(name)) for name in names])
    main = max(np.flatnonzero(sizes), key=lambda code: (not speaks_of_other[code], speaks_of_items[code], sizes[code]))
    in_main = np.bincount(item_codes[kind_codes == main], minlength=len(items.categories)) > 0

    def share_of_rows(marked_items: np.ndarray) -> np.ndarray:
        return np.bincount(kind_codes[marked_items[item_codes]], minlength=len(names)) / np.maximum(sizes, 1)

    shared, coded = share_of_rows(in_main), share_of_rows(_are_codes(items.categories))
    has_other_form = (coded[main] > 1 - _NEARLY_NONE) & (coded < 0.5)
    is_suspect = (sizes > 0) & (shared < _NEARLY_NONE) & (has_other_form | (speaks_of_other & (sizes >= _MIN_ROWS)))
    folded, foreign = {name.casefold() for name in kept}, []
    for code in np.flatnonzero(is_suspect):
        # Few of the items that are viewed are bought, but most that are bought were viewed.
        in_kind = np.bincount(item_codes[kind_codes == code], minlength=len(items.categories)) > 0
        if share_of_rows(in_kind)[main] < _NEARLY_NONE and names[code].casefold() not in folded:
            foreign.append(names[code])
    return foreign


def _are_line_numbers(ids: pd.Categorical) -> bool:
    """Whether the ids count up in the file, and start again at 1 for each order."""
    if not ids.categories.str.fullmatch(r"\d{1,3}").all():
        return False
    numbers = ids.categories.astype(int).to_numpy()[ids.codes]
    return bool(np.mean((np.diff(numbers) == 1) | (numbers[1:] == 1)) > 1 - _NEARLY_NONE)


def refuse_keys_of_lines(table: Columns, ids: pd.Categorical, column: str, role: str, has_rival: bool) -> None:
    """Refuse a column of users or items in which no id comes twice, since nothing could be learnt from it.

    If it `has_rival`, another column with a fitting name, a few repeats do not save it: a refund may repeat its line.
    """
    counts = _counts(ids)
    rows, distinct = counts.sum(), np.count_nonzero(counts)
    looks_like_key = has_rival and (distinct >= rows * _FEW_REPEATS or _are_line_numbers(ids))
    if rows >= _MIN_ROWS and (distinct == rows or looks_like_key):
        others = [name for name in table.names if name != column]
        raise UserError(
            f"{table.path}: {column} has {distinct:,} values in {rows:,} rows, so it is the key of a line and not "
            f"the {role}. Name the right column with --{role}_column: {listing(others, ALL_NAMES)}."
        )
