"""What all requests share: unknown ids, filters, caps, candidates and further columns."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, TypedDict

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.serving.catalogue import Where
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.opened import Ids, OpenedRun, as_list, distinct_ids
from recbole_mm.serving.people import People
from recbole_mm.serving.reasons import reasons

Found = tuple[np.ndarray, np.ndarray]  # items and scores, [lists, k]
Rank = Callable[[np.ndarray, int, np.ndarray | None], Found]  # of some lists, with a length and the allowed items

MAX_ROWS = 250_000_000  # an answer is held in memory, at 12 bytes a row
MAX_DEPTH = 5000  # the items through which a capped list looks, if k is less
_CAPPED_AT_ONCE = 1024

logger = logging.getLogger(__name__)


class Options(TypedDict, total=False):
    """What every request takes."""

    allow: Ids | None  # the only items that may occur
    block: Ids | None  # items that may not
    where: Where | None  # conditions on the catalogue's columns: {"category": "Kitchen", "price": {"max": 20}}
    cap: Mapping[str, int] | None  # the most items of a list that share a column's value: {"parent": 1}
    candidates: Ids | None  # items to rank, all of them, whether the user has them and the run knows them or not
    with_: str | Iterable[str] | None  # columns of the catalogue to add to each row, "reason" and "basis"
    unknown: str  # "popular" skips and reports unknown ids; "error" refuses them


def _dropping_none(rank: Rank, rows: np.ndarray, k: int, allowed: np.ndarray | None) -> Found:
    """`rank`, with the allowed items that it has no score for at the end of each list."""
    assert allowed is not None
    wanted = np.flatnonzero(allowed)
    width = min(k, len(wanted))
    ranked_items, ranked_scores = rank(rows, k, allowed)
    items, scores = np.zeros((len(rows), width), np.int64), np.full((len(rows), width), -np.inf, np.float32)
    shared = min(width, ranked_items.shape[1])
    items[:, :shared], scores[:, :shared] = ranked_items[:, :shared], ranked_scores[:, :shared]
    n_filled = np.isfinite(scores).sum(axis=1)
    for row in np.flatnonzero(n_filled < width):
        end = n_filled[row]
        items[row, end:] = np.setdiff1d(wanted, items[row, :end])[: width - end]
        scores[row, end:] = scores[row, :end].min(initial=0) - 1
    return items, scores


@dataclass
class Request:
    """The options of one call, and the unknown ids that it has met."""

    run: OpenedRun
    options: Options
    skipped: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if extra := self.options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no option {listing(extra)}. The options are {listing(Options.__annotations__)}.")
        if self.options.get("unknown", "popular") not in ("popular", "error"):
            raise UserError(f"unknown={self.options['unknown']!r}: choose popular or error.")
        for option in ("allow", "block", "candidates"):  # they are read twice, which an iterator cannot be
            if (ids := self.options.get(option)) is not None:
                self.options[option] = as_list(ids)

    def numbers(self, kind: str, ids: list[Any], option: str, outcome: str = "are skipped") -> np.ndarray:
        numbers = self.run.numbers(kind, ids)
        if (absent := numbers < 0).any():
            strange = dict.fromkeys(map(str, compress(ids, absent)))
            if self.options.get("unknown") == "error":
                raise UserError(f"{option}: the run has no {kind} {listing(map(repr, strange), 5)}.")
            logger.warning("%s: unknown %ss %s: %s.", option, kind, outcome, listing(strange, 3))
            self.skipped |= strange if outcome == "are skipped" else {}
        return numbers

    def history_numbers(self, ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each item's number in the served domain, and its number in the other one. At least one is -1."""
        far, own = np.full(len(ids), -1), self.run.numbers("item", ids)
        far[own < 0] = [self.run.foreign_numbers.get(item, -1) for item in compress(ids, own < 0)]
        self.numbers("item", list(compress(ids, (own < 0) & (far < 0))), "history")
        return own, far

    def _marked(self, ids: Ids, option: str, outcome: str = "are skipped") -> np.ndarray:
        marks = np.zeros(len(self.run.item_ids) + 1, bool)
        marks[self.numbers("item", as_list(ids), option, outcome)] = True
        return marks[:-1]

    def _allowed(self) -> np.ndarray | None:
        options, masks = self.options, []
        if (ids := options.get("allow")) is not None:
            masks.append(self._marked(ids, "allow"))
        if (ids := options.get("candidates")) is not None:
            masks.append(self._marked(ids, "candidates", "come last"))
        if (ids := options.get("block")) is not None:
            masks.append(~self._marked(ids, "block"))
        if where := options.get("where"):
            masks += self.run.catalogue.passing(where)
        return np.logical_and.reduce(masks) if masks else None

    def _capped(self, rank: Rank, n_lists: int, k: int, allowed: np.ndarray | None) -> Found:
        """Look four times as deep for as long as a list is short and has more to show."""
        caps = [(self.run.catalogue.column(name, "cap"), cap) for name, cap in (self.options["cap"] or {}).items()]
        if not all(isinstance(cap, int) and cap > 0 for _, cap in caps):
            raise UserError("cap: give each column a whole number of at least 1, as in parent=1.")
        found, values = np.zeros((n_lists, k), np.int64), np.full((n_lists, k), -np.inf, np.float32)
        for rows in np.split(np.arange(n_lists), range(_CAPPED_AT_ONCE, n_lists, _CAPPED_AT_ONCE)):
            depth = max(100, k)
            while len(rows):
                items, scores = rank(rows, depth, allowed)
                kept = np.isfinite(scores)
                has_more = kept.sum(axis=1) == depth
                for column, cap in caps:
                    kept = column.within_cap(items, kept, cap)
                best = np.arange(len(rows))[:, None], (~kept).argsort(axis=1, stable=True)[:, :k]
                found[rows, : best[1].shape[1]] = items[best]
                values[rows, : best[1].shape[1]] = np.where(kept, scores, -np.inf)[best]
                rows = rows[has_more & (kept.sum(axis=1) < k) & (depth < MAX_DEPTH)]
                depth = min(4 * depth, MAX_DEPTH)
        return found, values

    def answer(self, query_column: str, names: list[str], k: int | None, rank: Rank, people: People | None) -> Lists:
        run, given = self.run, self.options.get("candidates")
        self.options["candidates"] = candidates = None if given is None else distinct_ids(given)
        k = k if k is not None else 10 if candidates is None else len(candidates) or 1
        if not isinstance(k, int | np.integer) or k < 1:
            raise UserError(f"k={k!r}: a list needs a length of at least 1.")
        length, allowed = min(k, len(run.item_ids)), self._allowed()
        if len(names) * length > MAX_ROWS:
            raise UserError(f"{len(names):,} lists of k={k:,} items exceed {MAX_ROWS:,} rows. Ask for fewer at a time.")
        if candidates and allowed is not None:
            rank = partial(_dropping_none, rank)
        if self.options.get("cap"):
            found = self._capped(rank, len(names), length, allowed)
        else:
            found = rank(np.arange(len(names)), length, allowed)
        last = self._unknown_candidates(candidates or [])
        basis = [] if people is None else people.basis.tolist()
        lists = Lists(query_column, names, run.item_ids, *found, basis, list(self.skipped))
        return replace(lists, extra=self._extra(lists, people)).followed_by(last, k)

    def _unknown_candidates(self, candidates: list[str]) -> list[str]:
        """Those that the filters let pass. Nothing is known of their columns, so they meet no condition."""
        unknown = list(compress(candidates, self.run.numbers("item", candidates) < 0))
        if unknown and (ids := self.options.get("allow")) is not None:
            allowed = set(distinct_ids(ids))
            unknown = [item for item in unknown if item in allowed]
        if unknown and (ids := self.options.get("block")) is not None:
            blocked = set(distinct_ids(ids))
            unknown = [item for item in unknown if item not in blocked]
        if self.options.get("where"):
            self.skipped |= dict.fromkeys(unknown)
            return []
        return unknown

    def _extra(self, lists: Lists, people: People | None) -> dict[str, np.ndarray]:
        names = as_list(self.options.get("with_") or ())
        ours = ("reason", "basis") if people else ()
        columns = {name: self.run.catalogue.column(name, "with") for name in names if name not in ours}
        extra = {name: column.cells_of(lists.items) for name, column in columns.items()}
        if people and "basis" in names:
            extra["basis"] = np.broadcast_to(people.basis.astype(object)[:, None], lists.items.shape)
        if people and "reason" in names:
            labels = next((column.cells for column in columns.values() if not column.is_numeric), self.run.item_ids)
            extra["reason"] = reasons(self.run, people, lists.items, labels)
        return {f"item_{name}" if name in lists.columns else name: extra[name] for name in names}
