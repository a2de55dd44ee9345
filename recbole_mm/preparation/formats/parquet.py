"""Parquet files and folders, and Arrow's tables. Lists of floats stay lists, and all else becomes text without loss."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from recbole_mm.errors import UserError
from recbole_mm.io.tables.compression import is_compressed, open_bytes
from recbole_mm.preparation.formats.nested import RECORD, Field, Keys, Nested, innermost, value_at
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


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _fields_in(kind: pa.DataType, keys: Keys, lists: tuple[Keys, ...]) -> Iterator[Field]:
    if pa.types.is_struct(kind):
        for inner in kind:
            yield from _fields_in(inner.type, (*keys, inner.name), lists)
    elif _is_list(kind) and pa.types.is_struct(kind.value_type):
        yield from _fields_in(kind.value_type, keys, (*lists, keys))
    else:
        yield Field(keys, lists, is_list=_is_list(kind))


def _cells_at(records: pa.Array, keys: Keys) -> pa.Array:
    for depth, key in enumerate(keys):
        if _is_list(records.type):
            return strings([value_at(value, keys[depth:]) for value in records.to_pylist()])
        records = pc.struct_field(records, [key])
    return records


def _unnested(batch: pa.RecordBatch, lists: Sequence[Keys]) -> tuple[dict[Keys, pa.Array], np.ndarray]:
    """For each row, its record and its element of each of the `lists`; and the position of its record."""
    levels, positions = {tuple[str, ...](): batch.to_struct_array()}, np.arange(len(batch))
    for path in lists:
        outer = innermost(list(levels), path)
        cells = _cells_at(levels[outer], path[len(outer) :])
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        parents = np.repeat(np.arange(len(cells)), np.maximum(lengths, 1))
        has_element = lengths[parents] > 0
        levels = {keys: level.take(parents) for keys, level in levels.items()}
        levels[path] = pc.list_flatten(cells).take(pa.array(has_element.cumsum() - 1, mask=~has_element))
        positions = positions[parents]
    return levels, positions


@dataclass(frozen=True)
class Parquet(Nested):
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

    def fields(self) -> list[Field]:
        with _reading(self.path):
            return list(_fields_in(pa.struct(self.source.head(0).schema), (), ()))

    def field_chunks(self, fields: Mapping[str, Field], lists: Sequence[Keys]) -> Iterator[pd.DataFrame]:
        columns = list({keys[0] for keys in (*(field.keys for field in fields.values()), *lists)})
        first = 1
        with _reading(self.path):
            self.limit_rows(self.source.count_rows())
            nested = any(pa.types.is_nested(kind) for kind in self.source.head(0, columns=columns).schema.types)
            size = _NESTED_ROWS if nested else max(_CHUNK_CELLS // len(columns), _NESTED_ROWS)
            for batch in self.source.to_batches(columns=columns, batch_size=size, batch_readahead=1):
                levels, positions = _unnested(batch, lists)
                rows = pd.Index(first + positions)
                first += len(batch)
                frame = {}
                for name, field in fields.items():
                    outer = innermost(lists, field.keys)
                    cells = _cells_at(levels[outer], field.keys[len(outer) :])
                    if pa.types.is_map(cells.type) and not field.is_whole:
                        cells = pa.repeat(RECORD, len(cells))
                    frame[name] = _column(cells, rows)
                filled = [cells.is_valid().to_numpy(zero_copy_only=False) for cells in batch.columns]
                if (is_used := np.logical_or.reduce(filled)[positions]).any():
                    yield pd.DataFrame(frame)[is_used]

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self.field_chunks({name: self.whole_field(name) for name in names}, ())
