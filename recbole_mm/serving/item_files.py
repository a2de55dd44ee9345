"""Reading the content of new items, from what `prepare` reads and from files like those of a dataset folder."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_mm.bundle.content import Content
from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import Dialect, read_cells, read_vectors
from recbole_mm.io.modality_files import read_id_list, read_matrix
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.content import vector_sources
from recbole_mm.preparation.importers.catalogue import read_catalogue
from recbole_mm.preparation.importers.images import find_images
from recbole_mm.preparation.importers.items import read_texts
from recbole_mm.preparation.importers.vectors import read_column
from recbole_mm.preparation.new_items import is_item_table, read_item_table
from recbole_mm.serving.catalogue import Cell

_Part = tuple[str | None, Iterable[tuple[str, Any]]]  # a modality, or None for neighbour lists; and its values by id
Rows = dict[str, dict[str, Cell]]

logger = logging.getLogger(__name__)


def _binary(path: Path, dialect: Dialect) -> _Part:
    match = re.fullmatch(r"(?P<numbered>[\w-]+)_(?P<kind>feat|knn)|.+\.(?P<listed>[\w-]+)", path.stem)
    if not match:
        raise UserError(f"{path} needs a name like new.text.npy or text_feat.npy, which tells its modality.")
    matrix = read_matrix(path, "iu" if match["kind"] == "knn" else "fiub")
    ids = (
        map(str, range(len(matrix)))
        if match["kind"]
        else read_id_list(path.with_suffix(".ids"), matrix, dialect.encoding)
    )
    return None if match["kind"] == "knn" else match["numbered"] or match["listed"], zip(ids, matrix, strict=True)


def _atomic(path: Path, dialect: Dialect, content: Content) -> Iterator[_Part]:
    table, ending = dialect.open(path, dialect.item), path.suffix[1:]
    if ending == "item":
        for name, column in content.columns.items():
            if column in table and name in content.method.text_modalities:
                yield name, zip(*read_cells(table, column, dialect), strict=True)
            elif column in table and table.type_of(column) == "float_seq":
                yield name, zip(*read_vectors(table, column, dialect), strict=True)
        return
    for column in table.names:
        if table.type_of(column) == "float_seq":
            yield ending, zip(*read_vectors(table, column, dialect), strict=True)
        elif table.type_of(column) == "token_seq":
            ids, cells = read_cells(table, column, dialect)
            lists = dialect.split(cells).astype(object).groupby(level=0).agg(list)
            yield None, zip(ids[lists.index], lists, strict=True)


def _pictures(folder: Path) -> _Part:
    ids = pd.Index(["", *sorted({path.stem for path in folder.rglob("*") if path.is_file()} - {""})])
    return "image", ((ids[position], path) for position, path in find_images(folder, ids).items())


def _rows(table: Columns, key: str, vector_columns: Collection[str]) -> Rows:
    items = pd.Index(["", *table.ids(table.read([key])[key]).unique()])
    rows = read_catalogue(table, key, vector_columns, items, logger.warning, as_text=True).to_pylist()
    return {row.pop("item_id"): row for row in rows}


def _table(path: Path, dialect: Dialect, content: Content, recipe: Mapping[str, Any]) -> tuple[list[_Part], Rows]:
    """A table of items, read with the flags with which the dataset was prepared."""
    flags = recipe.get("prepared_with", {})
    table = read_item_table(path, recipe, dialect)
    key = table.key
    items = pd.Index(["", *table.ids(table.read([key])[key]).unique()])
    sources = vector_sources(flags.get("vectors", ()))
    vectors = {
        name: column for name in content.method.vector_modalities if (column := sources.get(name, [name])[0]) in table
    }
    vectors = {name: column for name, column in vectors.items() if name not in recipe.get("encoders", ())}
    parts: list[_Part] = [
        (name, zip(items[1:], read_column(table, key, column, items)[1:], strict=True))
        for name, column in vectors.items()
    ]
    texts = {
        name: [column]
        for name, column in content.columns.items()
        if name in content.method.text_modalities and column in table
    }
    if "text" in recipe.get("encoders", ()) and "text" in content.columns:
        texts["text"] = [name for name in recipe["text_columns"] if name in table]
    parts += [
        (name, filter(itemgetter(1), zip(items, read_texts(table, key, columns, items), strict=True)))
        for name, columns in texts.items()
        if columns
    ]
    return parts, _rows(table, key, vectors.values())


def read_new_items(
    paths: Iterable[Path], dialect: Dialect, content: Content, recipe: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Any]], dict[str, list[str]], dict[Path, Rows]]:
    """Return the features by modality and item, the nearest items by item, and each table's rows by item."""
    features: dict[str, dict[str, Any]] = defaultdict(dict)
    neighbours: dict[str, list[str]] = defaultdict(list)
    tables: dict[Path, Rows] = {}
    for path in paths:
        cells: Rows = {}
        if path.is_dir() and not any(path.rglob("*.parquet")):
            parts = [_pictures(path)]
        elif is_item_table(path, recipe):
            parts, cells = _table(path, dialect, content, recipe)
        elif path.suffix == ".npy":
            parts = [_binary(path, dialect)]
        else:
            parts = list(_atomic(path, dialect, content))
            if parts and path.suffix == ".item":
                table = dialect.open(path, dialect.item)
                cells = _rows(table, table.names[table.position(dialect.item)], ())
        if not (parts or cells):
            texts = [content.columns[name] for name in content.method.text_modalities]
            raise UserError(
                f"{path} has nothing that this run can place items by. A file such as new.text needs a float_seq "
                f"or token_seq column, and a .item file the run's own columns of text ({listing(texts)})."
            )
        if cells:
            tables[path] = cells
        for name, values in parts:
            for item, value in values:
                if name is None:
                    neighbours[item] += map(str, value)
                elif features[name].setdefault(item, value) is not value:
                    raise UserError(f"{path}: the {name} of item {item!r} is given a second time.")
    return dict(features), dict(neighbours), tables
