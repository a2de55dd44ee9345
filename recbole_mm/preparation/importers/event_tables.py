"""The steps from a user's table to its events. `prepare` and `--history_file` both take them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError, listing, shell_word
from recbole_mm.io.kinds import words
from recbole_mm.io.tables.columns import ALL_NAMES, Columns
from recbole_mm.preparation.importers import groups, references
from recbole_mm.preparation.importers.fates import Fates, is_binary, undone_rows
from recbole_mm.preparation.importers.interactions import ROLES, one_row_an_item, parse_rows, read_cells
from recbole_mm.preparation.importers.noticing import notice_time_column
from recbole_mm.preparation.importers.roles import NONE, ROW
from recbole_mm.preparation.options import Options

_HEAD_ROWS = 5000
_HEAD_COLUMNS = 500  # records whose keys are data can have any number of fields
_SHARED_ROLES = ("user", "time", "kind", "order", "part", "domain")  # those that an order can have for all its lines
_PERSON = re.compile(
    r"(?:\w+ )*(?:user|customer|visitor|client|device|cookie|session|anonymous|anon|pseudo|distinct|guest) ?"
    r"(?:id|uuid|key|token)|(?:(?:customer|billing|contact|buyer|user) )?e ?mail(?: address)?|user session"
)


@dataclass
class Reading:
    """What was decided about a table. A dataset keeps it, so that a later, shorter table is read in the same way."""

    columns: dict[str, str] = field(default_factory=dict)  # by role
    undone_columns: list[str] = field(default_factory=list)
    ignored_columns: dict[str, str] = field(default_factory=dict)  # those that look like weights, with the reason
    group_column: str | None = None
    kinds_without_items: list[str] = field(default_factory=list)
    placeholder_items: list[str] = field(default_factory=list)


@dataclass
class EventReader:
    """Reads one table. With an `earlier` reading it repeats those decisions, and only warns where it would ask."""

    table: Columns
    columns: dict[str, str]  # by role: those that were named, or have an obvious name
    chosen: Mapping[str, str | None]
    options: Options
    note: Callable[[str], None]
    earlier: Reading | None = None
    are_dates: bool | None = None  # as in `read_times`
    time_is_noticed: bool = False
    reading: Reading = field(default_factory=Reading)

    @property
    def path(self) -> Path:
        return self.table.path

    @property
    def is_timed_by_row(self) -> bool:
        return self.chosen["time"] == ROW and "time" not in self.columns

    def read(self) -> pd.DataFrame:
        """Return the rows as `parse_rows` does, indexed by line, without those that concern no item."""
        head = self._head()
        if "time" not in self.columns and not self.chosen["time"] and len(head):
            self._notice_time(head)
        named = self.options.undone_columns
        fates = Fates(self.table, self.columns, {**self.chosen, "undone": named[0] if named else None}, self._ask)
        fates.undone = self._named_undone_columns()
        suspects = fates.suspects(head)
        if self.earlier:
            suspects = [name for name in suspects if name not in self.earlier.ignored_columns]
        shared = [name for role, name in self.columns.items() if role in _SHARED_ROLES] + suspects + fates.undone
        keys = self._group_keys(head, shared)

        cells = read_cells(self.table, [*self.columns.values(), *suspects, *fates.undone, *keys])
        self._spread_over_groups(cells, keys, shared)
        fates.settle(cells, suspects)
        self.reading.columns, self.reading.undone_columns = self.columns, fates.undone
        self.reading.ignored_columns = fates.reasons
        rows = self._with_items(self._parsed(cells))
        if not self.earlier:
            self._check(rows)
        return rows

    def _ask(self, question: str) -> None:
        if not self.earlier:
            raise UserError(f"{self.path} {question}")
        self.note(f"{self.path} {question} These are flags of `prepare`, so the column is not used here.")

    def _head(self) -> pd.DataFrame:
        """The first rows of the columns that hold text."""
        names = list(dict.fromkeys([*self.columns.values(), *self.table.usable_names]))[:_HEAD_COLUMNS]
        head = next(self.table.chunks(names), pd.DataFrame()).iloc[:_HEAD_ROWS].select_dtypes("string")
        has_ids = all(self.columns[role] in head for role in ("user", "item"))
        return head if has_ids else pd.DataFrame()

    def _notice_time(self, head: pd.DataFrame) -> None:
        if name := notice_time_column(head, self.columns, bool(self.options.time_format), self.note, self._ask):
            self.columns["time"], self.time_is_noticed = name, True

    def _named_undone_columns(self) -> list[str]:
        if self.earlier:
            names = [name for name in self.earlier.undone_columns if name in self.table]
        else:
            names = [name for name in self.options.undone_columns or () if name != NONE]
        return [self.table.names[self.table.position(name)] for name in names]

    def _group_keys(self, head: pd.DataFrame, shared: Sequence[str]) -> list[str]:
        """The further columns that `_spread_over_groups` needs."""
        if self.earlier and self.earlier.group_column in head:
            return [str(self.earlier.group_column)]
        ids = (self.columns["user"], self.columns["item"])
        candidates = [name for name in head if name not in ids]
        numbered = [name for name in groups.with_gaps(head, candidates) if groups.is_group_name(name)]
        return [*groups.group_columns(head, candidates, shared), *numbered[:1]]

    def _find_groups(self, cells: pd.DataFrame, keys: Sequence[str]) -> groups.Groups | None:
        user = self.columns["user"]
        if self.earlier and list(keys) == [self.earlier.group_column] and groups.is_filled(cells[keys[0]]).all():
            return groups.Groups(cells[keys[0]])
        if found := groups.find_groups(cells, [key for key in keys if key not in (user, self.columns["item"])]):
            return found
        # Merged cells leave the order's number, its time and its user empty on all lines but the first.
        # One of them alone shows nothing: a guest has no id, and a view has no order.
        others = [self.columns[role] for role in ("time", "kind") if role in self.columns]
        for heading in [*filter(groups.is_group_name, keys), *others[:1]]:
            if found := groups.continued_groups(cells, [heading, user, *others]):
                return found
        has_user = groups.is_filled(cells[user])
        if not self.earlier and 1 < has_user.sum() < len(cells) / 2 and cells[user][has_user].is_unique:
            return groups.continued_groups(cells, [user])  # each user is written once, on their first row
        return None

    def _spread_over_groups(self, cells: pd.DataFrame, keys: Sequence[str], shared: Sequence[str]) -> None:
        """Give all lines of an order the cells that only one of them has."""
        gaps = groups.with_gaps(cells, shared)
        if not gaps or not (found := self._find_groups(cells, keys)):
            return
        if names := [name for name, filled in gaps.items() if found.fill_once_at_most(filled)]:
            for name in names:
                cells[name] = found.spread(cells[name])
            self.reading.group_column = found.name
            self.note(f"The cells of {listing(names)} stand once for each {found.name}, and hold for all its rows.")

    def _parsed(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The columns of `parse_rows`, and `undone` if some rows are called off."""
        separator = self.options.item_separator
        if separator and separator != NONE:
            cells = one_row_an_item(self.table, cells, self.columns["item"], separator)
        quantities = cells[self.columns["quantity"]] if "quantity" in self.columns else None
        marks = [undone_rows(cells[name], quantities) for name in self.reading.undone_columns]
        del quantities
        rows = parse_rows(self.table, cells, self.columns, self.options.time_format, not separator, self.are_dates)
        if "weight" in rows and (count := rows["weight"].isna().sum()):
            # An empty cell is a no among labels, and an ordinary event among other weights.
            default = 0 if np.isin(rows["weight"].dropna(), (0, 1)).all() else 1
            self.note(f"{count:,} rows have no {self.columns['weight']}, which counts as {default}.")
            rows["weight"] = rows["weight"].fillna(default)
        if np.any(marks):
            rows["undone"] = np.logical_or.reduce(marks)
        return rows

    def _with_items(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Drop the rows whose item is empty or a placeholder, and the kinds that refer to something else."""
        column, reading = self.columns["item"], self.reading
        has_item = rows["item"].notna().to_numpy()
        if missing := np.count_nonzero(~has_item):
            if missing > len(rows) / 2 and not ("kind" in rows or self.chosen["item"] or self.earlier):
                self._ask(f"has no {column} in most rows. Say which column has the items, with --item_column.")
            self.note(f"{missing:,} rows of {self.path} have no {column}, and are skipped.")

        reading.kinds_without_items = self._kinds_without_items(rows)
        if reading.kinds_without_items:
            foreign = has_item & rows["kind"].isin(reading.kinds_without_items).to_numpy()
            if foreign.any():
                self.note(
                    f"{foreign.sum():,} events of the kinds {listing(reading.kinds_without_items)} concern no item, "
                    f"and are skipped: they refer to {listing(map(repr, rows['item'][foreign].unique()), 3)}. "
                    "A kind that --event_weights names is kept."
                )
            has_item &= ~foreign

        reading.placeholder_items = self._placeholders(rows["item"].array[has_item])
        if reading.placeholder_items:
            is_placeholder = has_item & rows["item"].isin(reading.placeholder_items).to_numpy()
            if is_placeholder.any():
                self.note(
                    f"{is_placeholder.sum():,} rows have {listing(map(repr, reading.placeholder_items))} for an item, "
                    f"and are skipped. --placeholder_items={NONE} keeps them."
                )
            has_item &= ~is_placeholder
        return rows if has_item.all() else rows[has_item]

    def _kinds_without_items(self, rows: pd.DataFrame) -> list[str]:
        if "kind" not in rows:
            return []
        if self.earlier:
            return self.earlier.kinds_without_items
        if "domain" in rows:  # each domain may have its own kinds and its own form of ids
            return []
        kept = [*self.options.event_weights, *(self.options.target_events or ())]
        return references.kinds_without_items(rows["kind"].array, rows["item"].array, kept)

    def _placeholders(self, items: pd.Categorical) -> list[str]:
        if (named := self.options.placeholder_items) is not None:
            return [name for name in named if name != NONE]
        if self.earlier:
            certain = items.categories[items.categories.str.fullmatch(references.NO_ID)]
            return list(dict.fromkeys([*self.earlier.placeholder_items, *certain]))
        return references.placeholder_items(items)

    def _check(self, rows: pd.DataFrame) -> None:
        """Refuse a result that makes no sense."""
        if rows.empty:
            raise UserError(f"{self.path} has no row with an item in {self.columns['item']}.")
        for role in ("item", "user"):
            others = [name for name in self.table.names if name not in self.columns.values()]
            has_rival = not self.chosen[role] and role == "item" and bool(ROLES[role].matches(others, None))
            references.refuse_keys_of_lines(self.table, rows[role].array, self.columns[role], role, has_rival)
        is_settled = self.options.min_rating is not None or "weight" in rows
        if "rating" in rows and not is_settled and is_binary(rows["rating"].to_numpy()):
            self._ask(
                f"has only yes and no in {self.columns['rating']}. Give --min_rating=1 if only 1 is a positive, "
                "and --min_rating=-1 if every row is one."
            )

    def ask_about_fuller_ids(self, lines: pd.Index) -> None:
        """Ask which column has the users, if another one names people on the `lines` that have none."""
        if self.chosen["user"] or "order" in self.columns or lines.empty:
            return
        user = self.columns["user"]
        others = [name for name in self.table.usable_names if name != user and _PERSON.fullmatch(words(name))]
        for chunk in self.table.chunks([user, *others]) if others else ():
            cells = chunk[chunk.index.isin(lines)].drop(columns=user).select_dtypes("string")
            has_id = {name: (ids != "") & ~ids.str.fullmatch(references.NO_ID) for name, ids in cells.items()}
            if fuller := [name for name, marks in has_id.items() if len(marks) and marks.mean() > 0.5]:
                self._ask(
                    f"has no {user} in {len(lines):,} rows, where it has {listing(fuller)}. Give "
                    f"--user_column={shell_word(fuller[0])} to keep those rows, or --user_column={shell_word(user)} "
                    "to skip them."
                )

    def fate_lines(self) -> list[str]:
        """What became of each column, for the summary."""
        used = [f"{ROLES[role].flag}={name}" for role, name in self.columns.items()]
        if undone := self.reading.undone_columns:
            used.append(f"undone_columns={','.join(undone)}")
        lines = [f"{self.path}: {', '.join(used)}"]
        reasons, taken = self.reading.ignored_columns, {*self.columns.values(), *undone, ""}
        unused = [
            f"{name} ({reasons[name]})" if name in reasons else name for name in self.table.names if name not in taken
        ]
        if unused:
            lines.append(f"  not used: {listing(unused, ALL_NAMES)}")
        return lines
