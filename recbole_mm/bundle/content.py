"""Giving vectors to items that the model has not seen, by their content or by their nearest items."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np

from recbole_mm.bundle.learnt_content import LearntContent
from recbole_mm.bundle.regression import KeptContent
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.arrays import Arrays, as_array, from_array, grouped, in_group
from recbole_mm.reranking.signals import unit


@dataclass(frozen=True, eq=False)
class Content:
    """What a run keeps of the modalities that its model was trained with."""

    method: LearntContent | KeptContent
    columns: Mapping[str, str]  # the column of a `.item` file that holds each modality

    @classmethod
    def none(cls) -> Self:
        return cls(KeptContent({}, {}), {})

    def _check(self, name: str, values: Mapping[str, Any]) -> None:
        known = [*self.method.vector_modalities, *self.method.text_modalities]
        if name not in known:
            has = f"It has: {listing(known)}." if known else "Give each new item's nearest items instead."
            raise UserError(f"The model was not trained with vectors of {name!r}.{suggestion(name, known)} {has}")
        for item, value in values.items():
            if name in self.method.text_modalities and not isinstance(value, str):
                raise UserError(
                    f"The modality {name!r} is made from the text of the column {self.columns[name]!r}, "
                    f"so item {item!r} needs such a text and not a vector."
                )

    def place(
        self,
        features: Mapping[str, dict[str, Any]],
        neighbours: Mapping[str, np.ndarray],
        vectors: np.ndarray,
        is_trained: np.ndarray,
    ) -> tuple[list[str], np.ndarray]:
        """The ids and vectors of the new items that can be placed.

        `features` has each modality's texts or vectors by item, and `neighbours` an item's nearest ones among the run's
        `vectors`. `is_trained` marks the rows of those that training has shaped. An item with both gets their mean.
        """
        ids = list(dict.fromkeys(item for values in (*features.values(), neighbours) for item in values))
        by_content, by_neighbours = np.zeros((2, len(ids), vectors.shape[1]), np.float32)
        for name, values in features.items():
            self._check(name, values)
        if features and isinstance(self.method, LearntContent):
            by_content = self.method.place(ids, features)
        elif features and isinstance(self.method, KeptContent):
            by_content = self.method.place(ids, features, vectors, is_trained)
        for row, item in enumerate(ids):
            if item in neighbours and len(near := vectors[neighbours[item][is_trained[neighbours[item]]]]):
                by_neighbours[row] = unit(near.mean(axis=0)[None]) * np.linalg.norm(near, axis=1).mean()

        lengths = np.linalg.norm([by_content, by_neighbours], axis=2)
        n_estimates = np.count_nonzero(lengths, axis=0)
        mean_lengths = lengths.sum(axis=0) / n_estimates.clip(min=1)
        placed = unit(unit(by_content) + unit(by_neighbours)) * mean_lengths[:, None]
        return list(compress(ids, n_estimates)), placed[n_estimates > 0].astype(np.float32)

    def to_arrays(self) -> Arrays:
        group = "learnt" if isinstance(self.method, LearntContent) else "kept"
        return {"columns": as_array(self.columns)} | grouped(group, self.method.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        columns = from_array(arrays["columns"])
        if learnt := in_group(arrays, "learnt"):
            return cls(LearntContent.from_arrays(learnt), columns)
        return cls(KeptContent.from_arrays(in_group(arrays, "kept")), columns)
