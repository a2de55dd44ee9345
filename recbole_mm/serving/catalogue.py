"""The columns of a run's items, such as title, category and price, and the conditions that filter by them."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from recbole_mm.errors import UserError, listing, suggestion

Cell = str | float | None
Where = Mapping[str, Any] | str | Iterable[str]

_BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
_SIGNS = {">=": "min", "<=": "max", "!=": "not", ">": "above", "<": "below", "~": "has", "=": "is"}


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise UserError(f"where: {name} holds numbers, and {str(value)[:50]!r} is none.") from None


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: list[Cell]  # [I]

    @cached_property
    def is_numeric(self) -> bool:
        return not any(isinstance(cell, str) for cell in self.cells)

    def _key(self, value: Any) -> str | float:
        return _number(self.name, value) if self.is_numeric else str(value).casefold()

    @cached_property
    def _keys(self) -> dict[Any, int]:
        distinct = dict.fromkeys(self._key(cell) for cell in self.cells if cell is not None)
        return {key: code for code, key in enumerate(distinct)}

    @cached_property
    def codes(self) -> np.ndarray:
        """[I]: equal numbers for equal cells, whatever their letter case, and -1 for an empty one."""
        return np.array([-1 if cell is None else self._keys[self._key(cell)] for cell in self.cells], np.int32)

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.array(self.cells, float)

    def cells_of(self, items: np.ndarray) -> np.ndarray:
        return np.array([self.cells[item] for item in items.ravel().tolist()], object).reshape(items.shape)

    def passes(self, test: str, value: Any) -> np.ndarray:
        if test in _BOUNDS:
            if not self.is_numeric:
                raise UserError(f"where: {self.name} holds text, so it has no {test}.")
            return _BOUNDS[test](self._numbers, _number(self.name, value))
        chosen = np.zeros(len(self._keys) + 1, bool)
        if test == "has":
            part = str(value).casefold()
            chosen[:-1] = [part in str(key) for key in self._keys]
        elif test in ("is", "not"):
            values = value if isinstance(value, list | tuple | set) else [value]
            codes = (-1 if one is None else self._keys.get(self._key(one)) for one in values)
            chosen[[code for code in codes if code is not None]] = True
        else:
            raise UserError(f"where: {self.name} cannot be tested by {test[:50]!r}. Choose {listing(_SIGNS.values())}.")
        return chosen[self.codes] ^ (test == "not")

    def within_cap(self, items: np.ndarray, kept: np.ndarray, cap: int) -> np.ndarray:
        """Of the `kept` places of lists [n, k], those with fewer than `cap` kept ones of their value before them."""
        codes = np.where(kept, self.codes[items], -1)
        order = codes.argsort(axis=1, stable=True)
        ordered, places = np.take_along_axis(codes, order, 1), np.arange(codes.shape[1])
        starts = np.maximum.accumulate(places * (np.diff(ordered, prepend=-2) != 0), axis=1)
        result = np.empty_like(kept)
        np.put_along_axis(result, order, (places - starts < cap) | (ordered < 0), 1)
        return kept & result


@dataclass(frozen=True, eq=False)
class Catalogue:
    columns: dict[str, Column]

    @classmethod
    def of(cls, cells: Mapping[str, list[Cell]]) -> Self:
        return cls({name: Column(name, values) for name, values in cells.items()})

    def column(self, name: str, option: str) -> Column:
        found = self.columns.get(name) or next(
            (c for c in self.columns.values() if c.name.lower() == name.lower()), None
        )
        if found is None:
            has = f"They have: {listing(self.columns)}." if self.columns else "`prepare --items` gives them some."
            raise UserError(
                f"{option}: the items have no column {name[:50]!r}.{suggestion(name[:50], self.columns)} {has}"
            )
        return found

    def updated(self, rows: Mapping[int, Mapping[str, Cell]], n_items: int) -> Self:
        """A longer catalogue, in which some items have other cells."""
        cells = {name: column.cells + [None] * (n_items - len(column.cells)) for name, column in self.columns.items()}
        for item, row in rows.items():
            for name, cell in row.items():
                if name not in cells:
                    cells[name] = [None] * n_items
                cells[name][item] = cell
        return self.of(cells)

    def _parsed(self, text: str) -> tuple[Column, str, Any]:
        if not (match := re.fullmatch(f"(.+?)({'|'.join(_SIGNS)})(.*)", text, re.DOTALL)):
            raise UserError(f"where: write a condition as category=Kitchen or price<=20, not as {text[:50]!r}.")
        column, test, value = self.column(match[1].strip(), "where"), _SIGNS[match[2]], match[3].strip()
        if test in ("is", "not"):  # "a,b" is either of two values, or one with a comma
            return column, test, [part.strip() or None for part in value.split(",") + [value] * (not column.is_numeric)]
        return column, test, value

    def passing(self, where: Where) -> Iterable[np.ndarray]:
        """For each condition, the items [I] that meet it."""
        if not isinstance(where, Mapping):
            conditions = list(map(self._parsed, [where] if isinstance(where, str) else where))
        else:
            tests = {name: wanted if isinstance(wanted, Mapping) else {"is": wanted} for name, wanted in where.items()}
            conditions = [
                (self.column(name, "where"), test, tests[name][test]) for name in tests for test in tests[name]
            ]
        return (column.passes(test, value) for column, test, value in conditions)
