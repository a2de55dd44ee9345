"""The map from content to an item's vector, for a model that has learnt one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recbole_mm.bundle.axes import Axes
from recbole_mm.bundle.words import Vocabulary
from recbole_mm.io.arrays import Arrays, as_array, from_array, grouped, in_group
from recbole_mm.reranking.signals import unit


@dataclass(frozen=True, eq=False)
class LearntContent:
    """An item without events has the vector unit(the sum over its modalities of features @ weights)."""

    readers: Mapping[str, Vocabulary | Axes]  # by modality: what turns a text or a vector into features
    weights: Mapping[str, np.ndarray]  # [features, d]

    @property
    def text_modalities(self) -> list[str]:
        return [name for name, reader in self.readers.items() if isinstance(reader, Vocabulary)]

    @property
    def vector_modalities(self) -> list[str]:
        return [name for name, reader in self.readers.items() if isinstance(reader, Axes)]

    def place(self, ids: Sequence[str], features: Mapping[str, dict[str, Any]]) -> np.ndarray:
        """[ids, d], from each modality's texts or vectors by item. An item without any content gets zeros."""
        rows = {item: row for row, item in enumerate(ids)}
        sums = np.zeros((len(ids), next(iter(self.weights.values())).shape[1]), np.float32)
        for name, values in features.items():
            reader, own = self.readers[name], [rows[item] for item in values]
            if isinstance(reader, Vocabulary):
                sums[own] += reader.tfidf(list(values.values())).times(self.weights[name])
            else:
                sums[own] += reader.reduce_given(name, values) @ self.weights[name]
        return unit(sums)

    def to_arrays(self) -> Arrays:
        arrays = {"names": as_array(list(self.readers))}
        for number, (name, reader) in enumerate(self.readers.items()):
            if isinstance(reader, Vocabulary):
                own = {"words": as_array(reader.words), "rarities": reader.rarities}
            else:
                own = {"mean": reader.mean, "axes": reader.axes}
            arrays |= grouped(str(number), own | {"weights": self.weights[name]})
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        readers: dict[str, Vocabulary | Axes] = {}
        weights = {}
        for number, name in enumerate(from_array(arrays["names"])):
            own = in_group(arrays, str(number))
            weights[name] = own.pop("weights")
            if "words" not in own:
                readers[name] = Axes(**own)
                continue
            readers[name] = vocabulary = Vocabulary(from_array(own["words"]), own["rarities"])
            if len(vocabulary.words) != len(weights[name]):
                raise ValueError("its words do not fit their vectors")
        return cls(readers, weights)
