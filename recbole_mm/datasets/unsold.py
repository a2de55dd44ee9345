"""The items of a prepared catalogue that have no event before a log's cut."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recbole_mm.events.clock import Clock
from recbole_mm.io.modality_files import ModalityFiles
from recbole_mm.io.tables.columns import PADDING
from recbole_mm.preparation.importers.listings import LISTED_AT
from recbole_mm.reranking.signals import NEW, STALE, UNDATED

_NEW_AGE = 1  # by the log's clock. An item that was listed before this, and has not sold since, is stale


@dataclass(frozen=True, eq=False)
class Unsold:
    ids: list[str]
    newness: np.ndarray  # for each: STALE, UNDATED or NEW

    @classmethod
    def none(cls) -> "Unsold":
        return cls([], np.zeros(0, np.int8))

    def content(self, files: ModalityFiles, modality: str, is_text: bool) -> dict[str, Any]:
        """Their texts or vectors by item, or nothing if none of them has any."""
        files = replace(files, items=pd.Index([PADDING, *self.ids]))
        if is_text:
            column = "content" if modality in files.texts else files.columns.get(modality, modality)
            return dict(zip(self.ids, files.texts_in(column)[1:], strict=True))
        if not files.items.isin(files.ids_with_vectors(modality)).any():
            return {}
        return dict(zip(self.ids, np.asarray(files.read(modality).vectors)[1:], strict=True))


def _dates_of_listing(files: ModalityFiles) -> pd.Series:
    """By item, for the whole catalogue. They are NaN where it has none."""
    try:
        path = files.folder / f"{files.folder.name}.catalogue.parquet"
        table = pq.read_table(path, columns=[n for n in pq.read_schema(path).names if n in ("item_id", LISTED_AT)])
    except (OSError, pa.ArrowException):
        with_vectors = [item for name in files.available() for item in files.ids_with_vectors(name)]
        return pd.Series(np.nan, pd.Index(with_vectors, dtype=object).unique())
    rows = table.to_pandas().set_index("item_id")
    return pd.to_numeric(rows[LISTED_AT], errors="coerce") if LISTED_AT in rows else pd.Series(np.nan, rows.index)


def read_unsold(files: ModalityFiles, items_with_events: list[str], clock: Clock) -> Unsold:
    """They are in the order of their ids, which tells nothing of when they first sell."""
    dates = _dates_of_listing(files)
    dates = dates[~dates.index.isin(items_with_events)].sort_index()
    ages = clock.age_of(dates.to_numpy(float))
    return Unsold(
        dates.index.tolist(), np.select([np.isnan(ages), ages <= _NEW_AGE], [UNDATED, NEW], STALE).astype(np.int8)
    )
