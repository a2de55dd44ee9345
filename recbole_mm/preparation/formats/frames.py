"""pandas and Arrow tables that are given in place of files."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from recbole_mm.preparation.formats.values import strings


def _array(cells: pd.Series) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # such as ids of which some are numbers and some are text
        return strings(cells.astype(object).where(cells.notna(), None).tolist())


def _table(frame: Any) -> pa.Table:
    if not isinstance(frame, pd.DataFrame):
        return pa.table(frame)
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    return pa.table([_array(cells) for _, cells in frame.items()], list(map(str, frame.columns)))


def stand_ins(given: Any, option: str, frames: dict[Path, pa.Table]) -> Any:
    """Replace each table in an option's value by a name such as `<items>`, under which it is put into `frames`."""
    if isinstance(given, list | tuple):
        return [stand_ins(one, f"{option} {place}", frames) for place, one in enumerate(given, 1)]
    if not isinstance(given, pd.DataFrame) and not hasattr(given, "__arrow_c_stream__"):
        return given
    frames[name := Path(f"<{option}>")] = _table(given)
    return name
