"""What all requests share: filters, candidates, the shape of the lists, and further columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.reranking.signals import STALE
from recbole_mm.serving import shaping
from recbole_mm.serving.catalogue import Where
from recbole_mm.serving.ids import Ids, as_list, distinct_ids
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.opened import OpenedRun
from recbole_mm.serving.shaping import Rank
from recbole_mm.serving.unknown_ids import UnknownIds

Explain = Callable[[np.ndarray, np.ndarray | None, Sequence[object]], np.ndarray]  # (lists, allowed, labels) -> reasons

MAX_ROWS = 250_000_000  # an answer is held in memory, at 12 bytes a row
_DEFAULT_LENGTH = 10
_FULL_NOVELTY = 2.0  # at a novelty of 1, rarity weighs so many times as much as the score


class Options(TypedDict, total=False):
    """What every request takes."""

    allow: Ids | None  # the only items that may occur
    block: Ids | None  # items that may not
    where: Where | None  # conditions on the catalogue's columns: {"category": "Kitchen", "price": {"max": 20}}
    cap: Mapping[str, int] | None  # the most items of a list that share a column's value: {"parent": 1}
    candidates: Ids | None  # items to rank, all of them, whether the user has them and the run knows them or not
    novelty: float | None  # from 0 to 1: how far popular items give way to others that fit
    new_places: int | None  # places that are kept for unsold items
    with_: str | Iterable[str] | None  # columns of the catalogue to add to each row, "reason" and "basis"
    unknown: str  # "popular" skips and reports unknown ids; "error" refuses them


class Request:
    """The options of one call."""

    def __init__(self, run: OpenedRun, options: Options) -> None:
        if extra := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no option {listing(extra)}. The options are {listing(Options.__annotations__)}.")
        self.run, self.options, self.unknown = run, options, UnknownIds(options.get("unknown", "popular"))
        self.allow = None if options.get("allow") is None else as_list(options["allow"])
        self.block = None if options.get("block") is None else as_list(options["block"])
        self.candidates = None if options.get("candidates") is None else distinct_ids(options["candidates"])

    def item_numbers(self, ids: list[Any], option: str, outcome: str = "are skipped") -> np.ndarray:
        numbers = self.run.numbering.items(ids)
        self.unknown.note(option, "item", [ids[place] for place in np.flatnonzero(numbers < 0)], outcome)
        return numbers

    def _marked(self, numbers: np.ndarray) -> np.ndarray:
        marks = np.zeros(len(self.run.item_ids), bool)
        marks[numbers[numbers >= 0]] = True
        return marks

    def _allowed(self) -> np.ndarray | None:
        masks = []
        if self.allow is not None:
            masks.append(self._marked(self.item_numbers(self.allow, "allow")))
        if self.candidates is not None:
            masks.append(self._marked(self.item_numbers(self.candidates, "candidates", "come last")))
        if self.block is not None:
            masks.append(~self._marked(self.item_numbers(self.block, "block")))
        if where := self.options.get("where"):
            masks += self.run.catalogue.passing(where)
        return np.logical_and.reduce(masks) if masks else None

    def _length(self, k: int | None, n_lists: int) -> int:
        if k is None:
            k = _DEFAULT_LENGTH if self.candidates is None else max(1, len(self.candidates))
        if not isinstance(k, int | np.integer) or k < 1:
            raise UserError(f"k={k!r}: a list needs a length of at least 1.")
        if n_lists * min(k, len(self.run.item_ids)) > MAX_ROWS:
            raise UserError(f"{n_lists:,} lists of k={k:,} items exceed {MAX_ROWS:,} rows. Ask for fewer at a time.")
        return int(k)

    def _shaped(self, rank: Rank) -> Rank:
        first = self.run.stages.first
        novelty, new_places = self.options.get("novelty") or 0, self.options.get("new_places") or 0
        if not (isinstance(novelty, Real) and 0 <= float(novelty) <= 1):
            raise UserError(f"novelty: give a number from 0 to 1, not {novelty!r}.")
        if not (isinstance(new_places, int | np.integer) and new_places >= 0):
            raise UserError(f"new_places: give a whole number of places, not {new_places!r}.")
        caps = [(self.run.catalogue.column(name, "cap"), cap) for name, cap in (self.options.get("cap") or {}).items()]
        if not all(isinstance(cap, int) and cap > 0 for _, cap in caps):
            raise UserError("cap: give each column a whole number of at least 1, as in parent=1.")

        if self.candidates is not None:
            rank = shaping.dropping_none(rank)
        if novelty:
            # An unsold item counts as a usual one here, since `new_places` is the option for those.
            popular = np.pad(first.popular, (0, len(first.newness)), constant_values=first.popular.mean())
            rarity = -np.log(popular + first.popular.mean())
            rank = shaping.with_bonus(rank, lambda rows, items: rarity[items], _FULL_NOVELTY * novelty)
        if new_places and len(first.newness):
            is_new = np.pad(first.newness != STALE, (first.n_sold, 0))
            rank = shaping.with_new_places(rank, is_new, min(new_places, len(first.newness)))
        return shaping.with_caps(rank, caps) if caps else rank

    def answer(
        self,
        query_column: str,
        names: list[str],
        k: int | None,
        rank: Rank,
        basis: np.ndarray | None = None,
        explain: Explain | None = None,
    ) -> Lists:
        """A list for each of `names`. Only lists for people have a `basis`, and can be explained."""
        k, allowed = self._length(k, len(names)), self._allowed()
        items, scores = self._shaped(rank)(np.arange(len(names)), min(k, len(self.run.item_ids)), allowed)
        last = self._unknown_candidates()
        bases = [] if basis is None else basis.tolist()
        lists = Lists(
            query_column, names, self.run.item_ids, items.clip(min=0), scores, bases, list(self.unknown.skipped)
        )

        asked = as_list(self.options.get("with_") or ())
        computed = ("reason", "basis") if explain else ()
        columns = {name: self.run.catalogue.column(name, "with") for name in asked if name not in computed}
        extra = {name: column.cells_of(lists.items) for name, column in columns.items()}
        if basis is not None and "basis" in asked:
            extra["basis"] = np.broadcast_to(basis.astype(object)[:, None], items.shape)
        if explain and "reason" in asked:
            labels = next((column.cells for column in columns.values() if not column.is_numeric), self.run.item_ids)
            extra["reason"] = explain(items, allowed, labels)
        named = {f"item_{name}" if name in lists.columns else name: extra[name] for name in asked}
        return replace(lists, extra=named).followed_by(last, k)

    def _unknown_candidates(self) -> list[str]:
        """Those that the filters let pass. Nothing is known of their columns, so they meet no condition."""
        candidates = self.candidates or []
        unknown = list(compress(candidates, self.run.numbering.items(candidates) < 0))
        if unknown and self.allow is not None:
            allowed = set(distinct_ids(self.allow))
            unknown = [item for item in unknown if item in allowed]
        if unknown and self.block is not None:
            blocked = set(distinct_ids(self.block))
            unknown = [item for item in unknown if item not in blocked]
        if self.options.get("where"):
            self.unknown.skipped |= dict.fromkeys(unknown)
            return []
        return unknown
