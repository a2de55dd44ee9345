"""Telling numbers from codes, such as 007, in a column of text. It needs no library, so serving can use it too."""

import math
import re
from collections.abc import Collection

_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}", re.ASCII)  # it fits 64 bits
_CODE = re.compile(r"0\d|\+|\d{16}|\d+[eE]\d")  # a start that would not survive as a number
_AMOUNT_NAME = re.compile(r"(?:price|cost|stock|inventory|qty|quantity|amount|weight|rating)\W*$", re.IGNORECASE)


def plain_number(text: str) -> int | float | None:
    """The number that `text` spells as a program would, if it does."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if _PLAIN_NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def are_codes(column: str, numerals: Collection[str]) -> bool:
    """Whether these distinct cells would lose something as numbers, as 007 does, and as 1.10 does beside 1.1."""
    if _AMOUNT_NAME.search(column):
        return False
    if any(_CODE.match(text) for text in numerals):
        return True
    fractions = [text for text in numerals if "." in text and not text.rstrip("0").endswith(".")]
    return len({text.rstrip("0") for text in fractions}) < len(fractions)


def are_mostly_numbers(n_numbers: int, n_distinct: int) -> bool:
    """Whether a column is one of numbers with a few words, such as "on request", among its distinct values."""
    return 2 * n_numbers >= n_distinct
