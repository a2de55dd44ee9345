"""Reading the interactions of one or two domains into one frame, and telling which content files are whose."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from recbole_mm.errors import UserError, listing
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers.interactions import ROLES, open_interactions, read_rows
from recbole_mm.preparation.importers.noticing import notice_columns
from recbole_mm.preparation.importers.roles import NONE, ROW
from recbole_mm.preparation.importers.spellings import refuse_respelt
from recbole_mm.preparation.importers.times import in_seconds, span
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Summary

T = TypeVar("T")

_NEEDS = {"user_time": "time", "global_time": "time", "column": "part"}


def _stacked(frames: Sequence[pd.DataFrame], column: str) -> Any:
    """A column of both tables. One that a table lacks is missing in its rows."""
    known = next(frame[column] for frame in frames if column in frame)
    parts = [frame[column] if column in frame else known[:0].reindex(frame.index) for frame in frames]
    if column == "time":
        seconds = [in_seconds(part.to_numpy()) for part in parts]
        if all(part is not None for part in seconds) and not 0.5 < parts[0].max() / parts[1].max() < 2:
            parts = seconds  # the tables count in different units
    return union_categoricals(parts) if isinstance(known.dtype, pd.CategoricalDtype) else np.concatenate(parts)


def _joined(frames: Sequence[pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    columns = [
        role
        for role in ROLES
        if (any if role in ("kind", "quantity") else all)(role in frame.columns for frame in frames)
    ]
    domain = pd.Categorical.from_codes(np.repeat([0, 1], list(map(len, frames))), names)
    return pd.DataFrame({**{column: _stacked(frames, column) for column in columns}, "domain": domain})


def _two_of_column(rows: pd.DataFrame, options: Options) -> pd.DataFrame:
    found = list(rows["domain"].cat.categories)
    if len(found) == 1 and not (options.domains or options.domain_column):
        return rows.drop(columns="domain")
    names = options.domains or found
    if len(names) != 2 or not set(names) <= set(found):
        raise UserError(
            f"{options.interactions[0]} has the domains {listing(found)}. "
            f"Choose two with --domains=SOURCE,TARGET, or ignore the column with --domain_column={NONE}."
        )
    return rows.assign(domain=rows["domain"].cat.set_categories(names)).dropna(subset="domain", ignore_index=True)


def read_domains(options: Options, opener: Opener, summary: Summary) -> tuple[pd.DataFrame, str, bool]:
    """Return all rows, the files' name for the item column, and whether their times were found by their content.

    The rows have a `domain` column if there are two.
    """
    two_tables = len(options.interactions) == 2
    if options.domains and len(set(options.domains)) == 1:
        raise UserError("--domains needs two different names.")
    chosen = {name: getattr(options, role.flag) for name, role in ROLES.items()}
    if options.split not in (None, "column") or options.target_events:
        chosen["part"] = NONE
    if two_tables:
        chosen["domain"] = NONE
    needed = [("rating", "--min_rating")] if options.min_rating is not None else []
    if options.event_weights:
        needed.append(("kind", "--event_weights"))
    if options.target_events:
        needed += [("kind", "--target_events"), ("time", "--target_events")]
    if options.split in _NEEDS:
        needed.append((_NEEDS[options.split], f"--split={options.split}"))
    if (options.domains or options.only_shared_users) and not two_tables:
        needed.append(("domain", "A dataset of two domains"))

    frames, time_is_noticed = [], False
    for path in options.interactions:
        table, columns = open_interactions(path, opener, chosen, options.columns, options.item_separator)
        unnamed = [role for role in ("time", "kind") if role not in columns and not chosen[role]]
        columns |= (noticed := notice_columns(table, columns, unnamed, summary.note))
        time_is_noticed |= "time" in noticed
        by_row = options.time_column == ROW and "time" not in columns
        for role, reason in needed:
            if role not in columns and not (role == "time" and by_row):
                raise UserError(
                    f"{reason} needs --{ROLES[role].flag}, one of the columns of {path}: {listing(table.names)}."
                )
        summary.inputs.append(f"{path}: " + ", ".join(f"{ROLES[role].flag}={name}" for role, name in columns.items()))
        rows = read_rows(table, columns, options.time_format, options.item_separator)
        if rows["item"].hasnans:
            summary.note(f"{rows['item'].isna().sum():,} events of {path} concern no item, and are skipped.")
            rows = rows.dropna(subset="item", ignore_index=True)
        if rows.empty:
            raise UserError(f"{path} has no row with an item in {columns['item']}.")
        if by_row:
            rows["time"] = np.arange(len(rows))
            summary.inputs.append("  the order of the rows is the time")
        frames.append(rows)
        if "time" in columns:
            summary.inputs.append(f"  {span(frames[-1]['time'].to_numpy())}")
    if two_tables:
        users = [frame["user"].cat.categories for frame in frames]
        refuse_respelt(options.interactions[1], users[1], users[0], f"the users of {options.interactions[0]}")
        if ("part" in frames[0]) != ("part" in frames[1]):
            raise UserError("Only one of the two tables has a split column. Give both one, or choose another --split.")
        rows = _joined(frames, options.domains or ["source", "target"])
    elif "domain" in rows:
        rows = _two_of_column(rows, options)
    return rows, columns["item"], time_is_noticed and "time" in rows


def folder_names(dataset: str, rows: pd.DataFrame) -> list[str]:
    """The folder of each domain."""
    if "domain" not in rows:
        return [dataset]
    endings = [re.sub(r"\W+", "_", name).strip("_").lower()[:40] for name in rows["domain"].cat.categories]
    return [f"{dataset}_{ending}" for ending in (endings if len(set(endings) - {""}) == 2 else ("source", "target"))]


def share_of(given: Sequence[T], flag: str, domain: int, domains: int, ids_collide: bool) -> T | None:
    """A domain's file among those of a flag, which names one for all domains or one for each."""
    if len(given) > domains:
        raise UserError(f"--{flag} is given {len(given)} times for {domains} domain{'s' * (domains > 1)}.")
    if len(given) == 1 and ids_collide:
        raise UserError(
            f"The two tables of interactions share item ids, so one --{flag} is ambiguous. "
            "Give it once per domain, with the same file if equal ids are the same item."
        )
    return given[domain % len(given)] if given else None
