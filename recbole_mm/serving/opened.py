"""A finished run in memory, with the items that were added to it."""

import copy
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.domains import other_than
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.serving import feeds, new_items, new_users, store
from recbole_mm.serving.abroad import foreign_names
from recbole_mm.serving.catalogue import Catalogue, Cell
from recbole_mm.serving.search import Ragged

Ids = str | int | Iterable[str | int]
Files = str | Path | Iterable[str | Path]

# For each choice of `exclude`, the last split that it leaves out.
EXCLUDE = {"known": store.FILTERED, "train+valid": store.VALID, "train": store.TRAIN, "none": -1}
_FEW_IDS = 200

logger = logging.getLogger(__name__)


def as_list(given: Any) -> list[Any]:
    """Several values, or one."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def distinct_ids(given: Any) -> list[str]:
    return list(dict.fromkeys(map(str, as_list(given))))


class OpenedRun:
    def __init__(self, run: str | Path, domain: str | None = None) -> None:
        self.folder = RunFolder(run)
        self.domain = store.choose_domain(self.folder, domain)
        self.vectors, ids = store.read_vectors(self.folder, self.domain)
        self.second = store.read_second_stage(self.folder, self.domain, self.vectors)
        self.user_ids, self.item_ids = ids["users"], ids["items"]
        self.n_trained_items = len(self.item_ids)  # `with_items` adds others after them
        self._numbers = {
            kind: {token: number for number, token in enumerate(ids[f"{kind}s"])} for kind in ("user", "item")
        }
        self._excluded: dict[str, Ragged] = {}
        self.foreign_ids: list[str] = []  # the other domain's items, which may be in a history
        self.foreign_numbers: dict[str, int] = {}
        if abroad := self.vectors.abroad:
            other = other_than(self.domain)
            theirs, n_users = store.read_ids(self.folder, other), len(self.user_ids)
            people = [
                *range(len(theirs["users"]) - len(abroad.visitors)),
                *range(n_users, len(abroad.histories.lengths)),
            ]
            self._numbers["user"] = (
                foreign_names(other, theirs["users"], people, self._numbers["user"]) | self._numbers["user"]
            )
            self.foreign_ids = [f"{other}/{item}" for item in theirs["items"]]
            own = dict.fromkeys(self.item_ids, -1)
            self.foreign_numbers = foreign_names(other, theirs["items"], list(range(len(abroad.rows))), own)

    def __getstate__(self) -> dict[str, Any]:
        """Another process hashes text otherwise."""
        return {name: value for name, value in vars(self).items() if name != "_by_hash"}

    def numbers(self, kind: str, ids: list[Any]) -> np.ndarray:
        """The number of each "user" or "item", or -1."""
        found, rest = np.full(len(ids), -1), np.arange(len(ids))
        if kind == "item" and len(ids) > _FEW_IDS:
            (table, hashes), given = self._by_hash, np.fromiter(map(hash, ids), np.int64, len(ids))
            found = table[given & (len(table) - 1)].astype(np.int64)
            rest = np.flatnonzero(hashes[found] != given)
        found[rest] = [self._numbers[kind].get(str(ids[place]), -1) for place in rest.tolist()]
        return found

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        """Most items' numbers by the low bits of their hashes, and those. A dict's misses of the cache cost more."""
        hashes = np.fromiter(map(hash, self.item_ids), np.int64)
        table = np.zeros(4 << len(hashes).bit_length(), np.int32)
        table[hashes & (len(table) - 1)] = np.arange(len(hashes))
        return table, hashes

    def excluded(self, exclude: str) -> Ragged:
        """The numbers of the items that a choice of `exclude` leaves out for each user."""
        if exclude not in EXCLUDE:
            raise UserError(f"exclude={exclude!r}: choose one of {listing(EXCLUDE)}.")
        if exclude not in self._excluded:
            self._excluded[exclude] = self.vectors.known.where(self.vectors.splits <= EXCLUDE[exclude])
        return self._excluded[exclude]

    @property
    def uses_times(self) -> bool:
        return bool(self.second and self.second.signals.timed)

    @cached_property
    def history_vectors(self) -> np.ndarray:
        """[I, d]. The vector of a user of n items is the sum of their rows over n ** `history_power`."""
        if (exact := self.vectors.history_rows) is not None and len(exact) == len(self.item_ids):
            return exact
        rows = new_users.history_vectors(self.vectors.items, self.excluded("train"), self.vectors.history_map)
        return rows if exact is None else np.concatenate([exact, rows[len(exact) :]])

    @cached_property
    def directions(self) -> np.ndarray:
        return new_items.unit(self.vectors.items)

    @cached_property
    def catalogue(self) -> Catalogue:
        return store.read_catalogue(self.folder, self.domain, self.n_trained_items)

    @cached_property
    def content(self) -> new_items.KeptContent:
        return store.read_content(self.folder, self.domain)

    @cached_property
    def recipe(self) -> Mapping[str, Any]:
        """How `prepare` read and encoded the dataset, if it did."""
        return self.folder.read_manifest().get("recipes", {}).get(self.domain, {})

    def with_items(
        self,
        features: Mapping[str, Mapping[str, Any]] | None = None,
        neighbours: Mapping[str, Ids] | None = None,
        rows: Mapping[str, Mapping[str, Cell]] | None = None,
    ) -> Self:
        """Return a recommender that also has new items. The run folder does not change.

        `features` is {modality: {item: its vector, its text or the `Path` of its picture}}, and `neighbours` is
        {item: its nearest items}. Items that the run already has keep their vectors. `rows` is {item: {column: cell}}
        for the catalogue, and may change the cells of any item.
        """
        known = self._numbers["item"]

        def new(values: Mapping[str, Any]) -> dict[str, Any]:
            return {str(item): value for item, value in values.items() if str(item) not in known}

        features = {name: kept for name, values in (features or {}).items() if (kept := new(values))}
        neighbours = new(neighbours or {})
        coming = {item for values in (*features.values(), neighbours) for item in values}
        if not (coming or rows):
            logger.warning("No item is new: %s already has every one that was given.", self.folder.path)
            return self
        near = {
            item: [other for other in map(str, as_list(others)) if other not in coming]
            for item, others in neighbours.items()
        }
        if absent := [other for others in near.values() for other in others if other not in known]:
            raise UserError(f"{self.folder.path} has no item {listing(map(repr, absent), 5)}.")
        trained = np.bincount(self.excluded("train").items, minlength=len(known)) > 0
        features = {name: new_items.encoded(name, values, self.recipe) for name, values in features.items()}
        numbered = {item: self.numbers("item", others) for item, others in near.items()}
        ids, vectors = new_items.place(self.content, self.vectors.items, trained, features, numbered)
        given = coming | set(map(str, rows or ()))
        if left_out := sorted(given - known.keys() - set(ids)):
            message = f"These new items have no content and no trained neighbour: {listing(map(repr, left_out), 5)}."
            if len(left_out) == len(given):
                raise UserError(message)
            logger.warning("%s They are left out.", message)

        result = copy.copy(self)
        for stale in ("history_vectors", "directions"):
            vars(result).pop(stale, None)
        result.vectors = replace(self.vectors, items=np.concatenate([self.vectors.items, vectors]))
        result.second = self.second and self.second.with_vectors(result.vectors.items)
        result.item_ids = self.item_ids + ids
        known = known | {item: number for number, item in enumerate(ids, len(known))}
        result._numbers = self._numbers | {"item": known}
        cells = {known[str(item)]: row for item, row in (rows or {}).items() if str(item) in known}
        result.catalogue = self.catalogue.updated(cells, len(known))
        return result

    def asked_users(self, users: Ids | None) -> list[str]:
        """None stands for all people, which the baskets of guests are not."""
        if users is None and self.recipe.get("prepared_with", {}).get("order_column"):
            from recbole_mm.preparation.guests import BASKET

            return [user for user in self.user_ids if not user.startswith(BASKET)]
        return self.user_ids if users is None else distinct_ids(users)

    def with_item_files(self, paths: Files) -> Self:
        """`with_items`, from tables of items, folders of pictures, and files like those of a dataset's modalities."""
        from recbole_mm.io.atomic import Dialect
        from recbole_mm.serving.item_files import read_new_items

        dialect = Dialect.of(self.folder.read_settings())
        features, neighbours, tables = read_new_items(map(Path, as_list(paths)), dialect, self.content, self.recipe)
        larger = self.with_items(features, neighbours, feeds.merged_rows(tables))
        if tables:
            larger.catalogue = feeds.outdate_unlisted(larger.catalogue, tables, larger.item_ids, len(self.item_ids))
        return larger
