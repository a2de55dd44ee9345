"""Parquet files and folders, and Arrow's tables. Lists of floats stay lists, and all else becomes text without loss."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from recbole_mm.errors import UserError
from recbole_mm.io.tables.columns import Columns
from recbole_mm.io.tables.compression import is_compressed, open_bytes
from recbole_mm.preparation.formats.values import strings, text_column

_CHUNK_CELLS = 1 << 20
_NESTED_ROWS = 4096


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read as a Parquet or Arrow table: {error}") from error


def _folder(path: Path) -> ds.Dataset:
    """Names of subfolders such as `shop=007` are columns too, and stay text."""
    if (path / "_delta_log").exists():
        raise UserError(f"{path} is a Delta table, whose files include deleted rows. Export it as plain Parquet.")
    files = ds.dataset(path)
    stored = pa.unify_schemas([part.physical_schema for part in files.get_fragments()], promote_options="permissive")
    folders = Path(files.files[0]).resolve().parent.parts[len(path.resolve().parts) :]
    named = [folder.partition("=")[0] for folder in folders if "=" in folder]
    keys = pa.schema([stored.field(key) if key in stored.names else (key, pa.string()) for key in named])
    return ds.dataset(path, pa.unify_schemas([stored, keys]), partitioning=ds.partitioning(keys, flavor="hive"))


def _float_text(cells: pa.Array) -> pa.Array:
    """pandas stores whole-number ids as floats once a column has had a gap. Those too long for that show as 1.2e+18."""
    values = cells.to_numpy(zero_copy_only=False)
    cells = pa.array(values, from_pandas=True)  # NaN is an empty cell
    if (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
        return strings([None if np.isnan(value) else np.format_float_scientific(value) for value in values])
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64())
    return cells


def _is_raw(cells: pa.ChunkedArray) -> bool:
    """Some writers store text as bytes too."""
    with suppress(pa.ArrowInvalid):
        if "binary" in str(cells.type) and not pa.types.is_nested(cells.type):
            cells.cast(pa.large_string())
        return False
    return True


def _column(cells: pa.Array, rows: pd.Index) -> pd.Series:
    if pa.types.is_nested(cells.type):
        if pa.types.is_floating(getattr(cells.type, "value_type", pa.null())):
            return pd.Series(pd.arrays.ArrowExtensionArray(cells.cast(pa.list_(cells.type.value_type))), rows)
        return text_column(strings(cells.to_pylist()), rows)
    if pa.types.is_floating(cells.type):
        cells = _float_text(cells)
    return text_column(cells.cast(pa.large_string()), rows)


@dataclass(frozen=True)
class Parquet(Columns):
    source: Any  # one of Arrow's datasets, or a fragment of one

    unit = "row"

    @classmethod
    def open(cls, path: Path) -> "Parquet":
        with _reading(path):
            if is_compressed(path):
                with open_bytes(path) as file:
                    source = ds.ParquetFileFormat().make_fragment(pa.py_buffer(file.read()))
                return cls(path, source.physical_schema.names, source)
            source = _folder(path) if path.is_dir() else ds.dataset(path)
            return cls(path, source.schema.names, source)

    @property
    def usable_names(self) -> list[str]:
        """Without columns of raw bytes, such as thumbnails."""
        names = super().usable_names
        with _reading(self.path):
            head = self.source.head(_NESTED_ROWS, columns=[self.header[self.position(name)] for name in names])
        return [name for name, cells in zip(names, head.columns, strict=True) if not _is_raw(cells)]

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        keys = {name: self.header[self.position(name)] for name in names}
        columns, first = list(set(keys.values())), 1
        with _reading(self.path):
            self.limit_rows(self.source.count_rows())
            nested = any(pa.types.is_nested(kind) for kind in self.source.head(0, columns=columns).schema.types)
            size = _NESTED_ROWS if nested else max(_CHUNK_CELLS // len(columns), _NESTED_ROWS)
            for batch in self.source.to_batches(columns=columns, batch_size=size, batch_readahead=1):
                rows = pd.RangeIndex(first, first + len(batch))
                first = rows.stop
                frame = pd.DataFrame({name: _column(batch[key], rows) for name, key in keys.items()})
                filled = [cells.is_valid().to_numpy(zero_copy_only=False) for cells in batch.columns]
                if len(frame := frame[np.logical_or.reduce(filled)]):
                    yield frame
