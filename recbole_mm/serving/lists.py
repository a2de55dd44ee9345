"""Ranked lists in the user's own ids, and the formats that they are written in."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.files import replacing
from recbole_mm.io.spreadsheet import as_text

if TYPE_CHECKING:
    import pandas as pd

ENDINGS = (".csv", ".parquet", ".jsonl")

_BATCH_ROWS = 1 << 18


def check_output(path: Path) -> None:
    if path.suffix.lower() not in ENDINGS:
        raise UserError(f"{path}: the ending chooses the format, and must be one of {listing(ENDINGS)}.")


def _printable(token: str) -> str:
    return token if token.isprintable() else repr(token)


@dataclass(frozen=True, eq=False)
class Lists:
    """One ranked list a query. A list is shorter than k if fewer items may be recommended."""

    query_column: str
    queries: Sequence[str]
    item_ids: Sequence[str]
    items: np.ndarray  # [queries, k], positions in `item_ids`
    scores: np.ndarray  # [queries, k], -inf in unfilled places

    @property
    def columns(self) -> list[str]:
        return [self.query_column, "rank", "item_id", "score"]

    def __len__(self) -> int:
        """The number of rows."""
        return int(np.isfinite(self.scores).sum())

    def __iter__(self) -> Iterator[tuple[str, int, str, float]]:
        """The rows, with ranks counted from 1."""
        return self._rows(str)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {', '.join(self.columns)} for {listing(self.queries, 3)}>"

    def _rows(self, spell: Callable[[str], str]) -> Iterator[tuple[str, int, str, float]]:
        spelt = {item: spell(self.item_ids[item]) for item in np.unique(self.items).tolist()}
        for query, items, scores in zip(map(spell, self.queries), self.items, self.scores, strict=True):
            for rank, (item, score) in enumerate(zip(items.tolist(), scores.tolist(), strict=True), 1):
                if score > -np.inf:
                    yield query, rank, spelt[item], score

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
        return pd.DataFrame(dict(zip(self.columns, columns, strict=True)))

    def _write_parquet(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = pa.string(), pa.int64(), pa.string(), pa.from_numpy_dtype(self.scores.dtype)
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
                )
                writer.write_batch(pa.record_batch(list(cells), schema))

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
            writer.writerow(self.columns)
            writer.writerows((*row, f"{score:.9g}") for *row, score in self._rows(as_text))
        elif format == "jsonl":
            line = f'{{"{self.query_column}": %s, "rank": %d, "item_id": %s, "score": %.9g}}\n'
            file.writelines(line % row for row in self._rows(json.dumps))
        else:
            items = [self.item_ids[item] for item in np.unique(self.items).tolist()]
            left, right = (
                max(len(_printable(token)) for token in tokens)
                for tokens in ([self.query_column, *self.queries], ["item_id", *items])
            )
            file.write(f"{self.query_column:<{left}}  rank  {'item_id':<{right}}  {'score':>9}\n")
            file.writelines(f"%-{left}s  %4d  %-{right}s  %9.4f\n" % row for row in self._rows(_printable))
