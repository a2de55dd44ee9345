"""Vectors for text and categories that need no pretrained model."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

import numpy as np

WIDTH = 128

# Chinese and Japanese have no spaces, so each character is a word. The vowel signs of Indic scripts are not in \w.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"


def words_of(text: str) -> list[str]:
    return re.findall(_WORD, normalize("NFKC", text).lower())


def tfidf_vectors(texts: Sequence[str], fit_on: Iterable[str] | None = None) -> np.ndarray:
    """TF-IDF over words, reduced to at most `WIDTH` columns. Equal texts get equal rows, and empty ones zeros.

    The words, their weights and the reduction come from the texts `fit_on`, or else from all.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    distinct = sorted(set(texts))
    known = distinct if fit_on is None else sorted(set(fit_on))
    vectorizer = TfidfVectorizer(analyzer=words_of, sublinear_tf=True, dtype=np.float32)
    if not any(map(words_of, known)):
        return np.zeros((len(texts), 1), np.float32)
    fitted = vectorizer.fit_transform(known)
    words = fitted if fit_on is None else vectorizer.transform(distinct)
    vectors = words.toarray() if words.shape[1] <= WIDTH else words @ randomized_svd(fitted, WIDTH, random_state=0)[2].T
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    # A text whose words the reduction has dropped is left with rounding noise, which must not find neighbours.
    vectors = np.where(norms > 1e-3, vectors / np.maximum(norms, 1e-3), 0).astype(np.float32)
    rows = {text: row for row, text in enumerate(distinct)}
    return vectors[[rows[text] for text in texts]]
