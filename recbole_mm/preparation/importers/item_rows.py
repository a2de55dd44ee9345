"""Loading a user's table of items, with its id column found and a product's cells on all its variants."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from recbole_mm.errors import UserError, listing, shell_word
from recbole_mm.io.kinds import words
from recbole_mm.io.tables.cells import printable
from recbole_mm.io.tables.columns import ALL_NAMES, RECIPES, Columns, NoHeader, plain
from recbole_mm.io.tables.compression import format_of
from recbole_mm.preparation.formats import workbooks
from recbole_mm.preparation.formats.json_tables import JsonLines
from recbole_mm.preparation.formats.nested import Nested, Unnested, lists_to
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers import groups, roles

_CHUNK_ROWS = 4096
_GROUP_COLUMNS = 10  # a product's id is among the first columns, if it is not named like one
_ID_NAME = re.compile(r"\b(?:id|sku|code|handle|key|asin|isbn|ean|upc|gtin)\b")
_VALUE_NAME = re.compile(r"(?:(?:meta|attribute|property|field) )?val(?:ue)?")


@dataclass(frozen=True)
class ItemRows(Columns):
    """A table of items in memory. Every row has an id."""

    source: Columns
    cells: pd.DataFrame
    key: str
    group: str | None  # the column of the products whose variants share cells

    @property
    def unit(self) -> str:  # type: ignore[override]
        return self.source.unit

    @property
    def usable_names(self) -> list[str]:
        return list(self.cells.columns)

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        own = {name: self.names[self.position(name)] for name in names}
        if unusable := [name for name in own.values() if name not in self.cells]:
            raise UserError(f"{self.path}: the column {unusable[0]!r} holds neither text nor numbers.")
        for start in range(0, len(self.cells), _CHUNK_ROWS):
            rows = self.cells.iloc[start : start + _CHUNK_ROWS]
            yield pd.DataFrame({name: rows[column].array for name, column in own.items()}, rows.index)


@dataclass(frozen=True)
class ItemTables:
    """Opens tables that have a row per item."""

    opener: Opener
    key: str | None  # the id column, if the user named it
    item_column: str  # the interactions' name for it

    def _keys_in(self, names: Sequence[str]) -> list[str]:
        """The likeliest names for the id column."""
        role = roles.ITEM_KEY
        return role.matches(names, self.key or self.item_column) or ([] if self.key else role.matches(names, None))

    def _no_key(self, path: Path, names: Sequence[str]) -> UserError:
        return UserError(
            f"{path} needs a header with {self.key or self.item_column}, or the name of its id column in --item_key. "
            f"It has: {listing(map(printable, names), ALL_NAMES)}. If those are the cells of a row and not a header, "
            "name the columns, as in --items_header=item,title,..."
        )

    def _with_fields(self, table: Nested, wanted: Sequence[str]) -> Columns:
        """Add the nested fields that are the id or are `wanted`. A list on the way to the id gives a row each."""
        wanted = [name for name in wanted if name not in table]
        has_key = bool(self._keys_in(table.names))
        if has_key and not wanted:
            return table
        nested = Unnested.of(table, table.fields())
        fields = [nested.field(name) for name in wanted if name in nested]
        lists = []
        if not has_key:
            if not (keys := self._keys_in(nested.names)):
                raise self._no_key(table.path, nested.names)
            key = nested.field(keys[0])
            lists = lists_to(key)
            fields += [field for field in nested.fields if field.lists == key.lists[: len(field.lists)]]
        fields = [field for field in dict.fromkeys(fields) if len(field.keys) > 1]
        opened = {path[0] for path in lists}
        whole = [table.whole_field(name) for name in table.usable_names if name not in opened]
        return Unnested.of(table, [*whole, *fields], lists)

    def _open(self, path: Path, header: Sequence[str] | None, wanted: Sequence[str]) -> Columns:
        is_workbook = format_of(path) in workbooks.SUFFIXES

        def is_header(cells: list[str]) -> bool:
            """A workbook may hold the interactions too, on a sheet with a column of users."""
            return bool(self._keys_in(cells)) and not (is_workbook and roles.USER.matches(cells, None))

        def is_first_row(cells: list[str]) -> bool:
            if is_header(cells):
                raise UserError(f"{path} has a header, and --items_header is for files without one.")
            return len(cells) >= len(header or ())

        try:
            if header:
                table = self.opener.open(path, is_first_row, f"lines of {len(header)} cells", header)
            else:
                table = self.opener.open(path, is_header, f"a header with {self.key or self.item_column}")
        except NoHeader as error:
            if header or is_workbook or len(error.cells) < 2:
                raise
            raise self._no_key(path, error.cells) from None
        if isinstance(table, JsonLines):
            table = table.with_header(None)  # few items may have a key
        if isinstance(table, Nested):
            table = self._with_fields(table, wanted)
        if not self._keys_in(table.names):
            raise self._no_key(path, table.names)
        return table

    def open(self, path: Path) -> tuple[Columns, str]:
        """Return the table and its id column, without reading it."""
        table = self._open(path, None, ())
        return table, self._only_key(table)

    def _only_key(self, table: Columns) -> str:
        key, *others = self._keys_in(table.names)
        if others:
            raise UserError(f"{table.path} has the columns {listing([key, *others])}. Choose one with --item_key.")
        return key

    def _matching_key(self, table: Columns, cells: pd.DataFrame, sold: pd.Index) -> str:
        """The id column that has the interactions' items. A table may have both an ID and a SKU."""
        likeliest = self._keys_in(table.names)
        others = [name for name in cells if _ID_NAME.search(words(name)) or roles.ITEM_KEY.matches([name], None)]
        names = cells[list(dict.fromkeys([*likeliest, *others]))].select_dtypes("string").columns
        known = pd.Series(sold, dtype="string[pyarrow]")
        found = {name: int(known.isin(cells[name].unique()).sum()) for name in names}
        if not any(found.values()):
            return self._only_key(table)
        best = max(found, key=found.__getitem__)
        fitting = [name for name in likeliest if 2 * found.get(name, 0) >= found[best]]
        if len(fitting) == 1:
            return fitting[0]
        if not fitting and not self.key and roles.ITEM_KEY.matches([best], None):
            return best
        if not fitting and not any(found.get(name) for name in likeliest):
            raise UserError(
                f"{table.path} has no item of the interactions in {likeliest[0]}, but {found[best]:,} in {best}. "
                f"If those are its ids, give --item_key={shell_word(best)}."
            )
        return self._only_key(table)

    def load(
        self,
        path: Path,
        note: Callable[[str], None],
        sold: pd.Index | None = None,
        header: Sequence[str] | None = None,
        wanted: Sequence[str] = (),
        group: str | None = None,
    ) -> ItemRows:
        """Read a whole table.

        `sold` are the interactions' items, `header` stands in for a missing one, `wanted` may name nested fields, and
        `group` is the column of products that an earlier table of this kind had.
        """
        table = self._open(path, header, wanted)
        keys = [table.names[table.position(name)] for name in self._keys_in(table.names)]
        cells = table.read(list(dict.fromkeys([*keys, *table.usable_names])))
        key = self._only_key(table) if sold is None else self._matching_key(table, cells, sold)
        if not isinstance(cells[key].dtype, pd.StringDtype):
            raise UserError(f"{path}: the column {key!r} holds lists.")
        if sold is not None and not header and key in sold and not (cells[key] == key).any() and key != "0":
            raise UserError(
                f"{path} has no header: {key!r} is an item. Name its columns, as in --items_header=item,title,..., "
                "and drop --item_key."
            )
        group = _spread_over_variants(cells, key, group, note)
        has_id = groups.is_filled(cells[key])
        if not has_id.any():
            raise UserError(f"{path} has no row with an id in {key}.")
        if not has_id.all():
            note(f"{(~has_id).sum():,} rows of {path} have no {key}, and are skipped.")
            cells = cells[has_id]
        _refuse_row_for_each_property(path, cells, key)
        return ItemRows(path, table.header, table, cells, key, group)


def _products(texts: pd.DataFrame, key: str, group: str | None) -> groups.Groups | None:
    """The groups of rows of which only the first has a title."""
    if group and group in texts:
        return groups.Groups(texts[group])
    text_names = set(map(plain, roles.TEXT_NAMES))
    titles = groups.with_gaps(texts, [name for name in texts if plain(name) in text_names or "title" in plain(name)])
    if not titles:
        return None
    candidates = [*filter(groups.is_group_name, texts), *texts.columns[:_GROUP_COLUMNS]]
    for name in dict.fromkeys(candidates):
        found = groups.Groups(texts[name])
        if any(found.each_fill_once(filled) and found.fill_first_rows_only(filled) for filled in titles.values()):
            return found
        if name != key and _ID_NAME.search(words(name)) and name not in titles:
            # The product's id may itself stand on the first row only.
            starts = groups.is_filled(texts[name])
            if any((filled == starts).all() for filled in titles.values()):
                return groups.continued_groups(texts, [name])
    return None


def _spread_over_variants(cells: pd.DataFrame, key: str, group: str | None, note: Callable[[str], None]) -> str | None:
    """Give all rows of a product the cells that only its first has, and return the column that tells its rows."""
    texts = cells.select_dtypes("string")
    if not (products := _products(texts, key, group)):
        return None
    gaps = groups.with_gaps(texts, texts.columns.drop(key))
    names = [
        name
        for name, filled in gaps.items()
        if products.fill_first_rows_only(filled) and products.fill_once_at_most(filled)
    ]
    for name in names:
        cells[name] = products.spread(cells[name])
    if names:
        note(f"The cells of {listing(names)} stand once for each {products.name}, and hold for all its rows.")
    return products.name if groups.is_filled(texts[products.name]).all() else None


def _refuse_row_for_each_property(path: Path, cells: pd.DataFrame, key: str) -> None:
    for name in cells.select_dtypes("string"):
        if _VALUE_NAME.fullmatch(words(name)) and (cells.groupby(key)[name].nunique() > 1).mean() > 0.5:
            raise UserError(
                f"{path} has a row for each {name} of an item, and --items needs a row per item. "
                f"Pivot it first: see {RECIPES}."
            )
