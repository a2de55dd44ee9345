"""The part of an item's vector that comes from its content."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.bundle.axes import Axes
from recbole_mm.bundle.learnt_content import LearntContent
from recbole_mm.bundle.words import Vocabulary
from recbole_mm.io.modality import Modality

_AXES = 256  # wider vectors are reduced to so many, so that a step does not depend on the encoder's width


class ContentVectors(nn.Module):
    """The sum over the modalities of a linear map of each: of a text's words, or of a vector's principal axes."""

    def __init__(
        self, modalities: Mapping[str, Modality], weight: float, width: int, spread: float, device: torch.device
    ) -> None:
        super().__init__()
        self.weight = weight
        self.readers: dict[str, Vocabulary | Axes] = {}
        self.features: list[ops.Graph | Tensor] = []  # each [I, features]
        for name, modality in modalities.items():
            if modality.texts is not None:
                self._add_words(name, modality.texts.tolist(), device)
            elif modality.vectors is not None:
                self.readers[name] = axes = Axes.of(modality.vectors, _AXES)
                self.features.append(torch.from_numpy(axes.reduce(modality.vectors)).to(device))
        self.maps = nn.ParameterList(spread * torch.randn(features.shape[1], width) for features in self.features)

    def _add_words(self, name: str, texts: list[str], device: torch.device) -> None:
        vocabulary = Vocabulary.of(texts)
        if vocabulary.words:
            table = vocabulary.tfidf(texts)
            items, words = (torch.from_numpy(x.astype(np.int64)).to(device) for x in (table.owners, table.items))
            shape, values = (len(texts), len(vocabulary.words)), torch.from_numpy(table.values).to(device)
            self.readers[name] = vocabulary
            self.features.append(ops.Graph.from_edges(items, words, shape, values))

    def forward(self, items: Tensor | None) -> Tensor:
        """The vectors of `items`, or of all."""
        parts = [
            features.times(own, items)
            if isinstance(features, ops.Graph)
            else ops.linear(ops.take(features, items), own.T)
            for features, own in zip(self.features, self.maps, strict=True)
        ]
        total = sum(parts[1:], parts[0])
        return total if self.weight == 1 else self.weight * total

    def learnt(self) -> LearntContent:
        weights = {name: own.numpy(force=True).copy() for name, own in zip(self.readers, self.maps, strict=True)}
        return LearntContent(self.readers, weights)

    @torch.no_grad()
    def take(self, learnt: LearntContent) -> None:
        """Start from what an earlier run has learnt. A word that it did not know starts at 0."""
        for (name, reader), own in zip(self.readers.items(), self.maps, strict=True):
            earlier = learnt.readers.get(name)
            if isinstance(reader, Vocabulary) and isinstance(earlier, Vocabulary):
                rows = pd.Index(earlier.words).get_indexer(reader.words)
                own.copy_(torch.from_numpy(learnt.weights[name][rows] * (rows >= 0)[:, None]))
            elif isinstance(reader, Axes) and isinstance(earlier, Axes) and len(reader.mean) == len(earlier.mean):
                own.copy_(torch.from_numpy(reader.axes.T @ earlier.axes @ learnt.weights[name]))
