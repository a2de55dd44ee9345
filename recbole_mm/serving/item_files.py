"""Reading the content of new items, from files in the formats that a dataset folder has."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import Dialect, read_cells, read_vectors
from recbole_mm.io.modality_files import read_id_list, read_matrix
from recbole_mm.serving.new_items import KeptContent

_Part = tuple[str | None, Iterable[tuple[str, Any]]]  # a modality, or None for neighbour lists; and its values by id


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


def _atomic(path: Path, dialect: Dialect, content: KeptContent) -> Iterator[_Part]:
    table, ending = dialect.open(path, dialect.item), path.suffix[1:]
    if ending == "item":
        for name, column in content.columns.items():
            if column in table and name in content.texts:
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


def read_new_items(
    paths: Iterable[Path], dialect: Dialect, content: KeptContent
) -> tuple[dict[str, dict[str, Any]], dict[str, list[str]]]:
    """Return the features by modality and item, and the nearest items by item."""
    features: dict[str, dict[str, Any]] = defaultdict(dict)
    neighbours: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        parts = [_binary(path, dialect)] if path.suffix == ".npy" else list(_atomic(path, dialect, content))
        if not parts:
            texts = [content.columns[name] for name in content.texts]
            raise UserError(
                f"{path} has nothing that this run can place items by. A file such as new.text needs a float_seq "
                f"or token_seq column, and a .item file the run's own columns of text ({listing(texts)})."
            )
        for name, values in parts:
            for item, value in values:
                if name is None:
                    neighbours[item] += map(str, value)
                elif features[name].setdefault(item, value) is not value:
                    raise UserError(f"{path}: the {name} of item {item!r} is given a second time.")
    return dict(features), dict(neighbours)
