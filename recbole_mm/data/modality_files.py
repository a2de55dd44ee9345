"""Finding a folder's modalities and reading them for a fixed set of items."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_mm.data.atomic import MAX_WIDTH, Dialect, first_of_each_id, read_cells, read_item_vectors
from recbole_mm.data.cache import cached
from recbole_mm.data.columns import open_text, plain
from recbole_mm.data.matching import gather, positions_in
from recbole_mm.data.modality import Modality
from recbole_mm.data.tables import Table
from recbole_mm.data.text_vectors import tfidf_vectors
from recbole_mm.errors import UserError, listing, suggestion

# Endings of `<dataset>.<ending>` that are not modalities.
RESERVED = frozenset(
    ["inter", "user", "item", "kg", "link", "net", "ent", "rel", "yaml", "yml", "json", "jsonl", "txt", "md", "csv"]
    + ["tsv", "xlsx", "parquet", "zip", "tar", "tgz", "gz", "npy", "npz", "pkl", "pt", "pth", "log", "bak", "ipynb"]
)

logger = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class ModalityFiles:
    """Reads modalities for `items`, the dataset's item ids in order, starting with padding."""

    folder: Path
    dialect: Dialect
    items: pd.Index
    columns: Mapping[str, str]  # modalities made from columns of `.item`

    def available(self) -> list[str]:
        pattern = re.compile(rf"{re.escape(self.folder.name)}\.([\w-]+)(?:\.npy)?|([\w-]+)_(?:feat|knn)\.npy")
        matches = filter(None, (pattern.fullmatch(path.name) for path in self.folder.iterdir()))
        names = {match[1] or match[2] for match in matches}
        return sorted({name for name in names if name.lower() not in RESERVED} | set(self.columns))

    def read(self, name: str) -> Modality:
        modality = (
            self._from_files(name)
            if name in self.available() and name not in self.columns
            else self._from_item_file(name)
        )
        if not any(array is not None and array.any() for array in (modality.vectors, modality.neighbours)):
            raise UserError(
                f"{self.folder / modality.origin}: the modality {name!r} is empty for every item of the dataset."
            )
        return modality

    def _path(self, ending: str) -> Path:
        return self.folder / f"{self.folder.name}.{ending}"

    def _from_files(self, name: str) -> Modality:
        vectors = neighbours = None
        used = []
        if (path := self._path(name)).is_file():
            table = self.dialect.open(path, self.dialect.item)
            vector_column, neighbour_column = (
                self._only_column(table, kind, name) for kind in ("float_seq", "token_seq")
            )
            if not (vector_column or neighbour_column):
                raise UserError(
                    f"{path} needs a column {name}:float_seq (vectors) or {name}:token_seq (nearest items)."
                )
            if vector_column:
                vectors = read_item_vectors(table, vector_column, self.dialect, self.items)
            if neighbour_column:
                neighbours = self._listed_neighbours(table, neighbour_column)
            used.append(path)
        if vectors is None and (path := self._path(f"{name}.npy")).is_file():
            matrix = read_matrix(path)
            vectors = gather(
                self.items, path, read_id_list(self._path(f"{name}.ids"), matrix, self.dialect.encoding), matrix
            )
            used.append(path)
        if vectors is None and (path := self.folder / f"{name}_feat.npy").is_file():
            matrix = read_matrix(path)
            vectors = gather(self.items, path, self._row_numbers(path, matrix), matrix)
            used.append(path)
        if neighbours is None and (path := self.folder / f"{name}_knn.npy").is_file():
            neighbours = self._numbered_neighbours(path)
            used.append(path)
        return Modality(name, ", ".join(path.name for path in used), vectors, neighbours)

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
        ids, cells = read_cells(table, column, self.dialect)
        texts = np.full(len(self.items), "", object)
        texts[positions_in(self.items, path, ids.tolist())] = cells.to_numpy()
        texts[0] = ""
        vectors = cached("tfidf", (texts.tolist(),), lambda: {"vectors": tfidf_vectors(texts.tolist())})["vectors"]
        return Modality(name, f"{path.name}, TF-IDF of {column}", vectors)

    @staticmethod
    def _only_column(table: Table, kind: str, modality: str) -> str | None:
        names = [name for name in table.names if table.type_of(name) == kind]
        if len(names) > 1:
            raise UserError(f"{table.path} has several {kind} columns, and the modality {modality!r} takes one.")
        return names[0] if names else None

    def _row_numbers(self, path: Path, matrix: np.ndarray) -> list[str]:
        """In MMRec's files, row r belongs to the item whose id is r."""
        ids = [str(row) for row in range(len(matrix))]
        missing = self.items[1:].difference(ids)
        if len(missing):
            raise UserError(
                f"{path} has rows for items 0 to {len(ids) - 1:,}, and none for {listing(map(repr, missing), 3)}."
            )
        if len(ids) >= len(self.items):
            logger.warning(
                "%s has %d rows for %d items. Row r is taken to be item r.", path, len(ids), len(self.items) - 1
            )
        return ids

    def _listed_neighbours(self, table: Table, column: str) -> np.ndarray:
        ids, cells = read_cells(table, column, self.dialect)
        listed = self.dialect.split(cells)
        rows = pd.Series(positions_in(self.items, table.path, ids.tolist()), ids.index)[listed.index].to_numpy()
        return _packed(rows, positions_in(self.items, table.path, listed.tolist()), len(self.items))

    def _numbered_neighbours(self, path: Path) -> np.ndarray:
        lists = read_matrix(path, "iu")
        wrong = ((lists < 0) | (lists >= len(lists))).any(axis=1)
        if wrong.any():
            raise UserError(f"{path}, row {wrong.argmax()}: a neighbour is outside 0 to {len(lists) - 1:,}.")
        positions = positions_in(self.items, path, self._row_numbers(path, lists))
        return _packed(positions.repeat(lists.shape[1]), positions[lists].ravel(), len(self.items))
