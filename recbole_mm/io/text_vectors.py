"""Vectors for text and categories that need no pretrained model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np

WIDTH = 128

# Chinese and Japanese have no spaces, so each character is a word. The vowel signs of Indic scripts are not in \w.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"
_NOISE = 1e-3  # what is left of a text whose words the reduction has dropped


def words_of(text: str) -> list[str]:
    return re.findall(_WORD, normalize("NFKC", text).lower())


def _vectorizer(words: Sequence[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=words_of, vocabulary=words, sublinear_tf=True, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Tfidf:
    """TF-IDF over words, reduced to at most `WIDTH` columns."""

    words: list[str]
    weights: np.ndarray  # [words], the inverse document frequencies
    axes: np.ndarray | None  # [words, WIDTH], or None if there are no more words than that

    @classmethod
    def fit(cls, texts: Iterable[str]) -> "Tfidf":
        from sklearn.utils.extmath import randomized_svd

        distinct, vectorizer = sorted(set(texts)), _vectorizer()
        if not any(map(words_of, distinct)):
            return cls([], np.zeros(0, np.float32), None)
        weighted = vectorizer.fit_transform(distinct)
        axes = randomized_svd(weighted, WIDTH, random_state=0)[2].T if weighted.shape[1] > WIDTH else None
        return cls(vectorizer.get_feature_names_out().tolist(), vectorizer.idf_, axes)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text. Equal texts get equal rows, and those without a known word zeros."""
        if not self.words:
            return np.zeros((len(texts), 1), np.float32)
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectorizer = _vectorizer(self.words)
        vectorizer.idf_ = self.weights
        weighted = vectorizer.transform(list(rows))
        vectors = weighted.toarray() if self.axes is None else weighted @ self.axes
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors = np.where(norms > _NOISE, vectors / np.maximum(norms, _NOISE), 0).astype(np.float32)
        return vectors[[rows[text] for text in texts]]


def tfidf_vectors(texts: Sequence[str], fit_on: Iterable[str] | None = None) -> np.ndarray:
    """The vectors of `texts` under TF-IDF that is fitted on the texts `fit_on`, or else on all."""
    return Tfidf.fit(texts if fit_on is None else fit_on).vectors(texts)
