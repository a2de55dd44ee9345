"""Reading a table of events as `prepare` read the dataset's."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers.interactions import ROLES, open_interactions, read_rows
from recbole_mm.preparation.importers.noticing import notice_columns
from recbole_mm.preparation.importers.roles import NONE
from recbole_mm.preparation.importers.times import in_seconds
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Summary
from recbole_mm.preparation.weights import weigh
from recbole_mm.serving.opened import OpenedRun
from recbole_mm.serving.people import Histories

logger = logging.getLogger(__name__)


def _open(path: Path, dialect: Dialect, flags: Mapping[str, Any], unused: list[str]) -> tuple[Columns, dict[str, str]]:
    """The columns have the names of the user's export, of the dataset's own files, or ones that are obvious."""
    as_prepared = {name: flags.get(role.flag) for name, role in ROLES.items()}
    obvious = {name: NONE if chosen == NONE else None for name, chosen in as_prepared.items()}
    ids = {name: as_prepared[name] for name in ("user", "item")}
    opener, errors = Opener.as_prepared(flags, dialect.encoding), []
    for chosen in (as_prepared, obvious | ids, obvious | {"user": dialect.user, "item": dialect.item}, obvious):
        try:
            table, columns = open_interactions(path, opener, {**chosen, **dict.fromkeys(unused, NONE)}, None)
        except UserError as error:
            errors.append(error)
            continue
        unnamed = [role for role in ("time", "kind") if role not in (*columns, *unused) and not chosen[role]]
        return table, columns | notice_columns(table, columns, unnamed, logger.warning)
    raise errors[0]


def read_histories(path: Path, run: OpenedRun) -> Histories:
    """Each user's positive events. Rows without a user, and returns and the like, are left out."""
    flags = run.recipe.get("prepared_with", {})
    unused = ["part", "domain", "order", *["time"] * (not run.uses_times), *["rating"] * ("min_rating" not in flags)]
    table, columns = _open(path, Dialect.of(run.folder.read_settings()), flags, unused)
    if not any(map(len, table.chunks([columns["user"]]))):
        return Histories.of({})
    rows = read_rows(table, columns, flags.get("time_format"), flags.get("item_separator")).dropna(
        subset=["user", "item"]
    )
    kinds = {kind.casefold() for kind in rows["kind"].cat.categories} if "kind" in rows else ()
    worth = {kind: weight for kind, weight in flags.get("event_weights", {}).items() if kind.casefold() in kinds}
    options = Options.model_construct(
        event_weights=worth, min_rating=flags.get("min_rating") if "rating" in rows else None
    )
    weights = weigh(rows, options, Summary(path, may_end_empty=True))
    owners, names = pd.factorize(rows["user"])
    kept, times = weights > 0, None
    if "time" in rows and kept.any():
        times = rows["time"].to_numpy()[kept]
        times = times.astype(float) if (seconds := in_seconds(times)) is None else seconds
    items = rows["item"][kept].tolist()
    return Histories(list(names), owners[kept], items, times, weights[kept] if "kind" in rows else None)
