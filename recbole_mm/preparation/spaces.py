"""What a dataset keeps of its encoding, so that the one that replaces it has its vectors in the same spaces.

`<name>.encoding.npz` holds plain arrays: a key for each item's text and picture, and the fitted TF-IDF.
"""

import hashlib
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect, read_vectors
from recbole_mm.io.cache import Arrays, digest
from recbole_mm.io.files import read_yaml
from recbole_mm.io.modality_files import read_id_list, read_matrix
from recbole_mm.io.text_vectors import Tfidf

ENDING = "encoding.npz"

_HASH_LENGTH = 12
_MAX_CHANGE = 0.25  # the share of training texts that may come or go before TF-IDF is fitted afresh
_SAME_VECTORS = 0.5  # the share of items whose ready vectors must be unchanged in one space


def space_of(*parts: object) -> str:
    """A short name for the space that the `parts` define."""
    return digest(*parts)[:_HASH_LENGTH]


def content_keys(contents: Iterable[str]) -> np.ndarray:
    """A number for each text, or for each digest of a picture, that tells whether it has changed."""
    hashes = b"".join(hashlib.sha256(content.encode()).digest()[:8] for content in contents)
    return np.frombuffer(hashes, "<i8")


def vector_arrays(name: str, keys: np.ndarray, vectors: np.ndarray) -> Arrays:
    """What to keep of an encoded modality: the key of each vector that is written, and a check of those vectors."""
    is_written = vectors.any(axis=1)
    return {f"{name}_keys": keys[is_written], f"{name}_check": np.array(digest(vectors[is_written]))}


def tfidf_arrays(tfidf: Tfidf, fitted_keys: np.ndarray) -> Arrays:
    words = np.frombuffer("\n".join(tfidf.words).encode(), np.uint8)
    arrays = {"tfidf_words": words, "tfidf_weights": tfidf.weights, "tfidf_fitted": fitted_keys}
    return arrays if tfidf.axes is None else {**arrays, "tfidf_axes": tfidf.axes}


@dataclass(frozen=True)
class Earlier:
    """The dataset that is being replaced. What it lacks, or has in a damaged form, is simply made afresh."""

    folder: Path
    about: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> "Earlier":
        config = folder / f"{folder.name}.yaml"
        about = read_yaml(config).get("about", {}) if config.is_file() else {}
        try:
            with (folder / f"{folder.name}.{ENDING}").open("rb") as file:
                return cls(folder, about, dict(np.load(file, allow_pickle=False)))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return cls(folder, about)

    def space(self, name: str) -> str | None:
        return self.about.get("spaces", {}).get(name)

    def _vectors(self, name: str) -> tuple[list[str], np.ndarray] | None:
        atomic = self.folder / f"{self.folder.name}.{name}"
        try:
            if atomic.is_file():
                return read_vectors(Dialect().open(atomic, "item_id"), name, Dialect())
            matrix = read_matrix(Path(f"{atomic}.npy"))
            return read_id_list(Path(f"{atomic}.ids"), matrix), np.array(matrix)
        except (UserError, OSError):
            return None

    def encoded(self, name: str, space: str) -> dict[int, np.ndarray]:
        """The vectors of a modality by their content's key, if they are in this `space` and as they were written."""
        if self.space(name) != space or f"{name}_keys" not in self.arrays or not (found := self._vectors(name)):
            return {}
        if digest(found[1]) != self.arrays.get(f"{name}_check"):
            return {}
        return dict(zip(self.arrays[f"{name}_keys"].tolist(), found[1], strict=True))

    def space_of_ready(self, name: str, items: pd.Index, vectors: np.ndarray) -> str:
        """Nothing says what made ready vectors. They are in the earlier space if most items keep their vector."""
        is_present = vectors.any(axis=1)
        if (space := self.space(name)) and (found := self._vectors(name)) and found[1].shape[1] == vectors.shape[1]:
            rows = pd.Index(found[0]).get_indexer(items)
            in_both = np.flatnonzero((rows >= 0) & is_present)
            old, new = found[1][rows[in_both]], vectors[in_both]
            is_same = np.linalg.norm(new - old, axis=1) <= 1e-3 * np.linalg.norm(old, axis=1)
            if len(in_both) and is_same.mean() > _SAME_VECTORS:
                return space
        by_id = np.flatnonzero(is_present)[items[is_present].argsort()]
        return space_of(items[by_id].tolist(), vectors[by_id])

    def tfidf(self) -> tuple[Tfidf, np.ndarray] | None:
        """The fitted TF-IDF, and the keys of the texts that it was fitted on."""
        if not {"tfidf_words", "tfidf_weights", "tfidf_fitted"} <= self.arrays.keys():
            return None
        words = self.arrays["tfidf_words"].tobytes().decode().split("\n")
        return Tfidf(words, self.arrays["tfidf_weights"], self.arrays.get("tfidf_axes")), self.arrays["tfidf_fitted"]

    def why_refit(self, fitted: np.ndarray, trained: np.ndarray, held_out: np.ndarray, cuts: Sequence[float]) -> str:
        """Why TF-IDF that was `fitted` on some texts cannot serve for those now `trained` on, or nothing if it can."""
        change = len(np.setxor1d(fitted, trained)) / len(fitted)
        if change > _MAX_CHANGE:
            return f"the training texts have changed by {change:.0%} since it was fitted"
        is_cut_earlier = bool(cuts) and cuts[0] < self.about.get("cuts", [np.inf])[0]
        if is_cut_earlier and np.isin(np.setdiff1d(held_out, trained), fitted).any():
            return "it was fitted on texts that are now held out"
        return ""
