"""Writing files so that a kill or a full disk leaves the old version, and reading YAML as plain data."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from recbole_mm.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces `path` once the block has finished."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def check_output(path: Path, is_earlier_output: Callable[[Path], bool], inputs: Iterable[object] = ()) -> None:
    """Refuse to replace any file but an earlier output of the same kind, which this command does not read."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if any(isinstance(other, Path) and other.exists() and other.samefile(path) for other in inputs):
        raise UserError(f"{path} is an input of this command. Name another output.")
    with suppress(ValueError, OSError):
        if is_earlier_output(path):
            return
    raise UserError(f"{path} exists, and is no earlier output of this command. Name another output, or remove it.")


def text_encoding(name: str) -> str:
    """Check the name of an encoding. UTF-8 is read with or without a BOM."""
    try:
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    except LookupError as error:
        raise ValueError(str(error)) from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, which YAML 1.1 does not."""


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would read as numbers."""


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
    )


def parse_value(text: str) -> Any:
    """Read a value typed on a command line: a number, a boolean, None, a list, a mapping or else the text itself."""
    try:
        value = None if text == "None" else yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError):
        return text
    is_plain = isinstance(value, int | float) or (value is None and text.strip())
    return value if is_plain or text.lstrip().startswith(("[", "{")) else text


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file of settings."""
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines of the form 'setting: value'.")
    return {str(key): value for key, value in (content or {}).items()}


def write_yaml(path: Path, content: dict[str, Any]) -> None:
    write_text(path, yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=False))


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
