"""Encoding new items' texts and pictures as `prepare` encoded the dataset's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_BATCH = 32


def encoded(modality: str, values: dict[str, Any], recipe: Mapping[str, Any]) -> dict[str, Any]:
    """With vectors in place of texts and pictures, if `prepare` gave this modality to a pretrained encoder."""
    raw = {item: value for item, value in values.items() if isinstance(value, str | Path)}
    encoder = recipe.get("encoders", {}).get(modality, "tfidf")
    if not raw or encoder == "tfidf":
        return values
    from recbole_mm.preparation import encoders

    encoders.require(modality)
    device = encoders.choose_device(None)
    if modality == "text":
        vectors = encoders.encode_texts(list(map(str, raw.values())), encoder, device, _BATCH)
    else:
        vectors = encoders.encode_images(list(map(Path, raw.values())), encoder, device, _BATCH)
    return values | dict(zip(raw, vectors, strict=True))
