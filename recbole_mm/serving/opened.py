"""A finished run in memory, with the items that were added to it."""

import copy
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from recbole_mm.bundle import store
from recbole_mm.bundle.bundle import FILTERED, TRAIN, VALID
from recbole_mm.bundle.content import Content
from recbole_mm.bundle.stages import Stages
from recbole_mm.errors import UserError, listing
from recbole_mm.events.ragged import Ragged
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.reranking.signals import NEW, unit
from recbole_mm.serving import feeds
from recbole_mm.serving.catalogue import Catalogue, Cell
from recbole_mm.serving.encoding import encoded
from recbole_mm.serving.ids import Ids, Numbering, as_list, distinct_ids

Files = str | Path | Iterable[str | Path]

EXCLUDE = ("known", "target", "train+valid", "train", "none")
_LAST_HIDDEN_SPLIT = {"known": FILTERED, "train+valid": VALID, "train": TRAIN, "none": -1}

logger = logging.getLogger(__name__)


class OpenedRun:
    def __init__(self, run: str | Path, domain: str | None = None, *, mapped: bool = False) -> None:
        """If `mapped`, processes share the large arrays, and the run's files must not be overwritten meanwhile."""
        self.folder = RunFolder(run)
        self.domain = store.choose_domain(self.folder, domain)
        manifest, ids = self.folder.read_manifest(), store.read_ids(self.folder)
        self.model: str = manifest["model"]
        self.recipe: Mapping[str, Any] = manifest.get("recipes", {}).get(self.domain, {})  # how `prepare` read the data
        self.bundle = store.read_bundle(self.folder, self.domain, ids, mapped)
        self.numbering = Numbering.of(ids, self.domain, self.bundle.unsold_ids, len(self.stages.first.visitors))
        self._hidden: dict[str, Ragged] = {}

    @property
    def stages(self) -> Stages:
        return self.bundle.stages

    @property
    def user_ids(self) -> list[str]:
        return self.numbering.user_ids

    @property
    def item_ids(self) -> list[str]:
        """Those that the model was trained on, and then the unsold ones."""
        return self.numbering.item_ids

    def excluded(self, exclude: str) -> Ragged:
        """The numbers of the stored items that a choice of `exclude` leaves out for each user."""
        if exclude not in EXCLUDE:
            raise UserError(f"exclude={exclude!r}: choose one of {listing(EXCLUDE)}.")
        if exclude not in self._hidden:
            self._hidden[exclude] = self._hidden_by(exclude)
        return self._hidden[exclude]

    def _hidden_by(self, exclude: str) -> Ragged:
        known, histories = self.bundle.known, self.stages.histories
        if exclude != "target":
            return known.up_to(_LAST_HIDDEN_SPLIT[exclude])
        targets = histories.where(self.bundle.kinds.are_targets(histories.kinds)).distinct()
        return targets.followed_by(known.where(known.splits == FILTERED).distinct())

    def hidden_for(self, people: np.ndarray, exclude: str) -> Ragged:
        """`excluded`, for some people. Nothing is stored of strangers and visitors."""
        return self.excluded(exclude).take(np.where(people < len(self.user_ids), people, -1))

    @cached_property
    def directions(self) -> np.ndarray:
        return unit(self.stages.first.items)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(store.read_item_columns(self.folder, self.domain, len(self.item_ids)))

    @cached_property
    def content(self) -> Content:
        return store.read_content(self.folder, self.domain)

    def asked_users(self, users: Ids | None) -> list[str]:
        """None stands for all people, which the baskets of guests are not."""
        if users is not None:
            return distinct_ids(users)
        if self.recipe.get("prepared_with", {}).get("order_column"):
            from recbole_mm.preparation.guests import BASKET

            return [user for user in self.user_ids if not user.startswith(BASKET)]
        return self.user_ids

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
        known = self.numbering.of_item

        def of_new_items(values: Mapping[str, Any]) -> dict[str, Any]:
            return {str(item): value for item, value in values.items() if str(item) not in known}

        new_features = {name: own for name, values in (features or {}).items() if (own := of_new_items(values))}
        new_neighbours = of_new_items(neighbours or {})
        coming = {item for values in (*new_features.values(), new_neighbours) for item in values}
        if not (coming or rows):
            logger.warning("No item is new: %s already has every one that was given.", self.folder.path)
            return self
        ids, vectors = self._placed(new_features, new_neighbours, coming)
        given = coming | set(map(str, rows or ()))
        if left_out := sorted(given - known.keys() - set(ids)):
            message = f"These new items have no content and no trained neighbour: {listing(map(repr, left_out), 5)}."
            if len(left_out) == len(given):
                raise UserError(message)
            logger.warning("%s They are left out.", message)

        larger = copy.copy(self)
        if ids:
            vars(larger).pop("directions", None)
            stages = self.stages.with_items(vectors, np.full(len(ids), NEW, np.int8))
            larger.bundle, larger.numbering = replace(self.bundle, stages=stages), self.numbering.with_items(ids)
        number_of = larger.numbering.of_item
        cells = {number_of[str(item)]: row for item, row in (rows or {}).items() if str(item) in number_of}
        larger.catalogue = self.catalogue.updated(cells, len(number_of))
        return larger

    def _placed(
        self, features: Mapping[str, dict[str, Any]], neighbours: Mapping[str, Ids], coming: set[str]
    ) -> tuple[list[str], np.ndarray]:
        numbered = {}
        for item, given in neighbours.items():
            others = [other for other in map(str, as_list(given)) if other not in coming]
            if absent := [other for other in others if other not in self.numbering.of_item]:
                raise UserError(f"{self.folder.path} has no item {listing(map(repr, absent), 5)}.")
            numbered[item] = self.numbering.items(others)
        vectors = self.stages.first.items
        is_trained = np.bincount(self.stages.histories.items, minlength=len(vectors)) > 0
        features = {name: encoded(name, values, self.recipe) for name, values in features.items()}
        return self.content.place(features, numbered, vectors, is_trained)

    def with_item_files(self, paths: Files) -> Self:
        """`with_items`, from tables of items, folders of pictures, and files like those of a dataset's modalities."""
        from recbole_mm.io.atomic import Dialect
        from recbole_mm.serving.item_files import read_new_items

        dialect = Dialect.of(self.folder.read_settings())
        features, neighbours, tables = read_new_items(map(Path, as_list(paths)), dialect, self.content, self.recipe)
        larger = self.with_items(features, neighbours, feeds.merged_rows(tables))
        if tables:
            larger.catalogue = feeds.outdate_unlisted(
                larger.catalogue, tables, larger.item_ids, self.stages.first.n_sold
            )
        return larger
