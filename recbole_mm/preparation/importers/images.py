"""Finding and decoding pictures that are named by item id."""

import filecmp
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from recbole_mm.errors import UserError, listing
from recbole_mm.io.tables.matching import positions_in

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")
MAX_PIXELS = 64_000_000
MAX_BYTES = 128 << 20
MAX_ASPECT = 50  # encoders scale the short side up, so a thin strip would become huge

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError)  # what Pillow raises for a corrupt file
_WORKING_SIZE = (1024, 1024)


def _refuse_oversized(path: Path) -> None:
    """Reads the header only."""
    from PIL import Image

    oversized = path.stat().st_size > MAX_BYTES
    try:
        with suppress(*_DAMAGE), warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            oversized |= image.width * image.height > MAX_PIXELS
    except Image.DecompressionBombError:
        oversized = True
    if oversized:
        raise UserError(
            f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels or {MAX_BYTES >> 20} MiB. Scale it down."
        )


def picture_files(folder: Path) -> list[Path]:
    """The pictures in a folder and its subfolders, without the hidden files that macOS writes beside them."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    if not (paths := [path for path in paths if not path.name.startswith("._")]):
        raise UserError(f"{folder} holds no picture ({listing(SUFFIXES)}).")
    return paths


def find_images(folder: Path, items: pd.Index) -> dict[int, Path]:
    """Return the picture of each item that has one, by the item's position. Subfolders are searched too."""
    paths = picture_files(folder)
    found: dict[int, Path] = {}
    for position, path in zip(positions_in(items, folder, [path.stem for path in paths]).tolist(), paths, strict=True):
        if position:
            _refuse_oversized(path)
            if found.setdefault(position, path) != path and not filecmp.cmp(path, found[position], shallow=False):
                raise UserError(f"{found[position]} and {path} are different pictures of item {path.stem!r}. Keep one.")
    return found


def load_image(path: Path) -> "Image | None":
    """Return the picture upright and in RGB on white, or None if it is corrupt or shows nothing."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            file.draft("RGB", _WORKING_SIZE)
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # a plain conversion would clip these to white
                image = image.convert("I").point(lambda value: value / 256)
            image = image.convert("RGBA")
    except _DAMAGE:
        return None
    image.thumbnail(_WORKING_SIZE)
    if min(image.size) < 2 or max(image.size) > MAX_ASPECT * min(image.size):
        return None
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
