"""A finished run, loaded to answer queries."""

import copy
import logging
from collections.abc import Iterable, Mapping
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
from recbole_mm.serving.links import Links
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.search import Ragged, search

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
        if unknown not in ("popular", "error"):
            raise UserError(f"unknown={unknown!r}: choose popular or error.")
        names = self.user_ids if users is None else list(dict.fromkeys(map(str, as_list(users))))
        is_known = np.array([name in self._numbers["user"] or unknown == "error" for name in names], bool)
        rows, offsets = self._find("user", compress(names, is_known)), self.excluded("train").offsets
        if untrained := [self.user_ids[row] for row in rows[offsets[rows] == offsets[rows + 1]]]:
            logger.warning(
                "The model saw no interaction of the users %s, so their lists mean little. Pass a history instead.",
                listing(map(repr, untrained), 3),
            )
        found = self._search(
            self.vectors.users[rows],
            self.vectors.items,
            k,
            self.excluded(exclude),
            rows,
            allow,
            block,
            self.vectors.links,
        )
        if not is_known.all():
            strangers = list(compress(names, ~is_known))
            logger.warning("%s unknown users get what is popular: %s.", f"{len(strangers):,}", listing(strangers, 3))
            popular = np.pad(self.vectors.popular, (0, len(self.item_ids) - self._n_old_items))[:, None]
            shared = self._search(np.ones((1, 1), np.float32), popular, k, None, None, allow, block)
            places = np.where(is_known, is_known.cumsum() - 1, len(rows))
            found = np.concatenate([found[0], shared[0]])[places], np.concatenate([found[1], shared[1]])[places]
        return Lists("user_id", names, self.item_ids, *found)

    def recommend_new(
        self,
        histories: Ids | Mapping[str, Ids],
        k: int = 10,
        *,
        exclude: str = "known",
        allow: Ids | None = None,
        block: Ids | None = None,
    ) -> Lists:
        """The best k items for users given by their items: one history, whose user is called "new", or several by name.

        The history is left out of the list unless `exclude` is "none".
        """
        named = histories if isinstance(histories, Mapping) else {"new": histories}
        lists = [np.sort(self._find("item", history)) for history in named.values()]
        queries = np.empty((len(lists), self.vectors.items.shape[1]), np.float32)
        for row, (name, items) in enumerate(zip(named, lists, strict=True)):
            if not len(items):
                raise UserError(f"The history of {name!r} is empty. It needs at least one item.")
            queries[row] = self.history_vectors[items].mean(axis=0)
        hidden = Ragged.of(lists) if _last_split(exclude) >= store.TRAIN else None
        links = self.vectors.links and replace(
            self.vectors.links, shares=None, histories=Ragged.of([items[items < self._n_old_items] for items in lists])
        )
        found = self._search(queries, self.vectors.items, k, hidden, None, allow, block, links)
        return Lists("user_id", list(map(str, named)), self.item_ids, *found)

    def similar(self, items: Ids, k: int = 10, *, allow: Ids | None = None, block: Ids | None = None) -> Lists:
        """The k items nearest to each of `items`, by the cosine of the model's vectors."""
        rows = self._find("item", items)
        themselves = Ragged(np.arange(len(rows) + 1), rows)
        found = self._search(self._directions[rows], self._directions, k, themselves, None, allow, block)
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

    def _search(
        self,
        queries: np.ndarray,
        items: np.ndarray,
        k: int,
        hidden: Ragged | None,
        rows: np.ndarray | None,
        allow: Ids | None,
        block: Ids | None,
        links: Links | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(k, int | np.integer) or k < 1:
            raise UserError(f"k={k!r}: a list needs a length of at least 1.")
        if len(queries) * min(k, len(items)) > MAX_ROWS:
            raise UserError(
                f"{len(queries):,} lists of k={k:,} items exceed {MAX_ROWS:,} rows. Ask for fewer at a time."
            )
        allowed = None
        if allow is not None or block is not None:
            allowed = np.full(len(items), allow is None)
            allowed[self._find("item", () if allow is None else allow)] = True
            allowed[self._find("item", () if block is None else block)] = False
        return search(queries, items, k, hidden, rows, allowed, links.scores if links else None)


def _last_split(exclude: str) -> int:
    if exclude not in EXCLUDE:
        raise UserError(f"exclude={exclude!r}: choose one of {listing(EXCLUDE)}.")
    return EXCLUDE[exclude]
