"""Ranked lists in the user's own ids, and the formats that they are written in."""

import csv
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.files import replacing
from recbole_mm.io.tables.spreadsheet import as_text

if TYPE_CHECKING:
    import pandas as pd

ENDINGS = (".csv", ".parquet", ".jsonl")

_BATCH_ROWS = 1 << 18


def check_output(path: Path) -> None:
    if path.suffix.lower() not in ENDINGS:
        raise UserError(f"{path}: the ending chooses the format, and must be one of {listing(ENDINGS)}.")


def _printable(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return text if text.isprintable() else repr(text)


@dataclass(frozen=True, eq=False)
class Lists:
    """One ranked list a query. A list is shorter than k if fewer items may be recommended."""

    query_column: str
    queries: Sequence[str]
    item_ids: Sequence[str]
    items: np.ndarray  # [queries, k], positions in `item_ids`
    scores: np.ndarray  # [queries, k], -inf in unfilled places
    basis: Sequence[str] = ()  # what each user's list is based on: "user", "history" or "popular"
    skipped: Sequence[str] = ()  # the request's unknown item ids
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)  # further columns, each [queries, k] of objects

    @property
    def columns(self) -> list[str]:
        return [self.query_column, "rank", "item_id", "score", *self.extra]

    def __len__(self) -> int:
        """The number of rows."""
        return int(np.isfinite(self.scores).sum())

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """The rows, with ranks counted from 1."""
        return self._rows(str)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {', '.join(self.columns)} for {listing(self.queries, 3)}>"

    def _rows(
        self, spell: Callable[[str], str], spell_cell: Callable[[Any], Any] = lambda cell: cell
    ) -> Iterator[tuple[Any, ...]]:
        spelt = {item: spell(self.item_ids[item]) for item in np.unique(self.items).tolist()}
        for row, query in enumerate(map(spell, self.queries)):
            filled = np.count_nonzero(self.scores[row] > -np.inf)
            items, scores = map(spelt.get, self.items[row, :filled].tolist()), self.scores[row, :filled].tolist()
            cells = (map(spell_cell, column[row]) for column in self.extra.values())
            yield from zip(repeat(query), count(1), items, scores, *cells)

    def only(self, query: str) -> Self:
        rows = slice(row := self.queries.index(query), row + 1)
        parts = {name: getattr(self, name)[rows] for name in ("queries", "items", "scores", "basis")}
        return replace(self, **parts, extra={name: cells[rows] for name, cells in self.extra.items()})

    def followed_by(self, ids: list[str], k: int) -> Self:
        """Put further items at the end of each list, with a score below all others, as far as k leaves room."""
        if not ids:
            return self

        def widened(cells: np.ndarray, fill: Any) -> np.ndarray:
            return np.take_along_axis(np.hstack([cells, np.broadcast_to(fill, (len(cells), len(ids)))]), order, 1)

        is_filled = self.scores > -np.inf
        order = np.pad(~is_filled, ((0, 0), (0, len(ids)))).argsort(axis=1, stable=True)[:, :k]
        items = widened(self.items, len(self.item_ids) + np.arange(len(ids)))
        scores = widened(self.scores, self.scores.min(where=is_filled, initial=0) - 1)
        extra = {
            name: widened(cells, cells[:, :1] if name == "basis" and cells.size else None)
            for name, cells in self.extra.items()
        }
        return replace(self, item_ids=[*self.item_ids, *ids], items=items, scores=scores, extra=extra)

    def to_dict(self) -> dict[str, list[str]]:
        """Each query's item ids, best first."""
        return {
            query: [self.item_ids[item] for item in items[scores > -np.inf].tolist()]
            for query, items, scores in zip(self.queries, self.items, self.scores, strict=True)
        }

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        rows, places = np.isfinite(self.scores).nonzero()
        queries, items = np.array(self.queries, object), np.array(self.item_ids, object)
        columns = queries[rows], places + 1, items[self.items[rows, places]], self.scores[rows, places]
        extra = (cells[rows, places].tolist() for cells in self.extra.values())
        return pd.DataFrame(dict(zip(self.columns, [*columns, *extra], strict=True)))

    def _write_parquet(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = [pa.string(), pa.int64(), pa.string(), pa.from_numpy_dtype(self.scores.dtype)]
        kinds = [set(map(type, cells.flat)) for cells in self.extra.values()]
        types += [pa.string() if str in kind else pa.float64() if float in kind else pa.int64() for kind in kinds]
        schema = pa.schema(zip(self.columns, types, strict=True))
        queries, item_ids = pa.array(self.queries, pa.string()), pa.array(self.item_ids, pa.string())
        step = max(_BATCH_ROWS // max(self.scores.shape[1], 1), 1)
        with pq.ParquetWriter(path, schema) as writer:
            for start in range(0, len(self.scores), step):
                rows, places = np.isfinite(self.scores[start : start + step]).nonzero()
                rows += start
                cells = (
                    queries.take(rows),
                    places + 1,
                    item_ids.take(self.items[rows, places]),
                    self.scores[rows, places],
                    *(
                        [str(cell) if str in kind and cell is not None else cell for cell in column[rows, places]]
                        for column, kind in zip(self.extra.values(), kinds, strict=True)
                    ),
                )
                writer.write_batch(pa.record_batch(list(cells), schema=schema))

    def write(self, path: str | Path) -> None:
        """Write a `.csv`, `.parquet` or `.jsonl` file, whole or not at all."""
        check_output(path := Path(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            if path.suffix.lower() == ".parquet":
                self._write_parquet(partial)
                return
            with partial.open("w", encoding="utf-8", newline="") as file:
                self.print(file, path.suffix.lower()[1:])

    def print(self, file: TextIO, format: str = "table") -> None:
        """Write to an open file as a `table`, as `csv` or as `jsonl`. Nine digits keep a float32 exact."""
        if format == "csv":
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(map(as_text, self.columns))
            rows = self._rows(as_text, lambda cell: as_text(cell) if isinstance(cell, str) else cell)
            writer.writerows((*row[:3], f"{row[3]:.9g}", *row[4:]) for row in rows)
        elif format == "jsonl":
            extra = "".join(f", {json.dumps(name).replace('%', '%%')}: %s" for name in self.extra)
            line = f'{{"{self.query_column}": %s, "rank": %d, "item_id": %s, "score": %.9g{extra}}}\n'
            file.writelines(line % row for row in self._rows(json.dumps, json.dumps))
        else:
            items = [self.item_ids[item] for item in np.unique(self.items).tolist()]
            columns = [[self.query_column, *self.queries], ["item_id", *items]]
            columns += [[name, *set(cells.flat)] for name, cells in self.extra.items()]
            left, right, *others = (max(len(_printable(cell)) for cell in column) for column in columns)
            tail = "".join(f"  %-{width}s" for width in others)
            head = f"%-{left}s  rank  %-{right}s      score{tail}" % tuple(_printable(column[0]) for column in columns)
            lines = (f"%-{left}s  %4d  %-{right}s  %9.4f{tail}" % row for row in self._rows(_printable, _printable))
            file.writelines(line.rstrip() + "\n" for line in chain([head], lines))
