"""JSON Lines and LATTICE's splits as tables, and the choice of a reader by a file's name."""

import ast
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from recbole_mm.errors import UserError
from recbole_mm.io.files import text_encoding
from recbole_mm.io.tables.columns import Columns, open_text, read_line
from recbole_mm.io.tables.compression import format_of
from recbole_mm.io.tables.delimited import Table
from recbole_mm.preparation.formats import workbooks
from recbole_mm.preparation.formats.parquet import Parquet
from recbole_mm.preparation.formats.values import strings, text_column

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".item", *workbooks.SUFFIXES)
MAX_DOCUMENT = 1 << 28  # characters of JSON that must be parsed in one piece

_HEAD_RECORDS = 2000
_CHUNK_ROWS = 4096
_OTHER_FORMATS = (".zip", ".tar", ".tgz", ".7z", ".rar", ".pkl", ".pickle", ".pt", ".npz", ".npy", ".feather")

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


@dataclass(frozen=True)
class JsonLines(Columns):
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

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        keys = {name: self.header[self.position(name)] for name in names}
        records = self._checked()
        while batch := list(islice(records, _CHUNK_ROWS)):
            lines = pd.Index([number for number, _ in batch])
            columns = {name: strings([record.get(key) for _, record in batch]) for name, key in keys.items()}
            yield pd.DataFrame({name: text_column(cells, lines) for name, cells in columns.items()})


class JsonArray(JsonLines):
    """One JSON array of objects."""

    unit = "record"

    def _records(self) -> Iterator[tuple[int, Any]]:
        return enumerate(_document(self.path, self.encoding), 1)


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


@dataclass(frozen=True)
class Opener:
    """Opens tables of any format, with the user's settings for text files."""

    encodings: Mapping[Path | None, str] = field(default_factory=dict)  # by resolved path; None stands for all others
    quoted: bool | None = None
    frames: Mapping[Path, pa.Table] = field(default_factory=dict)  # tables in memory, by the names that stand for them

    @classmethod
    def as_prepared(cls, flags: Mapping[str, Any], encoding: str | None) -> "Opener":
        """With the `flags` that `prepare` had for all files, or else with the `encoding` of the dataset's own."""
        name = next((entry for entry in flags.get("encoding", ()) if "=" not in entry), encoding)
        return cls({None: text_encoding(name)} if name else {}, flags.get("quoted"))

    def encoding(self, path: Path) -> str | None:
        return self.encodings.get(path.resolve(), self.encodings.get(None))

    def open(
        self, path: Path, is_header: Callable[[list[str]], bool], expected: str, names: Sequence[str] | None = None
    ) -> Columns:
        """`is_header`, `expected` and `names` serve delimited text and workbooks, as in `Table.open`."""
        if path in self.frames:
            return Parquet(path, self.frames[path].column_names, ds.dataset(self.frames[path]))
        encoding = self.encoding(path)
        if path.is_dir():
            if (path / "train.json").exists() or not any(path.rglob("*.parquet")):
                return LatticeSplits(path, ["user_id", "item_id", "split"], encoding)
            return Parquet.open(path)
        suffix = format_of(path)
        if suffix in _OTHER_FORMATS:
            raise UserError(
                f"{path}: {suffix} files are not read as tables. Save it as CSV, TSV, Parquet or JSON Lines."
            )
        if suffix in (".parquet", ".pq"):
            return Parquet.open(path)
        if suffix in workbooks.SUFFIXES:
            return workbooks.Sheet.open(path, is_header, expected, names)
        if suffix in (".json", ".jsonl", ".ndjson"):
            with open_text(path, encoding) as text:
                is_array = text.read(1000).lstrip().startswith("[")
            return (JsonArray if is_array else JsonLines)(path, [], encoding).with_header()
        table = Table.open(path, is_header, expected, encoding=encoding, names=names)
        if self.quoted is None or len(table.separator) > 1:
            return replace(table, unescapes=not table.quoted)
        return replace(table, quoted=self.quoted)
