"""Pretrained encoders of text and pictures. They need the `encoders` extra, and resume where they were stopped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from tqdm import tqdm

from recbole_mm.errors import UserError, listing
from recbole_mm.io.cache import Arrays, cached, digest
from recbole_mm.preparation.importers.images import load_image
from recbole_mm.preparation.spaces import space_of

if TYPE_CHECKING:
    import torch

IMAGE_ENCODER = "facebook/dinov2-small"
TFIDF = "tfidf"
INSTALL = 'pip install ".[encoders]" in the checkout of recbole_mm'

_MODULES = {"text": ("sentence_transformers",), "image": ("transformers", "PIL")}
_TEXTS_PER_BLOCK = 1024
_IMAGES_PER_BLOCK = 128

T = TypeVar("T")


def require(kind: str) -> None:
    if not all(find_spec(module) for module in _MODULES[kind]):
        raise UserError(f"A pretrained {kind} encoder needs the `encoders` extra: {INSTALL}")


def choose_device(name: str | None) -> "torch.device":
    """The named device, or else the GPU if there is one."""
    import torch

    try:
        return torch.empty(
            0, device=name or torch.accelerator.current_accelerator(check_available=True) or "cpu"
        ).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from error


@contextmanager
def _loading(flag: str, name: str) -> Iterator[None]:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # a classifier's unused head is no news
    try:
        yield
    except Exception as error:  # the hub's client, tokenizers and safetensors share no base class
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"--{flag}={name} cannot be loaded as a hub name or a local folder: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)


@dataclass(frozen=True)
class Encoder:
    """Turns texts or pictures into unit vectors."""

    space: str  # equal for two encoders exactly when their vectors can be compared
    # Takes the contents, and how many of them come first and must not be affected by the others.
    encode: Callable[[Sequence[Any], int], np.ndarray]


def _identity(model: "torch.nn.Module", settings: object) -> str:
    return digest(settings, *(digest(tensor.float().cpu().numpy()) for tensor in model.state_dict().values()))


def _in_blocks(
    kind: str, identity: str, size: int, encode: Callable[[Sequence[T]], np.ndarray], contents: Sequence[T], apart: int
) -> np.ndarray:
    """Encode block by block through the cache, whose key holds the weights and the content, not their names.

    The first `apart` contents share no block with the rest, since a batch's other members change a vector's last bits.
    """

    def compute(block: Sequence[T]) -> Arrays:
        return {"vectors": encode(block)}

    blocks = []
    with tqdm(total=len(contents), desc=f"Encoding {kind}", unit="item", disable=None, leave=False) as progress:
        for start, end in pairwise([*range(0, apart, size), *range(apart, len(contents), size), len(contents)]):
            block = contents[start:end]
            blocks.append(cached(kind, (identity, *block), partial(compute, block))["vectors"])
            progress.update(len(block))
    vectors = np.concatenate(blocks)
    if not np.isfinite(vectors).all():
        raise UserError(f"The {kind} encoder returned NaN or infinite values.")
    return vectors


def text_encoder(name: str, device: "torch.device", batch_size: int) -> Encoder:
    from sentence_transformers import SentenceTransformer

    with _loading("text_encoder", name):
        model = SentenceTransformer(name, device=str(device), trust_remote_code=False)
    identity = _identity(model, (str(model), model.max_seq_length))

    def encode_block(block: Sequence[str]) -> np.ndarray:
        vectors = model.encode(list(block), batch_size=batch_size, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)

    def encode(texts: Sequence[str], apart: int) -> np.ndarray:
        early = set(texts[:apart]) - {""}
        # Texts of like length need little padding.
        distinct = sorted(set(texts) - {""}, key=lambda text: (text not in early, -len(text), text))
        vectors = _in_blocks("text", identity, _TEXTS_PER_BLOCK, encode_block, distinct, len(early))
        rows = {text: row for row, text in enumerate(["", *distinct])}
        return np.pad(vectors, ((1, 0), (0, 0)))[[rows[text] for text in texts]]

    return Encoder(space_of(identity), encode)


def encode_texts(texts: Sequence[str], name: str, device: "torch.device", batch_size: int) -> np.ndarray:
    """Return a unit vector for each text, and zeros for an empty one."""
    return text_encoder(name, device, batch_size).encode(texts, 0)


def _image_features(model: Any, inputs: Any, pooled: bool) -> "torch.Tensor":
    """The projected vector of a model like CLIP, else the pooled one, else the class token."""
    import torch

    output = model.get_image_features(**inputs) if hasattr(model, "get_image_features") else model(**inputs)
    if not isinstance(output, torch.Tensor):
        pooler = getattr(output, "pooler_output", None) if pooled else None
        hidden = output.last_hidden_state
        output = pooler if pooler is not None else hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))
    return torch.nn.functional.normalize(output.flatten(1).float())


def image_encoder(name: str, device: "torch.device", batch_size: int) -> Encoder:
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    with _loading("image_encoder", name):
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        model, report = AutoModel.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
        if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise ValueError(f"it has no weights for {listing(untrained, 3)}")
        pooled = not report["missing_keys"]  # a classifier's checkpoint has no pooler, which is then random
        if not pooled:
            model.pooler = None
        model.to(device).eval()

        @torch.inference_mode()
        def features(images: list[Image.Image]) -> np.ndarray:
            inputs = processor(images=images, input_data_format="channels_last", return_tensors="pt")
            return _image_features(model, inputs.to(device), pooled).cpu().numpy()

        width = features([Image.new("RGB", (64, 64))]).shape[1]

    def encode(block: Sequence[Path]) -> np.ndarray:
        vectors = np.zeros((len(block), width), np.float32)
        for start in range(0, len(block), batch_size):
            loaded = enumerate(map(load_image, block[start : start + batch_size]), start)
            if images := {row: image for row, image in loaded if image is not None}:
                vectors[list(images)] = features(list(images.values()))
        return vectors

    identity = _identity(model, processor.to_json_string())
    return Encoder(
        space_of(identity), partial(_in_blocks, "image", identity, max(_IMAGES_PER_BLOCK, batch_size), encode)
    )


def encode_images(paths: Sequence[Path], name: str, device: "torch.device", batch_size: int) -> np.ndarray:
    """Return a unit vector for each picture, and zeros for one that cannot be decoded."""
    return image_encoder(name, device, batch_size).encode(paths, 0)
