"""Writing a dataset folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recbole_mm.io.files import write_yaml
from recbole_mm.io.layouts import PHASES
from recbole_mm.io.modality import Modality
from recbole_mm.preparation.spaces import ENDING

FORMAT = 3
# What serving needs of `about`.
RECIPE = (
    "prepared_with",
    "reading",
    "item_key",
    "item_group",
    "item_column",
    "text_columns",
    "listed_column",
    "encoders",
    "spaces",
    "time_unit",
)
MAX_ATOMIC_NUMBERS = 2_000_000  # with `auto`, more are written as .npy

_FIELDS = {"user": "user_id:token", "item": "item_id:token", "rating": "rating:float", "time": "timestamp:float"}
_EVENT_COLUMNS = {"user": "user_id", "item": "item_id", "time": "timestamp"} | {
    name: name for name in ("weight", "part", "kind", "quantity", "rating", "guest")
}
_BLOCK_ROWS = 1 << 18


def _write_atomic(path: Path, columns: Mapping[str, pa.Array]) -> None:
    table = pa.table(columns)
    with path.open("wb") as file:
        file.write("\t".join(columns).encode() + b"\n")
        for batch in table.to_batches(_BLOCK_ROWS):
            cells = [column.cast(pa.large_string()) for column in batch.columns]
            lines = pc.binary_join_element_wise(*cells, pa.scalar("\t", pa.large_string()))
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), pa.scalar("\n", pa.large_string()))
            file.writelines([text[0].as_buffer(), b"\n"])


def _path(folder: Path, ending: str) -> Path:
    return folder / f"{folder.name}.{ending}"


def write_interactions(folder: Path, rows: pd.DataFrame) -> dict[str, Any]:
    """Write a file for each part that has rows, and return the settings with which stock RecBole reads them."""
    fields = {column: field for column, field in _FIELDS.items() if column in rows}
    written = []
    for part, phase in enumerate(PHASES):
        if len(chosen := rows[rows["part"] == part]):
            _write_atomic(
                _path(folder, f"{phase}.inter"), {field: pa.array(chosen[column]) for column, field in fields.items()}
            )
            written.append(phase)
    return {
        "benchmark_filename": written,
        "load_col": {"inter": [field.partition(":")[0] for field in fields.values()]},
    }


def write_events(folder: Path, events: pd.DataFrame, positions: np.ndarray) -> None:
    """Write those events in that order."""
    table = pa.table({name: pa.array(events[column]) for column, name in _EVENT_COLUMNS.items() if column in events})
    schema = pa.schema(
        (field.name, pa.string() if pa.types.is_dictionary(field.type) else field.type) for field in table.schema
    )
    encoded = [name for name in schema.names if name not in ("user_id", "item_id", "timestamp")]
    path = _path(folder, "events.parquet")
    with pq.ParquetWriter(path, schema, use_dictionary=encoded, write_statistics=["timestamp"]) as file:
        for start in range(0, len(positions), _BLOCK_ROWS):
            file.write_table(table.take(positions[start : start + _BLOCK_ROWS]).cast(schema))


def write_catalogue(folder: Path, catalogue: pa.Table) -> None:
    """Without Arrow's own schema in the file, text reads back as plain strings."""
    pq.write_table(catalogue, _path(folder, "catalogue.parquet"), store_schema=False)


def write_texts(folder: Path, items: pd.Index, texts: Sequence[str]) -> None:
    """Write `.item`. Stock RecBole would take a double quote for the start of a quoted cell."""
    columns = {
        _FIELDS["item"]: pa.array(items[1:]),
        "content:token_seq": pa.array([text.replace('"', "'") for text in texts[1:]]),
    }
    _write_atomic(_path(folder, "item"), columns)


def write_vectors(folder: Path, modality: Modality, items: pd.Index, form: str) -> None:
    """Write the rows that are not zeros. Both forms read back to the same bits."""
    name, vectors = modality.name, modality.vectors
    assert vectors is not None
    present = vectors.any(axis=1)
    ids, vectors = items[present], vectors[present]
    if form == "npy" or (form == "auto" and vectors.size > MAX_ATOMIC_NUMBERS):
        np.save(_path(folder, f"{name}.npy"), vectors, allow_pickle=False)
        _path(folder, f"{name}.ids").write_text("\n".join(ids) + "\n", encoding="utf-8", newline="")
        return
    starts = np.arange(len(vectors) + 1) * vectors.shape[1]
    lists = pa.LargeListArray.from_arrays(starts, pa.array(vectors.ravel()).cast(pa.large_string()))
    cells = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    _write_atomic(_path(folder, name), {_FIELDS["item"]: pa.array(ids), f"{name}:float_seq": cells})


def write_encoding(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(_path(folder, ENDING), allow_pickle=False, **arrays)


def write_config(folder: Path, settings: dict[str, Any], about: dict[str, Any]) -> None:
    """Write the YAML last: it lists the files that `prepare` may later replace."""
    files = sorted(path.name for path in folder.iterdir())
    write_yaml(_path(folder, "yaml"), {**settings, "about": {"format": FORMAT, **about, "written": files}})
