"""Texts as sparse vectors of their words. Unlike a reduced TF-IDF, they keep the rare words that name a series."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.events.ragged import Ragged, offsets_of
from recbole_mm.events.table import Table
from recbole_mm.io.text_vectors import words_of

_FEWEST_TEXTS = 2  # a word of one item says no more than that item's id
_MOST_WORDS = 30_000  # each has a trained vector


@dataclass(frozen=True, eq=False)
class Vocabulary:
    words: list[str]
    rarities: np.ndarray  # inverse document frequencies

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        counts = Counter(word for text in texts for word in set(words_of(text)))
        common = [word for word, count in counts.items() if count >= _FEWEST_TEXTS]
        words = sorted(common, key=lambda word: (-counts[word], word))[:_MOST_WORDS]
        rarities = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[word] for word in words], float)))
        return cls(words, rarities.astype(np.float32))

    @cached_property
    def _number_of(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def tfidf(self, texts: Sequence[str]) -> Table:
        """[texts, words]: (1 + the logarithm of a word's count) * its rarity, in rows of length 1."""
        counts = [Counter(self._number_of[w] for w in words_of(text) if w in self._number_of) for text in texts]
        offsets = offsets_of(np.array([len(own) for own in counts], np.int64))
        lists = Ragged(offsets, np.array([word for own in counts for word in own], np.int32))
        values = (1 + np.log([count for own in counts for count in own.values()])) * self.rarities[lists.items]
        return Table.weighing(lists, values / np.sqrt(np.bincount(lists.owners, values**2))[lists.owners])
