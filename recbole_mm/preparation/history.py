"""Reading a table of events for a trained run, as `prepare` read the table that the run was trained on."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers.interactions import ROLES, open_interactions, read_rows
from recbole_mm.preparation.importers.noticing import notice_columns
from recbole_mm.preparation.importers.roles import NONE, ROW
from recbole_mm.preparation.importers.times import in_seconds
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Summary
from recbole_mm.preparation.weights import weigh

logger = logging.getLogger(__name__)


def _open(path: Path, flags: Mapping[str, Any], dialect: Dialect) -> tuple[Columns, dict[str, str]]:
    """The columns have the names of the user's export, of the dataset's own files, or ones that are obvious."""
    as_prepared = {name: flags.get(role.flag) for name, role in ROLES.items()}
    as_prepared |= dict.fromkeys(("part", "domain", "order"), NONE)
    if as_prepared["time"] == ROW:
        as_prepared["time"] = NONE
    obvious = {name: NONE if chosen == NONE else None for name, chosen in as_prepared.items()}
    attempts: list[tuple[dict[str, str | None], list[str] | None]] = [
        (as_prepared, None),
        (obvious | {name: as_prepared[name] for name in ("user", "item")}, None),
        (obvious | {"user": dialect.user, "item": dialect.item}, None),
        (obvious, None),
    ]
    if "columns" in flags:
        attempts.append((as_prepared, flags["columns"]))
    opener, errors = Opener.as_prepared(flags, dialect.encoding), []
    for chosen, names in attempts:
        try:
            table, columns = open_interactions(path, opener, chosen, names, flags.get("item_separator"))
        except UserError as error:
            errors.append(error)
            continue
        unnamed = [role for role in ("time", "kind") if role not in columns and not chosen[role]]
        return table, columns | notice_columns(table, columns, unnamed, logger.warning)
    raise errors[0]


def read_events(path: Path, recipe: Mapping[str, Any], dialect: Dialect) -> pd.DataFrame:
    """Return the events of a table in its order, read with the flags in a dataset's `recipe`.

    The columns are `user` and `item` (categories of text) and `weight`, which is 0 for a dislike, a return or a low
    rating. Where the file has them, there are also `time`, as `prepare` stores it, and `kind`, a category that may be
    missing. Each row that is left out is counted in a warning.
    """
    flags = recipe.get("prepared_with", {})
    table, columns = _open(path, flags, dialect)
    if not any(map(len, table.chunks([columns["user"]]))):
        return pd.DataFrame({"user": pd.Categorical([]), "item": pd.Categorical([]), "weight": np.float32([])})
    rows = read_rows(table, columns, flags.get("time_format"), flags.get("item_separator"))
    for role in ("user", "item"):
        if count := rows[role].isna().sum():
            logger.warning("%s: %d rows have no %s, and are skipped.", path, count, role)
            rows = rows.dropna(subset=role, ignore_index=True)
    kinds = {kind.casefold() for kind in rows["kind"].cat.categories} if "kind" in rows else set()
    worth = {kind: weight for kind, weight in flags.get("event_weights", {}).items() if kind.casefold() in kinds}
    min_rating = flags.get("min_rating") if "rating" in rows else None
    options = Options.model_construct(event_weights=worth, min_rating=min_rating)
    rows["weight"] = weigh(rows, options, Summary(path, may_end_empty=True))
    if "time" in rows and len(rows):
        seconds = in_seconds(rows["time"].to_numpy())
        rows["time"] = rows["time"].astype(float) if seconds is None else seconds
    return rows.filter(["user", "item", "weight", "time", "kind"])
