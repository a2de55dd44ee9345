"""Reading a whole table of items, with numbers as numbers."""

from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import listing
from recbole_mm.io.matching import positions_in
from recbole_mm.io.tables.cells import NO_NUMBER, CellError, parse_numbers
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.importers.items import SCRIPT
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_respelt

_VECTOR = r"[\[(]?\s*(?:-?\d*\.\d*(?:[eE][-+]?\d+)?[\s,]+){7}[-+\d.eE\s,]+[\])]?"
_CODE = r"0\d|\+|\d{16}|\d+[eE]\d"  # starts as a code does, which would not survive as a number
_SAMPLE = 100


def _holds_vectors(table: Columns, name: str, cells: pd.Series) -> bool:
    if not isinstance(cells.dtype, pd.StringDtype) or table.type_of(name) == "float_seq":
        return True
    filled = cells[cells != ""].iloc[:_SAMPLE]
    return bool(len(filled) and filled.str.fullmatch(_VECTOR).all())


def _typed(cells: pd.Series) -> pa.Array:
    """Numbers if all cells that are filled hold one, else text. An empty cell is null."""
    missing = cells.str.lower().isin(NO_NUMBER).to_numpy(bool)
    if len(filled := cells[~missing]) and not filled.str.match(f"(?:{_CODE})").any():
        with suppress(pa.ArrowInvalid):
            return pa.array(cells.mask(missing)).cast(pa.int64())
        with suppress(CellError):
            numbers = np.zeros(len(cells))
            numbers[~missing] = parse_numbers(filled)
            return pa.array(numbers, mask=missing)
    return pa.array(cells.mask((cells == "") | cells.str.match(SCRIPT)))


def read_catalogue(
    table: Columns, key: str, vectors: Collection[str], items: pd.Index, note: Callable[[str], None]
) -> pa.Table:
    """Return `item_id` and all columns that are not vectors, with the first row of each item."""
    names = [name for name in table.usable_names if name != key and name not in vectors]
    head = next(table.chunks([key, *names]), pd.DataFrame())
    names = [name for name in names if name in head and not _holds_vectors(table, name, head[name])]
    rows = table.read([key, *names])
    ids = checked_ids(table, rows[key]).tolist()
    refuse_respelt(table.path, ids, items.tolist())
    positions = positions_in(items, table.path, ids)
    rows[key] = rows[key].mask(positions > 0, items[positions].to_numpy())  # an accent takes the interactions' form
    if (repeated := rows[key].duplicated()).any():
        if len(differing := rows[key][repeated & ~rows.duplicated()].unique()):
            note(f"{table.path} has differing rows for {listing(differing, 3)}. The catalogue keeps the first.")
        rows = rows[~repeated]
    columns = {f"{name}_2" if name == "item_id" else name: _typed(rows[name]) for name in names}
    return pa.table({"item_id": pa.array(rows[key]), **columns})
