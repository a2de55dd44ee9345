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
from recbole_mm.preparation.importers.event_tables import EventReader, Reading
from recbole_mm.preparation.importers.interactions import ROLES, find_columns, open_interactions
from recbole_mm.preparation.importers.references import NO_ID
from recbole_mm.preparation.importers.roles import NONE, ROW
from recbole_mm.preparation.importers.times import in_seconds
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.weights import kind_weights, weigh

_IDS = ("user", "item")
_IGNORED = dict.fromkeys(("part", "domain", "order"), NONE)

logger = logging.getLogger(__name__)


def _open(
    path: Path, options: Options, opener: Opener, prepared: Mapping[str, str | None], dialect: Dialect
) -> tuple[Columns, dict[str, str]]:
    """The ids have the names of the user's export, those of the dataset's own files, obvious ones, or no header."""
    as_prepared = {role: prepared[role] for role in _IDS}
    attempts: list[tuple[Mapping[str, str | None], list[str] | None]] = [
        (as_prepared, None),
        ({"user": dialect.user, "item": dialect.item}, None),
        ({}, None),
    ]
    if options.columns:
        attempts.append((as_prepared, options.columns))
    errors = []
    for ids, names in attempts:
        try:
            chosen = dict.fromkeys(ROLES, NONE) | {role: ids.get(role) for role in _IDS}
            return open_interactions(path, opener, chosen, names, options.item_separator)
        except UserError as error:
            errors.append(error)
    raise errors[0]


def _without_nobody(path: Path, rows: pd.DataFrame, options: Options) -> pd.DataFrame:
    users = rows["user"].cat.categories
    guest_ids = users[users.str.fullmatch(NO_ID)] if options.guest_ids is None else set(options.guest_ids) - {NONE}
    is_nobody = rows["user"].isna() | rows["user"].isin(guest_ids)
    if is_nobody.any():
        logger.warning("%s: %d rows have no user, and are skipped.", path, is_nobody.sum())
    return rows[~is_nobody].reset_index(drop=True)


def read_events(path: Path, recipe: Mapping[str, Any], dialect: Dialect) -> pd.DataFrame:
    """Return the events of a table in its order, read as a dataset's `recipe` says that its own were.

    The columns are `user` and `item` (categories of text) and `weight`, which is 0 for a dislike, a return or a low
    rating. Where the file has them, there are also `time`, as `prepare` stores it, and `kind`, a category that may be
    missing. Each row that is left out is counted in a warning.
    """
    flags = recipe.get("prepared_with", {})
    options, earlier = Options.model_construct(**flags), Reading(**recipe.get("reading", {}))
    prepared = {name: earlier.columns.get(name, flags.get(role.flag)) for name, role in ROLES.items()}
    table, ids = _open(path, options, Opener.as_prepared(flags, dialect.encoding), prepared, dialect)
    if not any(map(len, table.chunks(list(ids.values())))):
        return pd.DataFrame({"user": pd.Categorical([]), "item": pd.Categorical([]), "weight": np.zeros(0, np.float32)})

    # A column that the file does not have under its prepared name may still have an obvious one.
    chosen = {role: name if name and (name == NONE or name in table) else None for role, name in prepared.items()}
    chosen |= {**ids, **_IGNORED}
    if prepared["time"] == ROW and not chosen["time"]:
        chosen["time"] = NONE
    if options.min_rating is None:
        chosen["rating"] = NONE
    are_dates = recipe["time_unit"] == "seconds" if "time_unit" in recipe else None
    reader = EventReader(table, find_columns(table, chosen), chosen, options, logger.warning, earlier, are_dates)
    rows = _without_nobody(path, reader.read(), options)

    worth = kind_weights(rows["kind"].cat.categories, options.event_weights) if "kind" in rows else []
    rows["weight"] = weigh(rows, worth, options.min_rating)
    if "time" in rows:
        times = rows["time"].to_numpy()
        seconds = in_seconds(times) if len(times) and are_dates is not False else None
        rows["time"] = times.astype(float) if seconds is None else seconds
    return rows.filter(["user", "item", "weight", "time", "kind"])
