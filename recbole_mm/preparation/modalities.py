"""From the items' text, pictures and ready vectors to modalities. What is missing or a placeholder becomes zeros."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.cache import Arrays, digest
from recbole_mm.io.modality import Modality
from recbole_mm.io.text_vectors import Tfidf
from recbole_mm.preparation import encoders, spaces
from recbole_mm.preparation.content import ItemContent
from recbole_mm.preparation.options import Options


@dataclass
class Encoded:
    """A modality, with a mark on the items that lack it for each reason."""

    modality: Modality
    holes: dict[str, np.ndarray]
    space: str = ""
    encoder: str | None = None
    arrays: Arrays = field(default_factory=dict)  # what the dataset keeps for the one that replaces it


def _located(encoder: str) -> str:
    """A name by which the encoder is found from any working folder."""
    return str(Path(encoder).resolve()) if encoder != encoders.TFIDF and Path(encoder).is_dir() else encoder


def _lacking(vectors: np.ndarray) -> np.ndarray:
    return np.logical_not(vectors.any(axis=1))


@dataclass
class Encoding:
    """Makes one domain's modalities. It encodes only what the `earlier` dataset has no vector for."""

    content: ItemContent
    options: Options
    earlier: spaces.Earlier
    cuts: Sequence[float]
    note: Callable[[str], None]

    def modalities(self) -> list[Encoded]:
        found = [self._ready(name, origin, vectors) for name, (origin, vectors) in self.content.ready.items()]
        if self.content.texts:
            found.append(self._text())
        if self.content.pictures:
            found.append(self._image())
        return sorted(found, key=lambda encoded: encoded.modality.name)

    def _ready(self, name: str, origin: str, vectors: np.ndarray) -> Encoded:
        holes = {"no vector": _lacking(vectors)}
        encoded = self._checked(name, origin, vectors, holes | self._clear_placeholders(name, vectors))
        encoded.space = self.earlier.space_of_ready(name, self.content.items, vectors)
        return encoded

    def _vectors(self, name: str, encoder: encoders.Encoder, inputs: dict[int, Any], keys: np.ndarray) -> np.ndarray:
        """The vector of each item, from the `inputs` by item number. Items with equal `keys` get one vector."""
        by_key = self.earlier.encoded(name, encoder.space)
        trained_first = sorted(inputs, key=lambda item: not self.content.is_trained[item])
        new: dict[int, int] = {}  # the first item of each key that has no vector yet
        for item in trained_first:
            if keys[item] not in by_key:
                new.setdefault(keys[item], item)
        if by_key:
            kept = sum(keys[item] in by_key for item in inputs)
            self.note(f"{name}: {kept:,} items keep their vectors, and {len(inputs) - kept:,} are encoded.")
        elif self.earlier.space(name) not in (None, encoder.space):
            self.note(f"{name}: the vectors are in another space than those of the dataset that is replaced.")
        if new:
            n_trained = int(self.content.is_trained[list(new.values())].sum())
            by_key.update(zip(new, encoder.encode([inputs[item] for item in new.values()], n_trained), strict=True))
        vectors = np.zeros((len(keys), len(next(iter(by_key.values())))), np.float32)
        for item in inputs:
            vectors[item] = by_key[keys[item]]
        return vectors

    def _tfidf(self, keys: np.ndarray) -> tuple[encoders.Encoder, Arrays]:
        """The earlier dataset's TF-IDF if it still fits, and else one that is fitted on the training texts."""
        content = self.content
        trained = np.unique(keys[content.is_trained])
        tfidf, fitted = self.earlier.tfidf() or (None, trained)
        if tfidf and (reason := self.earlier.why_refit(fitted, trained, keys[: content.n_sold], self.cuts)):
            self.note(f"text: TF-IDF is fitted afresh, since {reason}.")
            tfidf, fitted = None, trained
        tfidf = tfidf or Tfidf.fit(compress(content.texts, content.is_trained))
        space = spaces.space_of(tfidf.words, tfidf.weights, tfidf.axes)
        return encoders.Encoder(space, lambda texts, _: tfidf.vectors(texts)), spaces.tfidf_arrays(tfidf, fitted)

    def _text(self) -> Encoded:
        options, texts = self.options, self.content.texts
        name = str(options.text_encoder or encoders.TFIDF)
        keys, arrays = spaces.content_keys(texts), Arrays()
        if name == encoders.TFIDF:
            encoder, arrays = self._tfidf(keys)
        else:
            encoder = encoders.text_encoder(name, encoders.choose_device(options.device), options.batch_size)
        vectors = self._vectors("text", encoder, {item: text for item, text in enumerate(texts) if text}, keys)

        text, count = Counter(filter(None, texts)).most_common(1)[0]
        if count > options.max_shared > 0:
            self.note(
                f"{count:,} items have the text {text[:60]!r}. They are neighbours; if it is a placeholder, empty it."
            )
        is_empty = np.array([not text for text in texts])
        holes = {"no text": is_empty, "only rare words": _lacking(vectors) & ~is_empty}
        encoded = self._checked("text", f"{name} on {', '.join(self.content.text_columns)}", vectors, holes)
        encoded.space, encoded.encoder = encoder.space, _located(name)
        encoded.arrays = arrays | spaces.vector_arrays("text", keys, vectors)
        return encoded

    def _image(self) -> Encoded:
        options, pictures = self.options, self.content.pictures
        name = str(options.image_encoder or encoders.IMAGE_ENCODER)
        encoder = encoders.image_encoder(name, encoders.choose_device(options.device), options.batch_size)
        keys = np.zeros(len(self.content.items), np.int64)
        keys[list(pictures)] = spaces.content_keys(map(digest, pictures.values()))
        vectors = self._vectors("image", encoder, pictures, keys)

        if corrupt := [path.name for item, path in pictures.items() if not vectors[item].any()]:
            self.note(f"Pictures that could not be used: {listing(corrupt, 5)}.")
        has_picture = np.isin(np.arange(len(keys)), list(pictures))
        holes = {"no picture": ~has_picture, "corrupt": has_picture & _lacking(vectors)}
        encoded = self._checked("image", name, vectors, holes | self._clear_placeholders("image", vectors))
        encoded.space, encoded.encoder = encoder.space, _located(name)
        encoded.arrays = spaces.vector_arrays("image", keys, vectors)
        return encoded

    def _clear_placeholders(self, name: str, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Set to zero the vectors that too many training items share, and mark their items."""
        if not (limit := self.options.max_shared):
            return {}
        groups = Modality(name, "", vectors).equal_rows
        is_shared = (np.bincount(groups, self.content.is_trained)[groups] > limit) & vectors.any(axis=1)
        if is_shared.any():
            vectors[is_shared] = 0
            self.note(
                f"{name}: content that more than {limit} items share counts as missing "
                f"(items {listing(self.content.items[is_shared], 3)}). --max_shared=0 keeps it."
            )
        return {"placeholder": is_shared}

    def _checked(self, name: str, origin: str, vectors: np.ndarray, holes: dict[str, np.ndarray]) -> Encoded:
        """Keep the holes that the interactions' items have, of which some must have content."""
        sold = slice(1, self.content.n_sold)
        holes = {reason: marks[sold] for reason, marks in holes.items() if marks[sold].any()}
        if not vectors[sold].any():
            reasons = ", ".join(f"{reason}: {marks.sum():,}" for reason, marks in holes.items())
            hint = " --max_shared=0 keeps content that many items share." if "placeholder" in holes else ""
            raise UserError(f"No item is left with {name} content from {origin} ({reasons}).{hint}")
        return Encoded(Modality(name, origin, vectors), holes)
