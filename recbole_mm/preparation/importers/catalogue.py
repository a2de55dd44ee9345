"""Reading a whole table of items, with numbers as numbers."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mm.errors import listing
from recbole_mm.io.tables.cells import NO_NUMBER, CellError, parse_numbers
from recbole_mm.io.tables.columns import Columns
from recbole_mm.io.tables.matching import positions_in
from recbole_mm.io.tables.numerals import are_codes, are_mostly_numbers, plain_number
from recbole_mm.preparation.importers.items import SCRIPT
from recbole_mm.preparation.importers.spellings import checked_ids, refuse_respelt

_VECTOR = r"[\[(]?\s*(?:-?\d*\.\d*(?:[eE][-+]?\d+)?[\s,]+){7}[-+\d.eE\s,]+[\])]?"
# A number in any country's spelling.
_NUMERAL = "[-+\N{MINUS SIGN}]?\\.?\\d+(?:[ ,.'\u2019\u00a0\u202f]\\d{3})*(?:[.,]\\d*)?(?:[eE][-+]?\\d+)?"
_SAMPLE = 100


def _holds_vectors(table: Columns, name: str, cells: pd.Series) -> bool:
    if not isinstance(cells.dtype, pd.StringDtype) or table.type_of(name) == "float_seq":
        return True
    filled = cells[cells != ""].iloc[:_SAMPLE]
    return bool(len(filled) and filled.str.fullmatch(_VECTOR).all())


def _as_text(name: str, cells: pd.Series) -> tuple[pd.Series, bool]:
    """The cells, with null for an empty one and numbers spelt plainly; and whether all that are filled are numbers."""
    text = cells.mask((cells == "") | cells.str.match(SCRIPT))
    is_missing = cells.str.lower().isin(NO_NUMBER)
    is_numeral = cells.str.fullmatch(_NUMERAL)
    numerals = cells[is_numeral]
    distinct = numerals.unique().tolist()
    if not distinct or not are_mostly_numbers(len(distinct), cells[~is_missing].nunique()) or are_codes(name, distinct):
        return text, False
    try:
        numbers = parse_numbers(numerals)
    except CellError:
        return text, False
    if any(plain_number(numeral) is None for numeral in distinct):  # as with a decimal comma
        respelt = text.to_numpy(object)
        respelt[is_numeral.to_numpy(bool)] = [np.format_float_positional(number, trim="-") for number in numbers]
        text = pd.Series(respelt, text.index, text.dtype)
    return text.mask(is_missing), bool((is_numeral | is_missing).all())


def _typed(name: str, cells: pd.Series) -> pa.Array:
    """Numbers if all cells that are filled hold one, else text. Serving finds the numbers among a few words."""
    text, are_numbers = _as_text(name, cells)
    if not are_numbers:
        return pa.array(text)
    try:
        return pa.array(text).cast(pa.int64())
    except pa.ArrowInvalid:
        return pa.array(text).cast(pa.float64())


def read_catalogue(
    table: Columns,
    key: str,
    vectors: Collection[str],
    items: pd.Index,
    note: Callable[[str], None],
    as_text: bool = False,
) -> pa.Table:
    """Return `item_id` and all columns that are not vectors, with the first row of each item.

    `as_text` is for rows that join a catalogue, since only the whole column shows whether 1.10 is a number or a code.
    """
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
    columns = {}
    for name in names:
        cells = pa.array(_as_text(name, rows[name])[0]) if as_text else _typed(name, rows[name])
        columns[f"{name}_2" if name == "item_id" else name] = cells
    return pa.table({"item_id": pa.array(rows[key]), **columns})
