"""The choice of a reader by a file's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from recbole_mm.errors import UserError
from recbole_mm.io.files import text_encoding
from recbole_mm.io.tables.columns import RECIPES, Columns, open_text
from recbole_mm.io.tables.compression import format_of, open_bytes
from recbole_mm.io.tables.delimited import Table
from recbole_mm.preparation.formats import workbooks
from recbole_mm.preparation.formats.json_tables import JsonDocument, JsonLines, LatticeSplits
from recbole_mm.preparation.formats.parquet import Parquet

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".item", *workbooks.SUFFIXES)

_OTHER_FORMATS = (
    ".zip",
    ".tar",
    ".tgz",
    ".7z",
    ".rar",
    ".pkl",
    ".pickle",
    ".pt",
    ".npz",
    ".npy",
    ".feather",
    ".xml",
    ".avro",
    ".orc",
)
_DATABASES = (".sqlite", ".sqlite3", ".db", ".duckdb", ".mdb", ".accdb", ".sql")
REFUSED_SUFFIXES = (*_OTHER_FORMATS, *_DATABASES)
_SQLITE = b"SQLite format 3\0"  # how such a file starts


def _refuse_database(path: Path) -> None:
    with open_bytes(path) as file:
        is_sqlite = file.read(len(_SQLITE)) == _SQLITE
    if is_sqlite or format_of(path) in _DATABASES:
        kind = "a SQLite database" if is_sqlite else "a database, or the dump of one"
        raise UserError(f"{path} is {kind}. Export the table as CSV first: see {RECIPES}.")


def _open_json(path: Path, encoding: str | None) -> JsonLines:
    """A file holds one document if it is an array, or if its first line leaves an object open."""
    with open_text(path, encoding) as text:
        start = text.read(1000).lstrip()
    first_line, line_break, _ = start.partition("\n")
    is_open = bool(line_break) and first_line.rstrip().endswith(("{", "["))
    return (JsonDocument if start.startswith("[") or is_open else JsonLines)(path, [], encoding).with_header()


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
        _refuse_database(path)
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
            return _open_json(path, encoding)
        table = Table.open(path, is_header, expected, encoding=encoding, names=names)
        if self.quoted is None or len(table.separator) > 1:
            return replace(table, unescapes=not table.quoted)
        return replace(table, quoted=self.quoted)
