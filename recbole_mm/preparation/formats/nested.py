"""Nested records as a flat table. A field is named by its dotted path, and a list on the way gives a row each."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.io.tables.columns import ALL_NAMES, Columns, plain

Keys = tuple[str, ...]

RECORD = "{...}"  # the cell of a field that holds a record in this row


@dataclass(frozen=True)
class Field:
    """A place in the records."""

    keys: Keys
    lists: tuple[Keys, ...] = ()  # the lists of records on the way, the outermost first
    is_list: bool = False  # of plain values
    is_whole: bool = False  # whatever it holds is wanted, as one text

    @property
    def name(self) -> str:
        return ".".join(self.keys)


def value_at(value: Any, keys: Keys) -> Any:
    """Follow the `keys` into a record. A list on the way gives a list of values."""
    for depth, key in enumerate(keys):
        if isinstance(value, list):
            return [value_at(element, keys[depth:]) for element in value]
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def innermost(lists: Sequence[Keys], keys: Keys) -> Keys:
    """The last of the `lists` that lies on the way to `keys`, or the empty path of the record itself."""
    return max((path for path in lists if keys[: len(path)] == path), key=len, default=())


@dataclass(frozen=True)
class Nested(Columns):
    """A table whose cells may hold records and lists."""

    @abstractmethod
    def fields(self) -> list[Field]:
        """The places that hold plain values, or lists of them."""

    @abstractmethod
    def field_chunks(self, fields: Mapping[str, Field], lists: Sequence[Keys]) -> Iterator[pd.DataFrame]:
        """As `chunks`, with a row for each element of the `lists`. An empty list keeps one row."""

    def whole_field(self, name: str) -> Field:
        return Field((self.header[self.position(name)],), is_whole=True)


@dataclass(frozen=True)
class Unnested(Columns):
    source: Nested
    fields: Sequence[Field]  # one for each name of the header
    lists: Sequence[Keys]

    @classmethod
    def of(cls, source: Nested, fields: Sequence[Field], lists: Sequence[Keys] = ()) -> "Unnested":
        return cls(source.path, [field.name for field in fields], source, fields, lists)

    @property
    def unit(self) -> str:  # type: ignore[override]
        return self.source.unit

    @property
    def usable_names(self) -> list[str]:
        unusable = set(self.source.names) - set(self.source.usable_names)
        return [name for name in super().usable_names if name not in unusable]

    def field(self, name: str) -> Field:
        return self.fields[self.position(name)]

    def position(self, name: str) -> int:
        if name not in self and (
            inner := [other for other in self.names if plain(other).startswith(f"{plain(name)}.")]
        ):
            raise UserError(
                f"{self.path}: {name} holds records. Name one of their fields: {listing(inner, ALL_NAMES)}."
            )
        return super().position(name)

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self.source.field_chunks({name: self.field(name) for name in names}, self.lists)


def lists_to(field: Field) -> list[Keys]:
    """The lists that must give a row each, so that `field` has one value in a row."""
    return [*field.lists, field.keys] if field.is_list else list(field.lists)
