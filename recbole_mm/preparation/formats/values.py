"""The typed values of JSON, Parquet and workbooks as the text that a table's cells are."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict):
        return ", ".join(map(_as_text, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


def strings(values: Sequence[Any]) -> pa.Array:
    # Scraped text can hold half of a surrogate pair, which has no UTF-8 form.
    return pa.array([_as_text(value).encode(errors="replace") for value in values], pa.large_string())


def text_column(cells: pa.Array | pa.ChunkedArray, lines: pd.Index) -> pd.Series:
    """Wrap Arrow strings, without the space around them. A null is an empty cell."""
    return pd.Series(pd.arrays.ArrowStringArray(pc.utf8_trim_whitespace(cells.fill_null(""))), lines)
