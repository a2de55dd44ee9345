"""Reading the items' catalogue, text, pictures and ready vectors. All is checked before anything is encoded."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import UserError, listing
from recbole_mm.io.modality_files import RESERVED
from recbole_mm.io.tables.columns import ALL_NAMES
from recbole_mm.preparation import encoders
from recbole_mm.preparation.importers import vectors as ready
from recbole_mm.preparation.importers.catalogue import read_catalogue
from recbole_mm.preparation.importers.images import find_images
from recbole_mm.preparation.importers.item_rows import ItemRows, ItemTables
from recbole_mm.preparation.importers.items import read_texts, text_columns
from recbole_mm.preparation.importers.listings import with_listing_times
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_respelt
from recbole_mm.preparation.importers.unsold import pictured_ids, unsold_items
from recbole_mm.preparation.options import Options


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
        ("items_header", "items"),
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


@dataclass(frozen=True)
class Sources:
    """One domain's files of content."""

    items: Path | None
    images: Path | None
    vectors: Mapping[str, str]  # a file or a column of `items` for each modality
    vector_ids: Path | None
    shared: Collection[Path]  # the files of both domains, whose unsold items belong to neither


@dataclass
class ItemContent:
    """What is known of one domain's items."""

    items: pd.Index  # padding, the items of the interactions, and then the unsold ones
    n_sold: int  # where the unsold ones start
    is_trained: np.ndarray  # marks the items that statistics may come from
    catalogue: pa.Table | None = None
    texts: list[str] = field(default_factory=list)
    pictures: dict[int, Path] = field(default_factory=dict)  # by item number
    ready: dict[str, tuple[str, np.ndarray]] = field(default_factory=dict)  # each modality's origin and vectors
    # The columns of the table of items.
    key: str | None = None
    group: str | None = None
    listed_column: str | None = None
    text_columns: list[str] = field(default_factory=list)
    vector_columns: list[str] = field(default_factory=list)

    def fate_lines(self, path: Path | None) -> list[str]:
        """What became of each column of the table of items, for the summary."""
        if self.catalogue is None:
            return []
        used = {
            "item_key": [str(self.key)],
            "text_columns": self.text_columns,
            "listed_column": [self.listed_column] if self.listed_column else [],
            "vectors": self.vector_columns,
        }
        lines = [f"{path}: " + ", ".join(f"{flag}={','.join(names[:12])}" for flag, names in used.items() if names)]
        taken = {"item_id", "listed_at", *(name for names in used.values() for name in names)}
        if others := [name for name in self.catalogue.column_names if name not in taken]:
            lines.append(f"  only in the catalogue: {listing(others, ALL_NAMES)}")
        return lines


@dataclass(frozen=True)
class ContentReader:
    sources: Sources
    options: Options
    tables: ItemTables
    note: Callable[[str], None]

    def read(self, sold: pd.Index, is_trained: np.ndarray | None) -> ItemContent:
        """Read the content of the items `sold`, which start with padding.

        Under a split by time, `is_trained` marks those before the first cut, and unsold items get content too.
        """
        options, table = self.options, None
        if self.sources.items:
            wanted = [*(options.text_columns or ()), *filter(None, [options.listed_column])]
            table = self.tables.load(self.sources.items, self.note, sold, options.items_header, wanted)
        if is_trained is None:
            content = ItemContent(sold, len(sold), np.ones(len(sold), bool))
        else:
            unsold = self._unsold(sold, table)
            content = ItemContent(pd.Index([*sold, *unsold]), len(sold), np.pad(is_trained, (0, len(unsold))))
        for name, source in self.sources.vectors.items():
            self._read_vectors(content, name, source, table)
        if table:
            self._read_catalogue(content, table)
        if self.sources.images:
            content.pictures = find_images(self.sources.images, content.items)
        if table and "text" not in self.sources.vectors:
            self._read_texts(content, table)
        return content

    def _unsold(self, sold: pd.Index, table: ItemRows | None) -> list[str]:
        sources = self.sources
        found = [(table.path, checked_ids(table, table.cells[table.key]).tolist())] if table else []
        for name, source in sources.vectors.items():
            if _is_table_or_matrix(path := Path(source).expanduser()):
                found.append((path, ready.ids_in_file(name, path, sources.vector_ids, self.tables)))
        for path, ids in found:
            refuse_respelt(path, ids, sold.tolist())
        if sources.images:
            found.append((sources.images, pictured_ids(sources.images, sold)))
        own = [(path, ids) for path, ids in found if path not in sources.shared]
        return unsold_items(sold, own, self.options.max_unsold, self.note)

    def _read_vectors(self, content: ItemContent, name: str, source: str, table: ItemRows | None) -> None:
        if _is_table_or_matrix(path := Path(source).expanduser()):
            vectors = ready.read_file(name, path, self.sources.vector_ids, self.tables, content.items)
            content.ready[name] = path.name, vectors
            is_same_table = table and path.resolve() == table.path.resolve()
            columns = ready.vector_columns(table, table.key, name) if table and is_same_table else []
        elif table and source in table:
            vectors = ready.read_column(table, table.key, source, content.items)
            content.ready[name], columns = (f"{table.path.name}, {source}", vectors), [source]
        else:
            raise UserError(f"--vectors: {source} is neither a file nor a column of --items.")
        if table:
            content.vector_columns += [table.names[table.position(column)] for column in columns]

    def _read_catalogue(self, content: ItemContent, table: ItemRows) -> None:
        catalogue = read_catalogue(table, table.key, content.vector_columns, content.items, self.note)
        content.key, content.group = table.key, table.group
        content.catalogue, content.listed_column = with_listing_times(
            catalogue, table, self.options.listed_column, self.options.time_format, self.note
        )

    def _read_texts(self, content: ItemContent, table: ItemRows) -> None:
        chosen = self.options.text_columns
        names = [name for name in text_columns(table, table.key, chosen) if name not in content.vector_columns]
        if names:
            content.text_columns = names
            content.texts = read_texts(table, table.key, names, content.items, content.n_sold)
            if not any(content.texts[: content.n_sold]):
                raise UserError(f"{table.path}: no item of the interactions has text in {listing(names)}.")
        elif not (chosen or content.vector_columns):
            columns = listing(table.names, ALL_NAMES)
            self.note(f"No column of {table.path} is taken as text. --text_columns names some: {columns}.")
