"""Reading the interactions of one or two domains into one frame, and telling which content files are whose."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from recbole_mm.errors import UserError, listing
from recbole_mm.io.tables.columns import ALL_NAMES
from recbole_mm.preparation.content import Sources, vector_sources
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.guests import is_guest
from recbole_mm.preparation.importers.event_tables import EventReader, Reading
from recbole_mm.preparation.importers.interactions import ROLES, open_interactions
from recbole_mm.preparation.importers.roles import NONE, ROW
from recbole_mm.preparation.importers.spellings import refuse_respelt
from recbole_mm.preparation.importers.times import in_seconds, span, spelt, stray_dates
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.summary import Summary

T = TypeVar("T")

_MAY_BE_MISSING = ("kind", "quantity", "weight", "undone")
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
    in_both, in_one = frames[0].columns.intersection(frames[1].columns), frames[0].columns.union(frames[1].columns)
    columns = [*in_both, *in_one.difference(in_both).intersection(_MAY_BE_MISSING)]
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


def _needed_roles(options: Options) -> list[tuple[str, str]]:
    """The roles that the options cannot do without, each with the option that needs it."""
    needed = []
    if options.min_rating is not None:
        needed.append(("rating", "--min_rating"))
    if options.event_weights:
        needed.append(("kind", "--event_weights"))
    if options.target_events:
        needed += [("kind", "--target_events"), ("time", "--target_events")]
    if options.split in _NEEDS:
        needed.append((_NEEDS[options.split], f"--split={options.split}"))
    if (options.domains or options.only_shared_users) and len(options.interactions) == 1:
        needed.append(("domain", "A dataset of two domains"))
    return needed


def _describe_times(rows: pd.DataFrame, reader: EventReader, summary: Summary) -> None:
    times = rows["time"].to_numpy()
    summary.inputs.append(f"  {span(times)}")
    if (seconds := in_seconds(times)) is not None and (is_stray := stray_dates(seconds)).any():
        strays = zip(seconds[is_stray][:3], rows.index[is_stray], strict=False)
        examples = ", ".join(f"{spelt(time, True)} ({reader.table.unit} {line})" for time, line in strays)
        summary.note(
            f"{is_stray.sum():,} dates of {reader.path} lie far from all others, and are probably wrong: {examples}. "
            "They are kept as they stand."
        )


def _read_table(path: Path, options: Options, opener: Opener, summary: Summary) -> tuple[pd.DataFrame, EventReader]:
    chosen = {name: getattr(options, role.flag) for name, role in ROLES.items()}
    if options.split not in (None, "column") or options.target_events:
        chosen["part"] = NONE
    if len(options.interactions) == 2:
        chosen["domain"] = NONE
    table, columns = open_interactions(path, opener, chosen, options.columns, options.item_separator)
    reader = EventReader(table, columns, chosen, options, summary.note)
    rows = reader.read()
    reader.ask_about_fuller_ids(rows.index[is_guest(rows["user"].array, options.guest_ids)])
    summary.inputs += reader.fate_lines()
    if reader.is_timed_by_row:
        rows = rows.assign(time=np.arange(len(rows)))
        summary.inputs.append("  the order of the rows is the time")
    elif "time" in rows:
        _describe_times(rows, reader, summary)
    for role, reason in _needed_roles(options):
        if role not in rows:
            names = listing(table.names, ALL_NAMES)
            by_row = f" --time_column={ROW} takes the order of the rows." if role == "time" else ""
            raise UserError(f"{reason} needs --{ROLES[role].flag}, one of the columns of {path}: {names}.{by_row}")
    rows.index = pd.RangeIndex(len(rows))
    return rows, reader


def read_domains(options: Options, opener: Opener, summary: Summary) -> tuple[pd.DataFrame, list[Reading], bool]:
    """Return all rows, how each table was read, and whether their times were found by their content.

    The rows have a `domain` column if there are two.
    """
    if options.domains and len(set(options.domains)) == 1:
        raise UserError("--domains needs two different names.")
    frames, readers = zip(*(_read_table(path, options, opener, summary) for path in options.interactions), strict=True)
    rows = frames[0]
    if len(frames) == 2:
        users = [frame["user"].cat.categories for frame in frames]
        refuse_respelt(options.interactions[1], users[1], users[0], f"the users of {options.interactions[0]}")
        if ("part" in frames[0]) != ("part" in frames[1]):
            raise UserError("Only one of the two tables has a split column. Give both one, or choose another --split.")
        if ("time" in frames[0]) != ("time" in frames[1]):
            summary.note("Only one of the two tables has times, so they are not used.")
        rows = _joined(frames, options.domains or ["source", "target"])
    elif "domain" in rows:
        rows = _two_of_column(rows, options)
    time_is_noticed = "time" in rows and any(reader.time_is_noticed for reader in readers)
    return rows, [reader.reading for reader in readers], time_is_noticed


def folder_names(dataset: str, rows: pd.DataFrame) -> list[str]:
    """The folder of each domain."""
    if "domain" not in rows:
        return [dataset]
    endings = [re.sub(r"\W+", "_", name).strip("_").lower()[:40] for name in rows["domain"].cat.categories]
    return [f"{dataset}_{ending}" for ending in (endings if len(set(endings) - {""}) == 2 else ("source", "target"))]


def _share_of(given: Sequence[T], flag: str, domain: int, domains: int, ids_collide: bool) -> T | None:
    """A domain's file among those of a flag, which names one for all domains or one for each."""
    if len(given) > domains:
        raise UserError(f"--{flag} is given {len(given)} times for {domains} domain{'s' * (domains > 1)}.")
    if len(given) == 1 and ids_collide:
        raise UserError(
            f"The two tables of interactions share item ids, so one --{flag} is ambiguous. "
            "Give it once per domain, with the same file if equal ids are the same item."
        )
    return given[domain % len(given)] if given else None


def sources_of(options: Options, domain: int, domains: int, ids_collide: bool) -> Sources:
    """One domain's files of content."""
    vector_files = vector_sources(options.vectors)
    vectors = {}
    for name, files in vector_files.items():
        is_ambiguous = ids_collide and Path(files[0]).is_file()
        vectors[name] = str(_share_of(files, f"vectors={name}", domain, domains, is_ambiguous))
    given: list[Sequence[str | Path]] = [options.items, options.images, *vector_files.values()]
    return Sources(
        _share_of(options.items, "items", domain, domains, ids_collide),
        _share_of(options.images, "images", domain, domains, ids_collide),
        vectors,
        _share_of(options.vector_ids, "vector_ids", domain, domains, ids_collide),
        shared=[Path(files[0]).expanduser() for files in given if len(files) == 1 and domains == 2],
    )
