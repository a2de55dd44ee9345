"""JSON Lines, JSON documents and LATTICE's splits as tables."""

import ast
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.tables.columns import open_text, read_line
from recbole_mm.preparation.formats.nested import RECORD, Field, Keys, Nested, innermost, value_at
from recbole_mm.preparation.formats.values import strings, text_column

MAX_DOCUMENT = 1 << 28  # characters of JSON that must be parsed in one piece

_HEAD_RECORDS = 2000
_CHUNK_ROWS = 4096
_MAX_DEPTH = 10  # of the fields that have a name

# Numbers stay text, so that the id 1e3 is not the id 1000.
_decode = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda name: "" if name == "NaN" else name
).decode


def _document(path: Path, encoding: str | None) -> Any:
    with open_text(path, encoding) as file:
        text = file.read(MAX_DOCUMENT + 1)
    if len(text) > MAX_DOCUMENT:
        raise UserError(
            f"{path} is one JSON document of more than {MAX_DOCUMENT:,} characters. Write it as JSON Lines."
        )
    try:
        return _decode(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def _fields_in(value: Any, keys: Keys, lists: tuple[Keys, ...]) -> Iterator[Field]:
    if isinstance(value, dict) and len(keys) < _MAX_DEPTH:
        for key, inner in value.items():
            yield from _fields_in(inner, (*keys, str(key)), lists)
    elif isinstance(value, list) and any(isinstance(element, dict) for element in value):
        for element in value:
            if isinstance(element, dict):
                yield from _fields_in(element, keys, (*lists, keys))
    else:
        yield Field(keys, lists, is_list=isinstance(value, list))


def _unnested(records: list[Any], lists: Sequence[Keys]) -> tuple[dict[Keys, list[Any]], np.ndarray]:
    """For each row, its record and its element of each of the `lists`; and the position of its record."""
    levels, positions = {tuple[str, ...](): records}, np.arange(len(records))
    for path in lists:
        outer = innermost(list(levels), path)
        values = (value_at(record, path[len(outer) :]) for record in levels[outer])
        elements = [(value or [None]) if isinstance(value, list) else [value] for value in values]
        parents = np.repeat(np.arange(len(elements)), list(map(len, elements)))
        levels = {keys: [level[row] for row in parents.tolist()] for keys, level in levels.items()}
        levels[path] = [element for own in elements for element in own]
        positions = positions[parents]
    return levels, positions


@dataclass(frozen=True)
class JsonLines(Nested):
    """An object a line, in JSON or, like Amazon's 2014 metadata, as a Python literal."""

    encoding: str | None

    def with_header(self, n_records: int | None = _HEAD_RECORDS) -> "JsonLines":
        keys = dict.fromkeys(str(key) for _, record in islice(self._checked(), n_records) for key in record)
        if not keys:
            raise UserError(f"{self.path} has no rows.")
        return replace(self, header=list(keys))

    def _records(self) -> Iterator[tuple[int, Any]]:
        parse: Callable[[str], Any] | None = None
        with open_text(self.path, self.encoding) as file:
            for number, line in enumerate(iter(lambda: read_line(file, self.path), ""), 1):
                self.limit_rows(number)
                if line := line.strip():
                    parse = parse or (ast.literal_eval if line.startswith("{'") else _decode)
                    try:
                        yield number, parse(line)
                    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
                        raise UserError(
                            f"{self.path}, line {number}: not one whole JSON object: {line[:60]!r}."
                        ) from error

    def _checked(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in self._records():
            if not isinstance(record, dict):
                raise UserError(f"{self.path}, {self.unit} {number}: not a JSON object.")
            yield number, record

    def fields(self) -> list[Field]:
        found: dict[Keys, Field] = {}
        for _, record in islice(self._checked(), _HEAD_RECORDS):
            for field in _fields_in(record, (), ()):
                if field.keys not in found or field.is_list:
                    found[field.keys] = field
        # A null or an empty list in one record may be a record in another.
        records = {keys[:depth] for keys in found for depth in range(len(keys))}
        return [field for field in found.values() if field.keys not in records]

    def field_chunks(self, fields: Mapping[str, Field], lists: Sequence[Keys]) -> Iterator[pd.DataFrame]:
        records = self._checked()
        while batch := list(islice(records, _CHUNK_ROWS)):
            levels, positions = _unnested([record for _, record in batch], lists)
            lines = pd.Index([number for number, _ in batch])[positions]
            columns = {}
            for name, field in fields.items():
                outer = innermost(lists, field.keys)
                keys = field.keys[len(outer) :]
                values = [value_at(record, keys) for record in levels[outer]]
                if not field.is_whole:
                    values = [RECORD if isinstance(value, dict) else value for value in values]
                columns[name] = text_column(strings(values), lines)
            yield pd.DataFrame(columns)

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self.field_chunks({name: self.whole_field(name) for name in names}, ())


class JsonDocument(JsonLines):
    """One JSON array of objects, or one object that holds them."""

    unit = "record"

    def _records(self) -> Iterator[tuple[int, Any]]:
        content = _document(self.path, self.encoding)
        return enumerate(content if isinstance(content, list) else [content], 1)


class LatticeSplits(JsonLines):
    """A folder with LATTICE's train.json, val.json and test.json, each of which maps users to lists of items."""

    unit = "pair"

    def _records(self) -> Iterator[tuple[int, Any]]:
        numbers = count(1)
        for part in ("train", "val", "test"):
            path = self.path / f"{part}.json"
            if not path.is_file():
                raise UserError(
                    f"{self.path} is a folder, so it needs Parquet files or LATTICE's splits, and has no {path.name}."
                )
            lists = _document(path, self.encoding)
            if not isinstance(lists, dict) or not all(isinstance(items, list) for items in lists.values()):
                raise UserError(f"{path} must map each user to a list of items.")
            for user, items in lists.items():
                yield from ((next(numbers), {"user_id": user, "item_id": item, "split": part}) for item in items)
