"""What serving keeps of a dataset's folder: the columns of its items, and how `prepare` made it."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recbole_mm.config.folders import dataset_file
from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.preparation.importers.catalogue import read_catalogue
from recbole_mm.preparation.writing import RECIPE

logger = logging.getLogger(__name__)


def read_recipe(folder: Path) -> dict[str, Any]:
    return {key: value for key, value in dataset_file(folder).get("about", {}).items() if key in RECIPE}


def read_item_columns(folder: Path, dialect: Dialect, items: list[str]) -> dict[str, list[Any]]:
    """Each column's cells for `items`, which start with padding. A file that cannot be read costs only its columns."""
    prepared, atomic = (folder / f"{folder.name}.{ending}" for ending in ("catalogue.parquet", "item"))
    try:
        if prepared.is_file():
            table = pq.read_table(prepared)
        elif atomic.is_file():
            file = dialect.open(atomic, dialect.item)
            table = read_catalogue(file, file.names[file.position(dialect.item)], (), pd.Index(items), logger.warning)
        else:
            return {}
    except (UserError, pa.ArrowException) as error:
        logger.warning("The run keeps no columns of its items: %s", error)
        return {}
    rows = pd.Index(table["item_id"].to_pylist()).get_indexer(items[1:])
    return table.drop_columns("item_id").take(pa.array(rows, mask=rows < 0)).to_pydict()
