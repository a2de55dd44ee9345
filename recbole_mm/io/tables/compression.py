"""Opening a file that may be compressed, within a limit on what it unpacks to."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from recbole_mm.errors import UserError, listing

MAX_BYTES = 32 << 30
MAX_EXPANSION = 200  # times the size on disk
ALWAYS_UNPACKED = 1 << 28  # bytes to which a file may unpack, however small it is

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _limit(path: Path, unpacked: int) -> None:
    if unpacked > MAX_BYTES:
        raise UserError(f"{path} holds more than the limit of {MAX_BYTES >> 30} GiB.")
    if unpacked > ALWAYS_UNPACKED and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise UserError(f"{path} unpacks to more than the limit of {MAX_EXPANSION} times its size.")


def zip_members(path: Path) -> list[str]:
    """The files in a zip archive, which workbooks, .npz and .pt files are too. Their sizes are held to the limits."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise UserError(f"{path} is not a whole {path.suffix} file ({error}).") from error
    _limit(path, sum(member.file_size for member in members))
    # macOS adds hidden files to each archive.
    return [m.filename for m in members if not m.filename.endswith("/") and not Path(m.filename).name.startswith(".")]


def _only_member(path: Path) -> str:
    if len(members := zip_members(path)) != 1:
        raise UserError(f"{path} must hold one file, and holds: {listing(members)}. Unpack it.")
    return members[0]


def _open_member(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only_member(path))
    except RuntimeError as error:  # a password, or an unknown method
        raise UserError(f"{path} cannot be unpacked: {error}.") from error


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _open_member,
}


class _Limited(io.RawIOBase):
    def __init__(self, path: Path, stream: Any) -> None:
        self.path, self.stream, self.count = path, stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.stream.readinto(buffer)
        self.count += size
        _limit(self.path, self.count)
        return size


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def format_of(path: Path) -> str:
    """The suffix that tells a file's format: `.csv` for `a.CSV.gz` too, and for a zip archive of `a.csv`."""
    name = _only_member(path) if path.suffix.lower() == ".zip" else path.stem if is_compressed(path) else path.name
    return Path(name.lower().removesuffix(".snappy")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and unpack it if its name says that it is compressed."""
    _limit(path, path.stat().st_size)
    with path.open("rb") as file:
        if not is_compressed(path):
            yield file
            return
    try:
        with _OPENERS[path.suffix.lower()](path) as stream:
            yield io.BufferedReader(_Limited(path, stream), 1 << 20)
    except _DAMAGE as error:
        raise UserError(f"{path} is not a whole {path.suffix} file ({error}).") from error
