"""A finished run, loaded to answer queries."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.domains import MAIN
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.serving import new_items, new_users, store
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.search import Ragged, search
from recbole_mm.serving.second_stage import SecondStage

if TYPE_CHECKING:
    from recbole_mm.io.atomic import Dialect

Ids = str | int | Iterable[str | int]

# For each choice of `exclude`, the last split that it leaves out.
EXCLUDE = {"known": store.FILTERED, "train+valid": store.VALID, "train": store.TRAIN, "none": -1}

MAX_ROWS = 250_000_000  # an answer is held in memory, at 12 bytes a row

logger = logging.getLogger(__name__)


def as_list(given: Any) -> list[Any]:
    """Several values, or one."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


class Recommender:
    """Recommendations from a run folder alone. Ids are the dataset's own, as text; a number stands for its digits.

    A run on two domains is served one `domain` at a time, "source" or by default "target". In every method, `allow`
    names the only items that may occur and `block` some that may not.
    """

    def __init__(self, run: str | Path, domain: str | None = None) -> None:
        self.folder = RunFolder(run)
        self.domain = store.choose_domain(self.folder, domain)
        self.vectors, ids = store.read_vectors(self.folder, self.domain)
        self.user_ids, self.item_ids = ids["users"], ids["items"]
        self._numbers = {
            kind: {token: number for number, token in enumerate(ids[f"{kind}s"])} for kind in ("user", "item")
        }
        self._second = store.read_second_stage(self.folder, self.domain, self.vectors)
        self._n_old_items = len(self.item_ids)  # `with_items` adds others after them
        self._excluded: dict[str, Ragged] = {}

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        exclude: str = "known",
        allow: Ids | None = None,
        block: Ids | None = None,
        unknown: str = "popular",
    ) -> Lists:
        """The best k items for each of `users`, or for every user.

        A user whom the run does not know gets what is popular now, unless `unknown` is "error".
        `exclude` says which of a user's own items are left out: "known" (all), "train+valid", "train" or "none".
        """
        names = self.user_ids if users is None else list(dict.fromkeys(map(str, as_list(users))))
        is_known = np.array([name in self._numbers["user"] or _refuses(unknown) for name in names], bool)
        rows, offsets = self._find("user", compress(names, is_known)), self.excluded("train").offsets
        if untrained := [self.user_ids[row] for row in rows[offsets[rows] == offsets[rows + 1]]]:
            logger.warning(
                "The model saw no interaction of the users %s, so their lists mean little. Pass a history instead.",
                listing(map(repr, untrained), 3),
            )
        if strangers := list(compress(names, ~is_known)):
            logger.warning("%s unknown users get what is popular: %s.", f"{len(strangers):,}", listing(strangers, 3))
        numbers = np.zeros(len(names), np.int64)
        numbers[is_known] = rows + 1
        allowed = self._allowed(len(names), k, allow, block)
        return self._lists(names, numbers, self.vectors, self._second, k, self.excluded(exclude), allowed)

    def recommend_new(
        self,
        histories: Ids | Mapping[str, Ids],
        k: int = 10,
        *,
        exclude: str = "known",
        allow: Ids | None = None,
        block: Ids | None = None,
        unknown: str = "popular",
        times: Mapping[str, Sequence[float]] | None = None,
    ) -> Lists:
        """The best k items for users given by their items: one history, whose user is called "new", or several by name.

        The history is left out of the list unless `exclude` is "none". Its unknown items are skipped unless `unknown`
        is "error". `times` has each event's seconds since 1970; without it, one that the run lacks is new.
        """
        named = histories if isinstance(histories, Mapping) else {"new": histories}
        names, given = list(map(str, named)), [list(map(str, as_list(history))) for history in named.values()]
        if empty := [name for name, ids in zip(names, given, strict=True) if not ids]:
            raise UserError(f"The history of {empty[0]!r} is empty. It needs at least one item.")
        ids = [item for history in given for item in history]
        items = np.array([self._numbers["item"].get(item, -1) for item in ids], np.int64)
        if strange := list(dict.fromkeys(compress(ids, items < 0))):
            self._find("item", strange if _refuses(unknown) or (items < 0).all() else ())
            logger.warning(
                "%s unknown items of the histories are skipped: %s.", f"{len(strange):,}", listing(strange, 3)
            )
        if times is not None and [len(times.get(name, ())) for name in named] != list(map(len, given)):
            raise UserError("`times` must have one time for each item of each history.")
        moments = None if times is None else np.concatenate([[], *(times[name] for name in named)])[items >= 0]
        owners, items = np.arange(len(names)).repeat(list(map(len, given)))[items >= 0], items[items >= 0]

        own = Ragged.distinct(owners, items, len(names))
        queries = np.zeros((len(names), self.vectors.items.shape[1]), np.float32)
        for row in (filled := np.flatnonzero(np.diff(own.offsets))):
            queries[row] = self.history_vectors[own.items[own.offsets[row] : own.offsets[row + 1]]].mean(axis=0)
        old = own.where(own.items < self._n_old_items)
        links = self.vectors.links and replace(self.vectors.links, shares=None, histories=old)
        second = self._second
        if second:
            known = np.array([self._numbers["user"].get(name, -1) + 1 for name in names], np.int64)
            second = replace(second, histories=new_users.history_events(second, known, owners, items, moments))
        numbers = np.zeros(len(names), np.int64)
        numbers[filled] = filled + 1
        hidden = own if _last_split(exclude) >= store.TRAIN else own.where(own.items < 0)
        allowed = self._allowed(len(names), k, allow, block)
        return self._lists(
            names, numbers, replace(self.vectors, users=queries, links=links), second, k, hidden, allowed
        )

    def similar(self, items: Ids, k: int = 10, *, allow: Ids | None = None, block: Ids | None = None) -> Lists:
        """The k items nearest to each of `items`, by the cosine of the model's vectors."""
        rows = self._find("item", items)
        themselves = Ragged(np.arange(len(rows) + 1), rows)
        found = search(
            self._directions[rows], self._directions, k, themselves, None, self._allowed(len(rows), k, allow, block)
        )
        return Lists("query_item_id", [self.item_ids[row] for row in rows], self.item_ids, *found)

    def with_items(
        self, features: Mapping[str, Mapping[str, Any]] | None = None, neighbours: Mapping[str, Ids] | None = None
    ) -> Self:
        """Return a recommender that also has new items. The run folder does not change.

        `features` is {modality: {item: its vector, or its text if the modality is a column of text}}, and
        `neighbours` is {item: its nearest items}. Items that the run already has keep their vectors.
        """
        known = self._numbers["item"]

        def new(values: Mapping[str, Any]) -> dict[str, Any]:
            return {str(item): value for item, value in values.items() if str(item) not in known}

        features = {name: kept for name, values in (features or {}).items() if (kept := new(values))}
        neighbours = new(neighbours or {})
        coming = {item for values in (*features.values(), neighbours) for item in values}
        if not coming:
            raise UserError(f"No item is new: {self.folder.path} already has every one that was given.")
        near = {
            item: self._find("item", [other for other in as_list(others) if str(other) not in coming])
            for item, others in neighbours.items()
        }
        trained = np.bincount(self.excluded("train").items, minlength=len(known)) > 0
        ids, vectors = new_items.place(self._content, self.vectors.items, trained, features, near)

        result = copy.copy(self)
        for stale in ("history_vectors", "_directions"):
            vars(result).pop(stale, None)
        result.vectors = replace(self.vectors, items=np.concatenate([self.vectors.items, vectors]))
        result._second = self._second and self._second.with_vectors(result.vectors.items)
        result.item_ids = self.item_ids + ids
        result._numbers = self._numbers | {
            "item": known | {item: number for number, item in enumerate(ids, len(known))}
        }
        return result

    def with_item_files(self, paths: str | Path | Iterable[str | Path]) -> Self:
        """`with_items`, from files in the formats of a dataset's modalities."""
        from recbole_mm.serving.item_files import read_new_items

        return self.with_items(*read_new_items(map(Path, as_list(paths)), self.dialect, self._content))

    def excluded(self, exclude: str) -> Ragged:
        """The numbers of the items that a choice of `exclude` leaves out for each user."""
        if exclude not in self._excluded:
            self._excluded[exclude] = self.vectors.known.where(self.vectors.splits <= _last_split(exclude))
        return self._excluded[exclude]

    @property
    def uses_times(self) -> bool:
        return bool(self._second and self._second.catalogue.signals.timed)

    @cached_property
    def history_vectors(self) -> np.ndarray:
        """[I, d]. A new user's vector is the mean of the rows of their items."""
        return new_users.history_vectors(self.vectors.items, self.excluded("train"), self.vectors.history_map)

    @cached_property
    def dialect(self) -> "Dialect":
        """How the dataset's files were written, which is how further files are read."""
        from recbole_mm.io.atomic import Dialect

        return Dialect.of(self.folder.read_settings())

    @cached_property
    def _content(self) -> new_items.KeptContent:
        return store.read_content(self.folder)

    @cached_property
    def _directions(self) -> np.ndarray:
        return new_items.unit(self.vectors.items)

    def _find(self, kind: str, given: Ids) -> np.ndarray:
        """The numbers of the ids, in their order and without repeats."""
        numbers, ids = self._numbers[kind], dict.fromkeys(map(str, as_list(given)))
        if unknown := [token for token in ids if token not in numbers]:
            where = f"The {self.domain} domain of {self.folder.path}" if self.domain != MAIN else self.folder.path
            hint = " A new user needs a history." if kind == "user" else ""
            raise UserError(f"{where} has no {kind} {listing(map(repr, unknown), 5)}.{hint}")
        return np.array([numbers[token] for token in ids], np.int64)

    def _allowed(self, n_lists: int, k: int, allow: Ids | None, block: Ids | None) -> np.ndarray | None:
        """Check the size of an answer, and mark the items that may occur in it."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise UserError(f"k={k!r}: a list needs a length of at least 1.")
        if n_lists * min(k, len(self.item_ids)) > MAX_ROWS:
            raise UserError(f"{n_lists:,} lists of k={k:,} items exceed {MAX_ROWS:,} rows. Ask for fewer at a time.")
        if allow is None and block is None:
            return None
        allowed = np.full(len(self.item_ids), allow is None)
        allowed[self._find("item", () if allow is None else allow)] = True
        allowed[self._find("item", () if block is None else block)] = False
        return allowed

    def _lists(
        self,
        names: list[str],
        users: np.ndarray,
        vectors: store.Vectors,
        second: SecondStage | None,
        k: int,
        hidden: Ragged,
        allowed: np.ndarray | None,
    ) -> Lists:
        """`users` numbers the rows of `vectors` and of `hidden` from 1. All who have 0 share one list."""
        users, places = np.unique(users, return_inverse=True)
        if second:
            padded = Ragged(np.pad(hidden.offsets, (1, 0)), hidden.items)
            found = second.search(vectors.first_stage, users, k, padded, allowed)
        else:
            rows, links = users[users > 0] - 1, vectors.links.scores if vectors.links else None
            found = search(vectors.users[rows], vectors.items, k, hidden, rows, allowed, links)
            if len(rows) < len(users):
                popular = np.pad(vectors.popular, (0, len(self.item_ids) - self._n_old_items))[:, None]
                shared = search(np.ones((1, 1), np.float32), popular, k, None, None, allowed)
                found = np.concatenate([shared[0], found[0]]), np.concatenate([shared[1], found[1]])
        return Lists("user_id", names, self.item_ids, found[0][places], found[1][places])


def _refuses(unknown: str) -> bool:
    if unknown not in ("popular", "error"):
        raise UserError(f"unknown={unknown!r}: choose popular or error.")
    return unknown == "error"


def _last_split(exclude: str) -> int:
    if exclude not in EXCLUDE:
        raise UserError(f"exclude={exclude!r}: choose one of {listing(EXCLUDE)}.")
    return EXCLUDE[exclude]
