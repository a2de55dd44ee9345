"""From a user's text, pictures and ready vectors to modalities. What is missing or a placeholder becomes zeros."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import UserError, listing
from recbole_mm.io.modality import Modality
from recbole_mm.io.modality_files import RESERVED
from recbole_mm.io.text_vectors import tfidf_vectors
from recbole_mm.preparation import encoders
from recbole_mm.preparation.importers import vectors as ready
from recbole_mm.preparation.importers.catalogue import read_catalogue
from recbole_mm.preparation.importers.images import find_images
from recbole_mm.preparation.importers.items import ItemTables, read_texts, text_columns
from recbole_mm.preparation.importers.listings import with_listing_times
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_respelt
from recbole_mm.preparation.importers.unsold import pictured_ids, unsold_items
from recbole_mm.preparation.options import Options


@dataclass
class Content:
    """A modality, with a mark on the items that lack it for each reason."""

    modality: Modality
    holes: dict[str, np.ndarray]
    encoder: str | None = None


def _located(encoder: str) -> str:
    """A name by which the encoder is found from any working folder."""
    return str(Path(encoder).resolve()) if encoder != encoders.TFIDF and Path(encoder).is_dir() else encoder


def _is_table_or_matrix(path: Path) -> bool:
    return path.is_file() or any(path.rglob("*.parquet"))


def vector_sources(entries: Iterable[str | Path]) -> dict[str, list[str]]:
    """The files or columns of `--vectors`, by modality. One without a name is named after itself."""
    sources: dict[str, list[str]] = {}
    for entry in map(str, entries):
        name, _, source = entry.partition("=")
        if not source or Path(entry).is_file():
            name, source = Path(entry).name.partition(".")[0].removesuffix("_feat"), entry
        if not re.fullmatch(r"[\w-]{1,50}", name) or name.lower() in RESERVED:
            raise UserError(f"--vectors={entry}: {name!r} cannot name a modality. Write --vectors=audio={source}")
        sources.setdefault(name, []).append(source)
    if len({name.lower() for name in sources}) < len(sources):
        raise UserError(f"--vectors has names that differ only in case: {listing(sources)}.")
    return sources


def check_options(options: Options) -> None:
    """Refuse, before any work, what cannot succeed or would be ignored."""
    sources = vector_sources(options.vectors)
    for flag, needed in (
        ("text_encoder", "items"),
        ("text_columns", "items"),
        ("listed_column", "items"),
        ("image_encoder", "images"),
        ("vector_ids", "vectors"),
    ):
        if getattr(options, flag) and not getattr(options, needed):
            raise UserError(f"--{flag} needs --{needed}.")
    if ("image" in sources and options.images) or (
        "text" in sources and (options.text_encoder or options.text_columns)
    ):
        raise UserError("--vectors names a modality that is also to be encoded. Give the vectors another name.")
    if options.images:
        encoders.require("image")
    if options.text_encoder not in (None, encoders.TFIDF):
        encoders.require("text")
    if options.device:
        encoders.choose_device(options.device)


@dataclass
class ContentReader:
    """Builds the modalities of `items`, which start with padding. `read` checks the input, `encode` does the work."""

    options: Options
    tables: ItemTables
    items: pd.Index
    known: np.ndarray | None  # marks the items that statistics may come from; None for all
    note: Callable[[str], None]
    shared_files: Collection[Path] = ()  # those of both domains, whose unsold items belong to neither
    catalogue: pa.Table | None = None
    texts: list[str] = field(default_factory=list)
    text_columns: list[str] = field(default_factory=list)
    listed_column: str | None = None
    n_sold: int = 0  # the number of `items` that come before the unsold ones, with padding
    _pictures: dict[int, Path] = field(default_factory=dict)
    _ready: list[Content] = field(default_factory=list)

    def _add_unsold(
        self, item_file: Path | None, images: Path | None, vectors: Mapping[str, str], id_file: Path | None
    ) -> None:
        sources: list[tuple[Path, list[str]]] = []
        if item_file:
            table, key = self.tables.open(item_file)
            sources.append((item_file, checked_ids(table, table.read([key])[key]).tolist()))
        for name, source in vectors.items():
            if _is_table_or_matrix(path := Path(source).expanduser()):
                sources.append((path, ready.ids_in_file(name, path, id_file, self.tables)))
        for path, ids in sources:
            refuse_respelt(path, ids, self.items.tolist())
        if images:
            sources.append((images, pictured_ids(images, self.items)))
        own = [(path, ids) for path, ids in sources if path not in self.shared_files]
        unsold = unsold_items(self.items, own, self.options.max_unsold, self.note)
        self.items = pd.Index([*self.items, *unsold])
        self.known = np.pad(self.known, (0, len(unsold)))

    def read(
        self, item_file: Path | None, images: Path | None, vectors: Mapping[str, str], id_file: Path | None
    ) -> None:
        self.n_sold = len(self.items)
        if self.known is not None:
            self._add_unsold(item_file, images, vectors, id_file)
        table, key = self.tables.open(item_file) if item_file else (None, "")
        vector_columns: list[int] = []
        for name, source in vectors.items():
            if _is_table_or_matrix(path := Path(source).expanduser()):
                matrix, origin = ready.read_file(name, path, id_file, self.tables, self.items), path.name
                if table and path.resolve() == table.path.resolve():
                    vector_columns += map(table.position, ready.vector_columns(table, key, name))
            elif table and source in table:
                matrix, origin = ready.read_column(table, key, source, self.items), f"{table.path.name}, {source}"
                vector_columns.append(table.position(source))
            else:
                raise UserError(f"--vectors: {source} is neither a file nor a column of --items.")
            self._ready.append(self._finished(name, origin, matrix, {"no vector": self._lacking(matrix)}))
        if table:
            names = [table.names[position] for position in vector_columns]
            catalogue = read_catalogue(table, key, names, self.items, self.note)
            self.catalogue, self.listed_column = with_listing_times(
                catalogue, table, key, self.options.listed_column, self.options.time_format, self.note
            )
        if images:
            self._pictures = find_images(images, self.items)
        if table and "text" not in vectors:
            chosen = self.options.text_columns
            self.text_columns = [
                name for name in text_columns(table, key, chosen) if table.position(name) not in vector_columns
            ]
            if self.text_columns:
                self.texts = read_texts(table, key, self.text_columns, self.items, self.n_sold)
                if not any(self.texts[: self.n_sold]):
                    raise UserError(
                        f"{table.path}: no item of the interactions has text in {listing(self.text_columns)}."
                    )
            elif not (chosen or vector_columns):
                self.note(
                    f"No column of {table.path} is taken as text. --text_columns names some: {listing(table.names)}."
                )

    def encode(self) -> list[Content]:
        encoded = [step() for step, given in ((self._text, self.texts), (self._image, self._pictures)) if given]
        return sorted([*encoded, *self._ready], key=lambda content: content.modality.name)

    @staticmethod
    def _lacking(vectors: np.ndarray) -> np.ndarray:
        return ~vectors.any(axis=1)

    def _text(self) -> Content:
        name = str(
            self.options.text_encoder or (encoders.TEXT_ENCODER if encoders.installed("text") else encoders.TFIDF)
        )
        known = None if self.known is None else list(compress(self.texts, self.known))
        if name != encoders.TFIDF:
            vectors = encoders.encode_texts(
                self.texts, name, encoders.choose_device(self.options.device), self.options.batch_size, known or ()
            )
        else:
            vectors = tfidf_vectors(self.texts, known)
            if not self.options.text_encoder:
                self.note(f"Text fell back to scikit-learn's TF-IDF. For a pretrained encoder: {encoders.INSTALL}")
        text, count = Counter(filter(None, self.texts)).most_common(1)[0]
        if count > self.options.max_shared > 0:
            self.note(
                f"{count:,} items have the text {text[:60]!r}. They are neighbours; if it is a placeholder, empty it."
            )
        empty = np.array([not text for text in self.texts])
        holes = {"no text": empty, "only rare words": self._lacking(vectors) & ~empty}
        return self._finished("text", f"{name} on {', '.join(self.text_columns)}", vectors, holes, _located(name))

    def _image(self) -> Content:
        name = str(self.options.image_encoder or encoders.IMAGE_ENCODER)
        known = {item: path for item, path in self._pictures.items() if self.known is None or self.known[item]}
        self._pictures = known | self._pictures
        paths, rows = encoders.distinct_files(list(self._pictures.values()))
        first = int(rows[: len(known)].max(initial=-1)) + 1
        found = encoders.encode_images(
            paths, name, encoders.choose_device(self.options.device), self.options.batch_size, first
        )[rows]
        vectors = np.zeros((len(self.items), found.shape[1]), np.float32)
        vectors[list(self._pictures)] = found
        corrupt = [path.name for path, vector in zip(self._pictures.values(), found, strict=True) if not vector.any()]
        if corrupt:
            self.note(f"Pictures that could not be used: {listing(corrupt, 5)}.")
        pictured = np.isin(np.arange(len(self.items)), list(self._pictures))
        holes = {"no picture": ~pictured, "corrupt": pictured & self._lacking(vectors)}
        return replace(self._finished("image", name, vectors, holes), encoder=_located(name))

    def _finished(
        self, name: str, origin: str, vectors: np.ndarray, holes: dict[str, np.ndarray], text_encoder: str | None = None
    ) -> Content:
        if self.options.max_shared and not text_encoder:
            groups = Modality(name, origin, vectors).equal_rows
            shared = (np.bincount(groups, self.known)[groups] > self.options.max_shared) & vectors.any(axis=1)
            if shared.any():
                vectors[shared] = 0
                holes["placeholder"] = shared
                self.note(
                    f"{name}: content that more than {self.options.max_shared} items share counts as missing "
                    f"(items {listing(self.items[shared], 3)}). --max_shared=0 keeps it."
                )
        holes = {reason: marks for reason, marks in holes.items() if marks[1 : self.n_sold].any()}
        if not vectors[: self.n_sold].any():
            reasons = ", ".join(f"{reason}: {marks[1 : self.n_sold].sum():,}" for reason, marks in holes.items())
            hint = " --max_shared=0 keeps content that many items share." if "placeholder" in holes else ""
            raise UserError(f"No item is left with {name} content from {origin} ({reasons}).{hint}")
        return Content(Modality(name, origin, vectors), holes, text_encoder)
