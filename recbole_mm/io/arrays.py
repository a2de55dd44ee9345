"""Files of named arrays. They are plain `.npz` files, laid out so that each array can be mapped into memory."""

import json
import math
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from recbole_mm.errors import UserError
from recbole_mm.io.domains import columns
from recbole_mm.io.files import replacing

Arrays = dict[str, np.ndarray]  # a name may have groups before it, as in "tables/ease/values"

_ALIGNMENT = 64  # numpy pads its own header to this, so an array is aligned if its member of the archive is
_ZIP_HEADER, _ZIP64_FIELD = 30, 20  # the bytes before a member's data, beside its name and our padding
_PADDING_FIELD = 0xD935  # the id under which zipalign pads a member's header
_LEAST_MAPPED = 1 << 16  # bytes

# What numpy and zipfile raise, depending on which byte is wrong.
_DAMAGE = (ValueError, LookupError, TypeError, EOFError, OSError, RuntimeError, TokenError, zipfile.BadZipFile)


def grouped(group: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{group}/{name}": array for name, array in arrays.items()}


def in_group(arrays: Mapping[str, np.ndarray], group: str) -> Arrays:
    return {name.removeprefix(f"{group}/"): arrays[name] for name in arrays if name.startswith(f"{group}/")}


def subgroups(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, Arrays]:
    inner = in_group(arrays, group)
    return {name: in_group(inner, name) for name in dict.fromkeys(key.partition("/")[0] for key in inner)}


def as_array(data: Any) -> np.ndarray:
    """Plain data as the bytes of its JSON."""
    return np.frombuffer(json.dumps(data).encode(), np.uint8)


def from_array(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def write_arrays(path: Path, by_domain: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Write each domain's arrays as a group. Those of an only domain have no group."""
    with replacing(path) as partial, partial.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in columns(by_domain).items():
            member = zipfile.ZipInfo(f"{name}.npy")
            unpadded = file.tell() + _ZIP_HEADER + len(member.filename.encode()) + _ZIP64_FIELD + 4
            padding = -unpadded % _ALIGNMENT
            member.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)


@contextmanager
def reading_arrays(path: Path, mapped: bool = False) -> Iterator[Mapping[str, np.ndarray]]:
    """Open an `.npz` file. If the block finds a key missing or a value wrong, the file is reported as damaged.

    If `mapped`, processes share one copy of each large array, and the file must not be overwritten while they use it.
    """
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                yield _mapped(file, arrays) if mapped else arrays
        except UserError:
            raise
        except _DAMAGE as error:
            raise UserError(f"{path} is damaged, or holds more than plain arrays ({error}).") from error


def _mapped(file: BinaryIO, arrays: Any) -> Arrays:
    if damaged := arrays.zip.testzip():
        raise ValueError(f"the checksum of {damaged} is wrong")
    whole, result = np.memmap(file, np.uint8, "c"), {}
    for member in arrays.zip.infolist():
        name = member.filename.removesuffix(".npy")
        file.seek(member.header_offset + _ZIP_HEADER - 4)
        start = member.header_offset + _ZIP_HEADER + sum(struct.unpack("<HH", file.read(4)))
        if member.file_size < _LEAST_MAPPED or member.compress_type != zipfile.ZIP_STORED or start % _ALIGNMENT:
            result[name] = arrays[name]
            continue
        file.seek(start)
        np.lib.format.read_magic(file)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        flat = np.frombuffer(whole, dtype, math.prod(shape), file.tell())  # it refuses Python objects
        result[name] = flat.reshape(shape, order="F" if is_fortran else "C")
    return result
