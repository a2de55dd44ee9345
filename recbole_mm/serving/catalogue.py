"""The columns of a run's items, such as title, category and price, and the conditions that filter by them.

A filter fails closed: a condition that could mean two things is refused, and an item whose cell is out of date meets
no condition on that column.
"""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self
from unicodedata import normalize

import numpy as np

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.tables.numerals import are_codes, are_mostly_numbers, plain_number

Cell = str | float | None
Where = Mapping[str, Any] | str | Iterable[str]

_EMPTY = -1  # the code of an empty cell
_BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
_TEST_BY_SIGN = {">=": "min", "<=": "max", "!=": "not", ">": "above", "<": "below", "~": "has", "=": "is"}
_WRITTEN_CONDITION = re.compile(f"(?P<column>.+?)(?P<sign>{'|'.join(_TEST_BY_SIGN)})(?P<value>.*)", re.DOTALL)
_MOST_PARTS = 8  # of one value with commas, within a written list of values
_QUOTED_LENGTH = 50  # of a user's text in a message


def _quoted(value: object) -> str:
    return repr(str(value)[:_QUOTED_LENGTH])


def _folded(text: str) -> str:
    """Text without what makes no difference to a condition: letter case, outer spaces and the form of accents."""
    return normalize("NFC", text.strip().casefold())


def _folded_name(name: str) -> str:
    """The same for "In Stock", "in_stock" and "inStock"."""
    return re.sub(r"[\s_-]", "", _folded(name))


def _spelling(value: object) -> str:
    """Any value as folded text. The number 5.0 is spelt "5"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return _folded(str(value))


def _as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else number


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _with_numbers_read(name: str, cells: list[Cell]) -> list[Cell]:
    """Turn text such as "4.5" into numbers, unless the column is one of words or of codes. "on request" stays text."""
    distinct = set(cells) - {None}
    texts = {cell for cell in distinct if isinstance(cell, str)}
    numbers = {text: number for text in texts if (number := plain_number(text)) is not None}
    n_words = len(texts) - len(numbers)
    if not numbers or not are_mostly_numbers(len(distinct) - n_words, len(distinct)) or are_codes(name, numbers):
        return cells
    if any(isinstance(number, float) for number in numbers.values()):
        numbers = {text: float(number) for text, number in numbers.items()}
    return [numbers.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]


@dataclass(frozen=True, eq=False)
class Column:
    """One cell for each item. Tests are made on the distinct values, and `codes` carries the results to the items."""

    name: str
    cells: list[Cell]  # [I]
    outdated: np.ndarray | None = None  # [I], the items that the latest feed of this column does not list

    @cached_property
    def _code_of(self) -> dict[str | float, int]:
        """The distinct values, numbered. Text is folded."""
        keys = dict.fromkeys(self._key(cell) for cell in dict.fromkeys(self.cells) if cell is not None)
        return {key: code for code, key in enumerate(keys)}

    @staticmethod
    def _key(cell: str | float) -> str | float:
        return _folded(cell) if isinstance(cell, str) else cell

    @cached_property
    def codes(self) -> np.ndarray:
        """[I]: equal numbers for equal cells, whatever their letter case, and -1 for an empty one."""
        codes = [_EMPTY if cell is None else self._code_of[self._key(cell)] for cell in self.cells]
        return np.array(codes, np.int32)

    @cached_property
    def _numbers(self) -> np.ndarray:
        """Each distinct value as a number, or NaN."""
        return np.array([plain_number(key) if isinstance(key, str) else key for key in self._code_of], float)

    @cached_property
    def _spellings(self) -> list[str]:
        """Each distinct value as text."""
        return [key if isinstance(key, str) else _spelling(key) for key in self._code_of]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column has ranges. A word among its numbers lies in none."""
        return are_mostly_numbers(int(np.isfinite(self._numbers).sum()), len(self._numbers))

    @cached_property
    def _has_only_numbers(self) -> bool:
        return bool(self._code_of) and not any(isinstance(key, str) for key in self._code_of)

    @cached_property
    def has_fractions(self) -> bool:
        return bool((self._numbers % 1 > 0).any())

    def prepare(self) -> None:
        """Compute now what the first condition would wait for."""
        _ = self.codes, self._spellings, self.is_numeric, self._has_only_numbers, self.has_fractions

    def has_value(self, value: str | float) -> bool:
        return self._key(value) in self._code_of

    def cells_of(self, items: np.ndarray) -> np.ndarray:
        return np.array([self.cells[item] for item in items.ravel().tolist()], object).reshape(items.shape)

    def passes(self, test: str, value: Any) -> np.ndarray:
        """[I]: the items that pass one test."""
        passing = np.zeros(len(self._code_of) + 1, bool)  # by code; the last place is that of `_EMPTY`
        if test in _BOUNDS:
            passing[:-1] = self._within(test, value)
        elif test == "has":
            passing[:-1] = self._containing(value)
        elif test == "is":
            passing[self._codes_equal_to(value)] = True
        elif test == "not":
            passing[:] = True
            passing[self._codes_equal_to(value)] = False
        else:
            tests = listing(_TEST_BY_SIGN.values())
            raise UserError(f"where: {self.name} cannot be tested by {_quoted(test)}. Choose {tests}.")
        if self.outdated is None:
            return passing[self.codes]
        return passing[self.codes] & ~self.outdated

    def _no_number(self, value: object) -> UserError:
        return UserError(f"where: {self.name} holds numbers, and {_quoted(value)} is none.")

    def _within(self, bound: str, value: Any) -> np.ndarray:
        if not self.is_numeric:
            raise UserError(f"where: {self.name} holds text, so it has no {bound}.")
        if (number := _as_number(value)) is None:
            raise self._no_number(value)
        return _BOUNDS[bound](self._numbers, number)

    def _containing(self, value: Any) -> list[bool]:
        if value is None or _is_collection(value):
            raise UserError(f"where: `has` takes one piece of text to look for in {self.name}.")
        part = _spelling(value)
        return [part in spelling for spelling in self._spellings]

    def _codes_equal_to(self, wanted: Any) -> list[int]:
        """The codes of one value or several. A cell of text is compared as text, and a number as a number."""
        codes = []
        for value in wanted if _is_collection(wanted) else [wanted]:
            if value is None:
                codes.append(_EMPTY)
                continue
            number = _as_number(value)
            if number is None and self._has_only_numbers:
                raise self._no_number(value)
            codes += [self._code_of[key] for key in (_spelling(value), number) if key in self._code_of]
        return codes

    def within_cap(self, items: np.ndarray, kept: np.ndarray, cap: int) -> np.ndarray:
        """Of the `kept` places of lists [n, k], those with fewer than `cap` kept ones of their value before them."""
        codes = np.where(kept, self.codes[items], _EMPTY)
        # A stable sort puts each value's places side by side, best first. A place then counts from its group's start.
        order = codes.argsort(axis=1, stable=True)
        grouped = np.take_along_axis(codes, order, axis=1)
        places = np.arange(codes.shape[1])
        starts_group = np.diff(grouped, prepend=grouped[:, :1]) != 0
        group_starts = np.maximum.accumulate(np.where(starts_group, places, 0), axis=1)
        fits = np.empty_like(kept)
        np.put_along_axis(fits, order, (places - group_starts < cap) | (grouped == _EMPTY), axis=1)
        return kept & fits

    def updated(self, changes: Mapping[int, Cell], n_items: int) -> Self:
        """The column of `n_items` items, in which some have other cells."""
        n_added = n_items - len(self.cells)
        cells = self.cells + [None] * n_added
        for item, cell in changes.items():
            is_nan = isinstance(cell, float) and math.isnan(cell)
            cells[item] = None if is_nan else cell
        outdated = None
        if self.outdated is not None:
            outdated = np.pad(self.outdated, (0, n_added))
            outdated[list(changes)] = False
        if changes and not self._holds_codes():
            cells = _with_numbers_read(self.name, cells)
        return type(self)(self.name, cells, outdated)

    def _holds_codes(self) -> bool:
        numerals = [cell for cell in set(self.cells) if isinstance(cell, str) and plain_number(cell) is not None]
        return self.is_numeric and are_codes(self.name, numerals)

    def current_only_for(self, items: Collection[int]) -> Self:
        """The column in which all other items are outdated. They lose their numbers, and keep their text to show."""
        outdated = np.ones(len(self.cells), bool)
        outdated[list(items)] = False
        cells = [
            None if is_outdated and not isinstance(cell, str) else cell
            for cell, is_outdated in zip(self.cells, outdated.tolist(), strict=True)
        ]
        return type(self)(self.name, cells, outdated)


class Condition(NamedTuple):
    column: Column
    test: str
    value: Any


def _refuse_ambiguous_comma(column: Column, text: str) -> None:
    """1,5 may be two values or one and a half, and 1,200 may be two values or twelve hundred."""
    if not (column.is_numeric and re.fullmatch(r"-?\d+,\d+", text)):
        return
    may_mark_thousands = len(text.partition(",")[2]) == 3 and column.has_value(float(text.replace(",", "")))
    if column.has_fractions or may_mark_thousands:
        raise UserError(
            f"where: {_quoted(text)} may be one number or two for {column.name}. "
            "Write one as in 1234.5, and two with a space after the comma."
        )


def _written_values(column: Column, text: str) -> list[str | None]:
    """The values in "a,b". A value of the column may itself have commas, and any value may stand in quotes."""
    if text.startswith("=") and not column.has_value(text):
        raise UserError(f"where: write {column.name}=VALUE or {column.name}!=VALUE, with one equals sign.")
    _refuse_ambiguous_comma(column, text)
    parts = text.split(",")
    values: list[str | None] = [part.strip() or None for part in parts]
    spans = [
        ",".join(parts[start:end]).strip()
        for start in range(len(parts))
        for end in range(start + 1, min(start + _MOST_PARTS, len(parts)) + 1)
    ]
    for span in [text, *spans]:
        values += [value for value in (span, span.strip("\"'")) if column.has_value(value)]
    return values


@dataclass(frozen=True, eq=False)
class Catalogue:
    columns: dict[str, Column]

    @classmethod
    def of(cls, cells: Mapping[str, list[Cell]]) -> Self:
        return cls({name: Column(name, _with_numbers_read(name, values)) for name, values in cells.items()})

    def own_name(self, name: str) -> str:
        """The name under which the catalogue has this column, such as "stock" for "Stock". Else `name` itself."""
        if name in self.columns:
            return name
        folded = _folded_name(name)
        return next((own for own in self.columns if _folded_name(own) == folded), name)

    def column(self, name: str, option: str) -> Column:
        """The column that an `option` of a request names."""
        if found := self.columns.get(self.own_name(name)):
            return found
        nearest = suggestion(name[:_QUOTED_LENGTH], self.columns)
        others = f"They have: {listing(self.columns)}." if self.columns else "`prepare --items` gives them some."
        raise UserError(f"{option}: the items have no column {_quoted(name)}.{nearest} {others}")

    def updated(self, rows: Mapping[int, Mapping[str, Cell]], n_items: int) -> Self:
        """The catalogue of `n_items` items, in which some have other cells."""
        widened = type(self)(dict(self.columns))
        own_names: dict[str, str] = {}
        for name in dict.fromkeys(name for row in rows.values() for name in row):
            own = own_names[name] = widened.own_name(name)
            widened.columns.setdefault(own, Column(own, []))
        changes: dict[str, dict[int, Cell]] = {own: {} for own in widened.columns}
        for item, row in rows.items():
            for name, cell in row.items():
                changes[own_names[name]][item] = cell
        return type(self)({own: column.updated(changes[own], n_items) for own, column in widened.columns.items()})

    def current_only_for(self, listed: Mapping[str, Collection[int]]) -> Self:
        """The catalogue in which, for each of these columns, all but the `listed` items are outdated."""
        changed = {name: self.columns[name].current_only_for(items) for name, items in listed.items()}
        return type(self)(self.columns | changed)

    def passing(self, where: Where) -> list[np.ndarray]:
        """For each condition, the items [I] that meet it."""
        if isinstance(where, Mapping):
            conditions = [each for name, tests in where.items() for each in self._mapped_conditions(name, tests)]
        elif isinstance(where, str):
            conditions = [self._written_condition(where)]
        else:
            conditions = [self._written_condition(text) for text in where]
        return [column.passes(test, value) for column, test, value in conditions]

    def _mapped_conditions(self, name: str, tests: Any) -> list[Condition]:
        """From an entry such as "category": "Kitchen" or "price": {"min": 5, "max": 20}."""
        column = self.column(name, "where")
        if not isinstance(tests, Mapping):
            return [Condition(column, "is", tests)]
        if not tests:
            raise UserError(f"where: {column.name} is given no test. Choose {listing(_TEST_BY_SIGN.values())}.")
        return [Condition(column, test, value) for test, value in tests.items()]

    def _written_condition(self, text: str) -> Condition:
        """From text such as "price<=20"."""
        if not (match := _WRITTEN_CONDITION.fullmatch(text)):
            raise UserError(f"where: write a condition as category=Kitchen or price<=20, not as {_quoted(text)}.")
        column = self.column(match["column"].strip(), "where")
        test, value = _TEST_BY_SIGN[match["sign"]], match["value"].strip()
        if test in ("is", "not"):
            return Condition(column, test, _written_values(column, value))
        return Condition(column, test, value)
