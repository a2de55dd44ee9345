"""Finding a folder's modalities and reading them for a fixed set of items."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.atomic import MAX_WIDTH, Dialect, first_of_each_id, read_cells, read_item_vectors
from recbole_mm.io.cache import cached
from recbole_mm.io.modality import Modality
from recbole_mm.io.tables.columns import open_text, plain
from recbole_mm.io.tables.delimited import Table
from recbole_mm.io.tables.matching import gather, match_ids, positions_in
from recbole_mm.io.text_vectors import tfidf_vectors

# Endings of `<dataset>.<ending>` that are not modalities.
RESERVED = frozenset(
    ["inter", "user", "item", "kg", "link", "net", "ent", "rel", "yaml", "yml", "json", "jsonl", "txt", "md", "csv"]
    + ["tsv", "xlsx", "parquet", "zip", "tar", "tgz", "gz", "npy", "npz", "pkl", "pt", "pth", "log", "bak", "ipynb"]
)


def read_matrix(path: Path, kinds: str = "fiub") -> np.ndarray:
    """Memory-map a `.npy` file that holds a matrix with one of numpy's dtype `kinds`."""
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise UserError(f"{path} is not a whole .npy file of plain numbers ({error}).") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in kinds or not 0 < matrix.shape[1] <= MAX_WIDTH:
        what = "numbers" if "f" in kinds else "integers"
        raise UserError(
            f"{path} holds {matrix.dtype} {matrix.shape}. It needs a row of up to {MAX_WIDTH:,} {what} per item."
        )
    return matrix


def read_id_list(path: Path, matrix: np.ndarray, encoding: str | None = None) -> list[str]:
    """Read the ids of a matrix's rows, one a line."""
    with open_text(path, encoding) as file:
        lines = file.read().split("\n")
    ids = pd.Series(lines, range(1, len(lines) + 1)).str.strip()
    ids = ids[ids != ""]
    if len(ids) != len(matrix):
        raise UserError(
            f"{path} lists {len(ids):,} ids for {len(matrix):,} vectors. It needs one id a line and no header."
        )
    first_of_each_id(path, ids, matrix)
    return ids.tolist()


def _packed(rows: np.ndarray, neighbours: np.ndarray, size: int) -> np.ndarray:
    """Lay ordered (row, neighbour) pairs out as lists, leaving out repeats and items that the dataset lacks."""
    pairs = pd.DataFrame({"row": rows, "neighbour": neighbours})[(rows > 0) & (neighbours > 0)].drop_duplicates()
    places = pairs.groupby("row").cumcount().to_numpy()
    lists = np.zeros((size, places.max(initial=0) + 1), np.int64)
    lists[pairs["row"], places] = pairs["neighbour"]
    return lists


def _listed_neighbours(table: Table, column: str, dialect: Dialect, items: pd.Index) -> np.ndarray:
    ids, cells = read_cells(table, column, dialect)
    listed = dialect.split(cells)
    rows = pd.Series(positions_in(items, table.path, ids.tolist()), ids.index)[listed.index].to_numpy()
    return _packed(rows, positions_in(items, table.path, listed.tolist()), len(items))


@dataclass(frozen=True)
class ModalityFiles:
    """Reads modalities for `items`, the dataset's item ids in order, starting with padding."""

    folder: Path
    dialect: Dialect
    items: pd.Index
    columns: Mapping[str, str]  # modalities made from columns of `.item`
    matrices: Mapping[str, str] = field(default_factory=dict)  # modalities in `.npy` files of other names
    aliases: Sequence[str] = ()  # further names of the column of item ids
    loaded: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the only columns of a file that count
    extra_rows: str | None = None  # "first" or "last": where a matrix has rows for no item
    all_items: Sequence[str] = ()  # before any filter
    texts: Sequence[str] = ()  # the modalities that `prepare` made by TF-IDF of the column "content"

    @cached_property
    def _candidates(self) -> list[str]:
        pattern = re.compile(rf"{re.escape(self.folder.name)}\.([\w-]+)(?:\.npy)?|([\w-]+)_(?:feat|knn)\.npy")
        named = {self.folder / file for file in self.matrices.values()}
        matches = (pattern.fullmatch(path.name) for path in self.folder.iterdir() if path not in named)
        names = {match[1] or match[2] for match in matches if match}
        names |= {name for name, file in self.matrices.items() if (self.folder / file).is_file()}
        return sorted(name for name in names if name.lower() not in RESERVED)

    def available(self) -> list[str]:
        """The modalities that need no naming."""
        found = [name for name in self._candidates if self._sources(name, is_named=False)]
        return sorted({*found, *self.columns})

    def _table(self, name: str, is_named: bool) -> tuple[Table, str] | None:
        """The atomic file of a modality, and its id column. A file that holds something else is none."""
        if not (path := self._path(name)).is_file():
            return None
        try:
            table = self.dialect.open(path)
        except UserError:
            if is_named:
                raise
            return None
        keys = [key for key in (self.dialect.item, *self.aliases) if key in table]
        if is_named:
            tokens = [column for column in table.names if table.type_of(column) == "token"]
            key = (keys or (tokens if len(tokens) == 1 else [self.dialect.item]))[0]
            return self.dialect.open(path, key), key
        has_lists = any(table.type_of(column).endswith("_seq") for column in table.names)
        return (table, keys[0]) if keys and has_lists and self.dialect.user not in table else None

    def _sources(self, name: str, is_named: bool) -> dict[str, Path]:
        """The files of a modality's "vectors" and "neighbours". Of several, the first that is tried wins."""
        found = {}
        if name in self.matrices and (self.folder / self.matrices[name]).is_file():
            found["vectors"] = self.folder / self.matrices[name]
        elif opened := self._table(name, is_named):
            kinds = {"vectors": "float_seq", "neighbours": "token_seq"}
            found = {part: opened[0].path for part, kind in kinds.items() if self._only_column(opened[0], kind, name)}
        for part, path in (
            ("vectors", self._path(f"{name}.npy")),
            ("vectors", self.folder / f"{name}_feat.npy"),
            ("neighbours", self.folder / f"{name}_knn.npy"),
        ):
            if path.is_file():
                found.setdefault(part, path)
        return found

    def _is_column(self, name: str) -> bool:
        return name in self.columns or name not in self._candidates

    def sources(self, name: str) -> list[Path]:
        """The files that `read` takes a modality from."""
        if self._is_column(name):
            return [self._path("item")]
        paths = list(self._sources(name, is_named=True).values())
        return paths + [path.with_suffix(".ids") for path in paths if path.suffix == ".npy"]

    def read(self, name: str) -> Modality:
        modality = self._from_item_file(name) if self._is_column(name) else self._from_files(name)
        where, vectors = self.folder / modality.origin, modality.vectors
        if not any(array is not None and array.any() for array in (vectors, modality.neighbours)):
            raise UserError(f"{where}: the modality {name!r} is empty for every item of the dataset.")
        if vectors is not None:
            short = np.flatnonzero(np.einsum("ij,ij->i", vectors, vectors) < np.finfo(np.float32).tiny)
            if len(short := short[vectors[short].any(axis=1)]):
                raise UserError(
                    f"{where}: the vector of item {self.items[short[0]]!r} is too small for float32 to give its "
                    "length. Scale the vectors up."
                )
        return modality

    def _path(self, ending: str) -> Path:
        return self.folder / f"{self.folder.name}.{ending}"

    def _from_files(self, name: str) -> Modality:
        sources, arrays = self._sources(name, is_named=True), {}
        if not sources:
            raise UserError(
                f"{self._path(name)} needs a column {name}:float_seq (vectors) or {name}:token_seq (nearest items)."
            )
        for part, path in sources.items():
            if path == self._path(name) and (opened := self._table(name, is_named=True)):
                table, dialect = opened[0], replace(self.dialect, item=opened[1])
                listed = str(self._only_column(table, "float_seq" if part == "vectors" else "token_seq", name))
                read = read_item_vectors if part == "vectors" else _listed_neighbours
                arrays[part] = read(table, listed, dialect, self.items)
            elif part == "neighbours":
                arrays[part] = self._numbered_neighbours(path)
            else:
                matrix, id_file = read_matrix(path), path.with_suffix(".ids")
                is_listed = id_file.is_file() or (path == self._path(f"{name}.npy") and name not in self.matrices)
                ids = read_id_list(id_file, matrix, self.dialect.encoding) if is_listed else self._row_ids(path, matrix)
                arrays[part] = gather(self.items, path, ids, matrix)
        origin = ", ".join(dict.fromkeys(path.name for path in sources.values()))
        modality = Modality(name, origin, arrays.get("vectors"), arrays.get("neighbours"))
        if name in self.texts and self._path("item").is_file():
            return replace(modality, text_column="content", texts=self.texts_in("content"))
        return modality

    def texts_in(self, column: str) -> np.ndarray:
        """Each item's cell in a column of `.item`, or an empty text."""
        table = self.dialect.open(self._path("item"), self.dialect.item)
        ids, cells = read_cells(table, column, self.dialect)
        texts = np.full(len(self.items), "", object)
        texts[match_ids(self.items, ids.tolist())] = cells.to_numpy()
        texts[0] = ""
        return texts

    def ids_with_vectors(self, name: str) -> list[str]:
        """All items that a modality which `prepare` wrote has a vector for, in `items` or not."""
        path = self._sources(name, is_named=False).get("vectors")
        if path == self._path(f"{name}.npy"):
            return read_id_list(path.with_suffix(".ids"), read_matrix(path), self.dialect.encoding)
        if path == self._path(name):
            table = self.dialect.open(path, self.dialect.item)
            return table.ids(table.read([self.dialect.item])[self.dialect.item]).tolist()
        return []

    def _from_item_file(self, name: str) -> Modality:
        path, column = self._path("item"), self.columns.get(name, name)
        table = self.dialect.open(path, self.dialect.item) if path.is_file() or name in self.columns else None
        if table is None or (column not in table and name not in self.columns):
            known = self.available() + [
                name for name in (table.names if table else []) if plain(name) != plain(self.dialect.item)
            ]
            raise UserError(
                f"{self.folder} has no modality {name!r}.{suggestion(name, known)} It has: {listing(known)}."
            )
        if table.type_of(column) == "float_seq":
            return Modality(name, f"{path.name}, {column}", read_item_vectors(table, column, self.dialect, self.items))
        texts = self.texts_in(column)
        if not texts.any():
            positions_in(self.items, path, read_cells(table, column, self.dialect)[0].tolist())  # it says if no id fits
        vectors = cached("tfidf", (texts.tolist(),), lambda: {"vectors": tfidf_vectors(texts.tolist())})["vectors"]
        return Modality(name, f"{path.name}, TF-IDF of {column}", vectors, text_column=column, texts=texts)

    def _only_column(self, table: Table, kind: str, modality: str) -> str | None:
        loaded = self.loaded.get(modality, table.names)
        names = [name for name in table.names if table.type_of(name) == kind and name in loaded]
        if len(names) > 1:
            raise UserError(f"{table.path} has several {kind} columns, and the modality {modality!r} takes one.")
        return names[0] if names else None

    def _row_ids(self, path: Path, matrix: np.ndarray) -> list[str]:
        """In MMRec's files, row r belongs to the item whose id is r."""
        needed = 1 + max((int(item) for item in (*self.all_items, *self.items) if item.isdecimal()), default=-1)
        extra = max(0, len(matrix) - needed)
        ids = [str(row - extra * (self.extra_rows == "first")) for row in range(len(matrix))]
        missing = self.items[1:].difference(ids)
        if len(missing):
            raise UserError(
                f"{path} has rows for items 0 to {len(ids) - 1:,}, and none for {listing(map(repr, missing), 3)}."
            )
        if extra and not self.extra_rows:
            raise UserError(
                f"{path} has {len(matrix):,} rows, and the items are 0 to {needed - 1:,}. Say where the other rows "
                "are, with extra_feature_rows=first (padding) or extra_feature_rows=last (items without interactions)."
            )
        return ids

    def _numbered_neighbours(self, path: Path) -> np.ndarray:
        lists = read_matrix(path, "iu")
        wrong = ((lists < 0) | (lists >= len(lists))).any(axis=1)
        if wrong.any():
            raise UserError(f"{path}, row {wrong.argmax()}: a neighbour is outside 0 to {len(lists) - 1:,}.")
        positions = positions_in(self.items, path, self._row_ids(path, lists))
        return _packed(positions.repeat(lists.shape[1]), positions[lists].ravel(), len(self.items))
