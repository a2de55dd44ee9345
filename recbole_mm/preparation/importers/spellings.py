"""Ids that a spreadsheet or a dataframe has changed on the way, and cells that are not one id."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.tables.cells import substituted
from recbole_mm.io.tables.columns import RECIPES, Columns

_ROUNDED = r"-?\d(?:[.,]\d*[eE]\+?|[eE]\+)\d+"  # but not 1e3, which a hexadecimal id can be
_ZERO_DECIMALS = r"^(-?\d+)[.,]0+$"
_NUMBERED = r"[^\s,;|]*\d[^\s,;|]*"
_RECORD = r"""\[?\s*\{(?:\s*["'].*["']\s*:|\w+=|\.\.\.\})"""
_SAMPLE = 1000
_LIST = rf"{_NUMBERED}(?:[\s,;|]+{_NUMBERED})+"


def checked_ids(table: Columns, ids: pd.Series) -> pd.Series:
    """Check a whole column of ids, indexed by line."""
    table.refuse(
        table.ids(ids).str.fullmatch(_ROUNDED),
        f"{ids.name} was stored as a number and may have lost digits; export the ids as text",
        ids,
    )
    whole = substituted(ids, _ZERO_DECIMALS, r"\1")
    if (whole != ids).any() and (twice := whole.duplicated() & ~ids.duplicated()).any():
        first = ids[whole == whole[twice].iloc[0]].iloc[0]
        table.refuse(twice, f"{ids.name} has {first!r} in a second spelling; write each id in one way", ids)
    return ids


def refuse_lists(table: Columns, items: pd.Series, rows: int, users: int) -> None:
    """Refuse distinct `items` that are mostly lists. An id with a space in it recurs, as a list hardly does."""
    lists = items.str.contains(r"[\s,;|]") if rows == users > 1 else items.str.fullmatch(_LIST)
    if lists.sum() > rows / 2:
        advice = "name what stands between the ids, as in --item_separator=' ', or give --item_separator=none"
        table.refuse(lists, f"the cells of {items.name} hold lists; {advice}", items)


def refuse_records(table: Columns, ids: pd.Series) -> None:
    """Refuse cells that hold whole records, as a column of JSON in a CSV file does."""
    advice = f"name a field by its dotted path, in a JSON or Parquet file ({RECIPES})"
    table.refuse(ids.str.match(_RECORD), f"{ids.name} holds records and not ids; {advice}", ids)


def refuse_marked_items(table: Columns, items: pd.Series) -> None:
    """Refuse lists whose entries are an item with its label or count, such as N7-0 and N7-1, or 12:3."""
    sample = items.iloc[:_SAMPLE]
    are_labelled = sample.str.fullmatch(r".+[-_|][01]").all() and sample.str[-1].nunique() == 2
    if are_labelled or sample.str.fullmatch(r"[^:]+:-?\d{1,3}(?:\.\d+)?").all():
        cause = f"each entry of {items.name} ends in a label or a count; give those a column first ({RECIPES})"
        table.refuse(sample != "", cause, sample)


def _original(text: str) -> str:
    """What an id was, if it has since been read as a number or in the wrong encoding."""
    if number := re.fullmatch(r"0*(-?\d+)(?:[.,]0+)?", text):
        return number[1]
    for encoding in () if text.isascii() else ("cp1252", "latin-1"):
        with suppress(UnicodeError):
            return text.encode(encoding).decode()
    return text


def refuse_respelt(path: Path, ids: Iterable[str], known: Iterable[str], where: str = "the interactions") -> None:
    """Refuse an id of a file that fails to match one of the `known` only through its spelling."""
    ours, theirs = set(ids), set(known)
    unmatched = {_original(text): text for text in sorted(theirs - ours)}
    for text in sorted(ours - theirs) if unmatched else ():
        if (other := unmatched.get(_original(text))) is not None:
            advice = "Write each id in one way" if (text + other).isascii() else "Give each file's --encoding=FILE=NAME"
            raise UserError(f"{path} has the id {text!r} where {where} have {other!r}. {advice}.")
