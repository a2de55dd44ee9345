"""JSON Lines, Parquet and LATTICE's splits as tables, and the choice of a reader by a file's name."""

import ast
import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recbole_mm.data.columns import Columns, open_text, read_line
from recbole_mm.data.tables import Table
from recbole_mm.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".item")
MAX_DOCUMENT = 1 << 28  # characters of JSON that must be parsed in one piece

_HEAD_RECORDS = 2000
_CHUNK_ROWS = 4096
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".zip", ".pkl", ".pickle", ".pt", ".npz", ".npy", ".feather")

# Numbers stay text, so that the id 1e3 is not the id 1000.
_decode = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda name: "" if name == "NaN" else name
).decode


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict):
        return ", ".join(map(_as_text, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


def _strings(values: Sequence[Any]) -> pa.Array:
    # Scraped text can hold half of a surrogate pair, which has no UTF-8 form.
    return pa.array([_as_text(value).encode(errors="replace") for value in values], pa.large_string())


def _text_column(cells: pa.Array | pa.ChunkedArray, lines: pd.Index) -> pd.Series:
    """Wrap Arrow strings, without the space around them. A null is an empty cell."""
    return pd.Series(pd.arrays.ArrowStringArray(pc.utf8_trim_whitespace(cells.fill_null(""))), lines)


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

    def with_header(self) -> "JsonLines":
        keys = dict.fromkeys(str(key) for _, record in islice(self._checked(), _HEAD_RECORDS) for key in record)
        if not keys:
            raise UserError(f"{self.path} has no rows.")
        return replace(self, header=list(keys))

    def _records(self) -> Iterator[tuple[int, Any]]:
        parse: Callable[[str], Any] | None = None
        with open_text(self.path, self.encoding) as file:
            for number, line in enumerate(iter(lambda: read_line(file, self.path), ""), 1):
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
            columns = {name: _strings([record.get(key) for _, record in batch]) for name, key in keys.items()}
            yield pd.DataFrame({name: _text_column(cells, lines) for name, cells in columns.items()})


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
                    f"{self.path} is a folder, so it is read as LATTICE's splits, and {path.name} is missing."
                )
            lists = _document(path, self.encoding)
            if not isinstance(lists, dict) or not all(isinstance(items, list) for items in lists.values()):
                raise UserError(f"{path} must map each user to a list of items.")
            for user, items in lists.items():
                yield from ((next(numbers), {"user_id": user, "item_id": item, "split": part}) for item in items)


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            yield pq.ParquetFile(file)
    except (pa.ArrowException, OSError, EOFError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from error


class Parquet(Columns):
    """Lists of floats stay lists. All else becomes text, without loss."""

    unit = "row"

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        keys = {name: self.header[self.position(name)] for name in names}
        with _open_parquet(self.path) as file:
            self.limit_rows(file.metadata.num_rows)
            nested = any(pa.types.is_nested(file.schema_arrow.field(key).type) for key in keys.values())
            first = 1
            for batch in file.iter_batches(_CHUNK_ROWS * (1 if nested else 64), columns=list(set(keys.values()))):
                rows = pd.RangeIndex(first, first + len(batch))
                first = rows.stop
                frame = pd.DataFrame({name: self._column(batch[key], rows) for name, key in keys.items()})
                yield frame[
                    pd.concat([pd.Series(batch[key].is_valid(), rows) for key in keys.values()], axis=1).any(axis=1)
                ]

    @staticmethod
    def _column(cells: pa.Array, rows: pd.Index) -> pd.Series:
        if pa.types.is_nested(cells.type):
            if pa.types.is_floating(getattr(cells.type, "value_type", pa.null())):
                return pd.Series(pd.arrays.ArrowExtensionArray(cells.cast(pa.list_(cells.type.value_type))), rows)
            return _text_column(_strings(cells.to_pylist()), rows)
        if pa.types.is_floating(cells.type):
            cells = pa.array(cells.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN is an empty cell
            with suppress(pa.ArrowInvalid):  # pandas stores whole-number ids as floats once a column has had a gap
                cells = cells.cast(pa.int64())
        return _text_column(cells.cast(pa.large_string()), rows)


def format_of(path: Path) -> str:
    """The suffix that tells a file's format: `.csv` for `a.CSV.gz` too."""
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".gzip").removesuffix(".snappy")).suffix


@dataclass(frozen=True)
class Opener:
    """Opens tables of any format, with the user's settings for text files."""

    encoding: str | None = None
    quoted: bool | None = None

    def open(
        self, path: Path, is_header: Callable[[list[str]], bool], expected: str, names: Sequence[str] | None = None
    ) -> Columns:
        """`is_header`, `expected` and `names` serve delimited text, as in `Table.open`."""
        suffix = format_of(path)
        if path.is_dir():
            return LatticeSplits(path, ["user_id", "item_id", "split"], self.encoding)
        if suffix in _OTHER_FORMATS:
            raise UserError(
                f"{path}: {suffix} files are not read as tables. Save it as CSV, TSV, Parquet or JSON Lines."
            )
        if suffix in (".parquet", ".pq"):
            with _open_parquet(path) as file:
                return Parquet(path, file.schema_arrow.names)
        if suffix in (".json", ".jsonl", ".ndjson"):
            with open_text(path, self.encoding) as text:
                is_array = text.read(1000).lstrip().startswith("[")
            return (JsonArray if is_array else JsonLines)(path, [], self.encoding).with_header()
        table = Table.open(path, is_header, expected, encoding=self.encoding, names=names)
        if self.quoted is None or len(table.separator) > 1:
            return replace(table, unescapes=not table.quoted)
        return replace(table, quoted=self.quoted)
