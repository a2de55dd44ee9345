"""Vectors for text and categories that need no pretrained model."""

from collections.abc import Sequence

import numpy as np

WIDTH = 128


def tfidf_vectors(texts: Sequence[str]) -> np.ndarray:
    """TF-IDF over words, reduced to at most `WIDTH` columns. Equal texts get equal rows, and empty ones zeros."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    distinct = sorted(set(texts))
    vectorizer = TfidfVectorizer(token_pattern=r"\w+", sublinear_tf=True, dtype=np.float32)
    if not any(map(vectorizer.build_analyzer(), distinct)):
        return np.zeros((len(texts), 1), np.float32)
    words = vectorizer.fit_transform(distinct)
    vectors = words.toarray() if words.shape[1] <= WIDTH else words @ randomized_svd(words, WIDTH, random_state=0)[2].T
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    # A text whose words the reduction has dropped is left with rounding noise, which must not find neighbours.
    vectors = np.where(norms > 1e-3, vectors / np.maximum(norms, 1e-3), 0).astype(np.float32)
    rows = {text: row for row, text in enumerate(distinct)}
    return vectors[[rows[text] for text in texts]]
