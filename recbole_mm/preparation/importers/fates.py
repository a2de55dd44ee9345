"""What becomes of a log's columns that have no obvious role.

One that would change which rows are positives is used, or a question is asked. The others are left alone.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from recbole_mm.errors import listing, shell_word
from recbole_mm.io.kinds import undoes, words
from recbole_mm.io.tables.cells import NO_NUMBER, CellError, parse_numbers, substituted
from recbole_mm.io.tables.columns import Columns
from recbole_mm.preparation.importers import kinds, roles
from recbole_mm.preparation.importers.noticing import is_fixed_for
from recbole_mm.preparation.importers.roles import NONE

TRUTHS = {"true": "1", "t": "1", "yes": "1", "y": "1", "false": "0", "f": "0", "no": "0", "n": "0"}

# The patterns are for names as `words` spells them.
_STATUS = re.compile(r"status|state\b|type|kind|event|action|activity|behaviou?r|feedback|reaction|outcome")
_NO_KIND = re.compile(
    r"\b(?:tax|method|reason|policy|notes?|tags?|title|url|page|channel|source|campaign|category|city|brand|vendor"
    r"|description|comment|discount|coupon|referrer|query)\b|(?<!event )(?<!action )\bname$"
    r"|^(?:customer|user|account|member|subscription|product) "
)
_QUANTITY = re.compile(r"qty|quantit|\bunits\b|\bpieces\b|menge|anzahl|cantidad|aantal")
_OTHER_QUANTITY = re.compile(r"stock|inventor|availab|on hand|ship|invoiced|fulfil|backorder|\bm(?:in|ax)|\bper\b")
_MONEY = re.compile(r"\b(?:amount|total|subtotal|revenue|sales|price|spend)\b")
_OTHER_MONEY = re.compile(r"discount|tax|fee|ship|balance|refund|coupon|profit|change|adjust")
_WEIGHT = re.compile(r"(?:(?:event|interaction|row|sample|edge|implicit) )?(?:weight|label)")
_LIKE_WEIGHT = re.compile(
    r"(?:(?:event|interaction|implicit|play|listen|click|view|purchase|watch) ?)?(?:count|score|strength)"
    r"|(?:event|interaction|implicit) value|confidence|preference|relevance|feedback|vote|target|response"
    r"|(?:n |num )?(?:plays|clicks|views|purchases)"
)
_LIKE_LABEL = re.compile(
    r"(?:(?:is|was|has|did) ?)?(?:click(?:ed)?|clk|liked?|purchased?|bought|buy|book(?:ed|ing)|conver(?:ted|sion)"
    r"|watched|viewed|read|positive|relevant|recommend(?:ed)?|voted up|accepted|interacted|interaction|success"
    r"|outcome|reward)"
    r"(?: flag| bool| label)?|.+ label"
)
_UNDONE = re.compile(
    r"(?:(?:is|was|has|order|line|item|date|qty|quantity) )*"
    r"(?:cancel(?:l?ed|lation)?|refund(?:ed)?|return(?:ed)?|void(?:ed)?|disliked?)"
    r"(?: at| on| date| flag| qty| quantity)?"
)
_FLAG_VALUES = 3  # yes, no, and perhaps a second spelling
_MIN_REPEATS = 10  # rows that must repeat an id before a column counts as fixed for each id
_SAMPLE = 100_000
_NUMERAL = "[-+\N{MINUS SIGN}]?\\.?\\d[\\d.,' ]*(?:[eE][-+]?\\d+)?"
_MOST = 0.8
_NAMED_ROLES = (roles.RATING, roles.TIME, roles.SPLIT, roles.DOMAIN, roles.KIND, roles.QUANTITY)


def _words(name: str) -> str:
    """Of a dotted path, only the field's own name counts."""
    return words(name.rstrip(".").rpartition(".")[2])


def _values(cells: pd.Series) -> list[str]:
    return [value for value in cells.unique() if value.lower() not in NO_NUMBER]


def as_numerals(cells: pd.Series) -> pd.Series:
    """Spell yes and no as 1 and 0, and amounts of money such as ($5.00) as plain numbers."""
    lower = cells.str.lower()
    cells = cells.mask(lower.isin(TRUTHS), lower.replace(TRUTHS))
    return substituted(cells.str.replace(r"\s*[$€£¥]\s*", "", regex=True), r"^\(([\d.,]+)\)$", r"-\1")


def _numbers(cells: pd.Series) -> np.ndarray | None:
    """A column's numbers, with NaN for any other cell, or None if it mostly holds something else.

    A few faulty cells must not hide a column. They are refused by their line once it has a role.
    """
    codes, distinct = pd.factorize(cells)
    values = as_numerals(pd.Series(distinct))
    is_filled = ~values.str.lower().isin(NO_NUMBER).to_numpy(bool)
    is_number = values.str.fullmatch(_NUMERAL).to_numpy(bool)
    rows = np.bincount(codes, minlength=len(values))
    if rows[is_number].sum() < _MOST * rows[is_filled].sum():
        return None
    numbers = np.full(len(values), np.nan)
    try:
        numbers[is_number] = parse_numbers(values[is_number])
    except CellError:  # as for 1,234: either reading has the right sign, which is all that counts here
        numbers[is_number] = pd.to_numeric(values[is_number].str.replace(r"[^-\d]", "", regex=True), errors="coerce")
    return numbers[codes]


def is_binary(numbers: np.ndarray) -> bool:
    """Whether a column has 1 for yes, 0 or -1 for no, and both."""
    known = numbers[~np.isnan(numbers)]
    return bool(len(known) and known.max() == 1 and known.min() < 1 and np.isin(known, (-1, 0, 1)).all())


def _may_hold_kinds(name: str, values: Collection[str]) -> bool:
    if _NO_KIND.search(_words(name)) or len(values) > kinds.MAX_KINDS or any("%" in value for value in values):
        return False
    return bool(_STATUS.search(_words(name))) or kinds.are_kinds(values)


def _is_quantity(name: str) -> bool:
    spelt = _words(name)
    return bool(_QUANTITY.search(spelt)) and not (_OTHER_QUANTITY.search(spelt) or undoes(spelt))


def _is_money(name: str) -> bool:
    return bool(_MONEY.search(_words(name))) and not _OTHER_MONEY.search(_words(name))


def _is_like_weight(name: str) -> bool:
    return any(pattern.fullmatch(_words(name)) for pattern in (_WEIGHT, _LIKE_WEIGHT, _LIKE_LABEL))


def undone_rows(cells: pd.Series, quantities: pd.Series | None) -> np.ndarray:
    """Mark the rows that a column calls off: by a status such as `refunded`, a yes, a date, or their whole quantity."""
    name = _words(str(cells.name))
    if (numbers := _numbers(cells)) is not None:
        ordered = _numbers(quantities) if quantities is not None and _QUANTITY.search(name) else None
        is_set = np.nan_to_num(numbers) != 0
        return is_set if ordered is None else is_set & ~(np.abs(numbers) < ordered)
    codes, values = pd.factorize(cells)
    is_date = np.asarray(values.str.contains(r"\d") & ~values.str.startswith("0000-00-00"), bool)
    marked = is_date & undoes(name)
    marked[~is_date] = [undoes(value) or TRUTHS.get(value.lower()) == "1" for value in values[~is_date]]
    return marked[codes]


@dataclass
class Fates:
    """Gives the unused columns of one table their roles. `suspects` says what to read, and `settle` decides."""

    table: Columns
    columns: dict[str, str]  # by role; `settle` adds to it
    chosen: Mapping[str, str | None]  # what the user said for each role, and under `undone`
    ask: Callable[[str], None]
    undone: list[str] = field(default_factory=list)  # the columns that call rows off
    reasons: dict[str, str] = field(default_factory=dict)  # why a column that looked like a weight is not used

    def _is_open(self, role: str) -> bool:
        return role not in self.columns and not self.chosen.get(role)

    @property
    def unused(self) -> list[str]:
        used = {*self.columns.values(), *self.undone}
        return [name for name in self.table.usable_names if name not in used]

    def _lone_column(self) -> str | None:
        """The only column beside the ids and the time, which must be there for a reason."""
        unused = self.unused
        return unused[0] if len(unused) == 1 and not {"kind", "rating", "quantity"} & set(self.columns) else None

    def suspects(self, head: pd.DataFrame) -> list[str]:
        """The unused columns that may decide which rows are positives, by their names and first rows."""
        lone, found = self._lone_column(), []
        for name in self.unused:
            if name not in head:
                continue
            values = _values(head[name])
            is_set_aside = any(role.matches([name], None) for role in _NAMED_ROLES)  # or it would have that role
            may_weigh = _is_like_weight(name) or (name == lone and len(values) <= _FLAG_VALUES)
            if (
                (self.chosen.get("kind") != NONE and _may_hold_kinds(name, values))
                or (self._is_open("quantity") and (_is_quantity(name) or _is_money(name)))
                or (self._is_open("weight") and may_weigh and not is_set_aside)
                or (self._is_open("undone") and _UNDONE.fullmatch(_words(name)))
            ):
                found.append(name)
        return found

    def settle(self, cells: pd.DataFrame, suspects: Collection[str]) -> None:
        """Decide on the `suspects` from all their cells."""
        lone = self._lone_column()

        def left() -> list[str]:
            return [name for name in self.unused if name in suspects]

        if self.chosen.get("kind") != NONE:
            self._settle_kinds(cells, left())
        if self._is_open("quantity"):
            self._settle_quantity(cells, left())
        if self._is_open("undone"):
            self._settle_undone(cells, [name for name in left() if _UNDONE.fullmatch(_words(name))])
        if self._is_open("weight"):
            self._settle_weight(cells, [name for name in left() if _is_like_weight(name) or name == lone])
        if self._is_open("quantity"):
            self._ask_about_refunds(cells, [name for name in left() if _is_money(name)])

    def _settle_kinds(self, cells: pd.DataFrame, names: list[str]) -> None:
        """The likeliest column gives the kinds. A second one, such as an order's status, can still call rows off."""
        values = {name: _values(cells[name]) for name in names}
        names = [name for name in names if _may_hold_kinds(name, values[name])]
        undoing = [name for name in names if any(map(undoes, values[name]))]
        known = [name for name in names if kinds.are_kinds(values[name])]
        if self._is_open("kind") and (known or undoing):
            self.columns["kind"] = min(
                [*known, *undoing], key=lambda name: (name not in known, not _STATUS.search(_words(name)))
            )
        for name in undoing if self._is_open("undone") else ():
            kind = self.columns["kind"]
            if name != kind and not is_fixed_for(cells[name].iloc[:_SAMPLE], cells[kind].iloc[:_SAMPLE], 0):
                self.undone.append(name)

    def _settle_quantity(self, cells: pd.DataFrame, names: list[str]) -> None:
        numbers = {name: found for name in filter(_is_quantity, names) if (found := _numbers(cells[name])) is not None}
        names = [name for name in numbers if not np.isnan(numbers[name]).all()]
        if len(names) == 1:
            self.columns["quantity"] = names[0]
        elif any((numbers[name] <= 0).any() for name in names):
            self.ask(f"has the columns {listing(names)}. Choose one, or none, with --quantity_column.")

    def _settle_undone(self, cells: pd.DataFrame, names: list[str]) -> None:
        quantities = cells[self.columns["quantity"]] if "quantity" in self.columns else None
        for name in names:
            share = undone_rows(cells[name], quantities).mean()
            if share <= 0.5:
                self.undone.append(name)
            else:  # as in a library, where every loan is returned
                self.ask(
                    f"has {share:.0%} of its rows marked in {name}. If those are no positives, give "
                    f"--undone_columns={shell_word(name)}, and otherwise --undone_columns=none."
                )

    def _describes(self, cells: pd.DataFrame, name: str, role: str) -> bool:
        sample = cells.iloc[:_SAMPLE]
        is_varied = sample[name].nunique() > 1
        return is_varied and is_fixed_for(sample[name], sample[self.columns[role]], _MIN_REPEATS)

    def _settle_weight(self, cells: pd.DataFrame, names: list[str]) -> None:
        """A weight or a label is used. Any other column that says no in some rows needs the user's word."""
        doubtful = []
        for name in names:
            numbers = _numbers(cells[name])
            if numbers is None or np.isnan(numbers).all():
                continue
            is_label = bool(np.isin(numbers[~np.isnan(numbers)], (-1, 0, 1)).all())
            is_weight = _words(name).endswith("weight")
            if self._describes(cells, name, "item") and (is_weight or not _is_like_weight(name)):
                self.reasons[name] = "it describes the item"
            elif not _is_like_weight(name) and self._describes(cells, name, "user"):
                self.reasons[name] = "it describes the user"
            elif _WEIGHT.fullmatch(_words(name)) and (is_weight or is_label) and (numbers > 0).any():
                self.columns["weight"] = name
                return
            elif is_binary(numbers) or (_is_like_weight(name) and (numbers <= 0).any() and (numbers > 0).any()):
                doubtful.append((name, np.count_nonzero(numbers <= 0)))
        for name, count in doubtful[:1]:
            self.ask(
                f"has {count:,} rows in which {name} says no, or is 0 or less. If those are no positives, give "
                f"--weight_column={shell_word(name)}, and otherwise --weight_column=none."
            )

    def _ask_about_refunds(self, cells: pd.DataFrame, names: list[str]) -> None:
        """Without a quantity, a negative amount may be the only sign of a refund."""
        for name in names:
            if (numbers := _numbers(cells[name])) is None or not (numbers < 0).any():
                continue
            is_unexplained = numbers < 0
            for other in (self.columns.get("kind"), *self.undone):
                if other:
                    is_unexplained &= ~undone_rows(cells[other], None)
            if count := np.count_nonzero(is_unexplained):
                self.ask(
                    f"has {count:,} rows in which {name} is negative. If those are refunds, give "
                    f"--quantity_column={shell_word(name)}, and otherwise --quantity_column=none."
                )
