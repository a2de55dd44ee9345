"""What a command is, and how settings on its command line are read. Nothing here may import a heavy library."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recbole_mm.errors import UserError
from recbole_mm.io.files import parse_value

_TEXT_SETTINGS = ("_path", "_dir", "_FIELD", "_PREFIX", "_separator", "encoding")


@dataclass(frozen=True)
class Command:
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], None]  # imports its workflow when it is called
    takes_settings: bool = False  # other options become `arguments.settings` instead of an error


def add_dataset_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dataset", "-d", metavar="NAME", help="a folder in data_path, or ml-100k, which is built in")
    parser.add_argument(
        "--config_files", metavar="FILE", nargs="+", action="extend", help="YAML files of settings; later ones win"
    )
    parser.add_argument("--output_dir", metavar="DIR", help="where all output goes (default: a new folder in runs/)")


def config_files(arguments: Namespace) -> list[str]:
    """The config files, which RecBole's users list in one argument with spaces between."""
    return [
        name for given in arguments.config_files or () for name in ([given] if Path(given).exists() else given.split())
    ]


def parse_settings(words: Sequence[str]) -> dict[str, Any]:
    """Read `--key=value` and `--key value`. `--eval_args.mode=uni100` sets one key of a mapping."""
    settings: dict[str, Any] = {}
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if not word.startswith("--"):
            raise UserError(f"Unexpected argument {word!r}. A setting is written --name=value.")
        key, has_value, text = word[2:].partition("=")
        if not has_value:
            if not rest or rest[0].startswith("--"):
                raise UserError(f"--{key} needs a value, as in --{key}=VALUE.")
            text = rest.pop(0)
        *parents, name = key.split(".")
        target = settings
        for parent in parents:
            target = target.setdefault(parent, {})
            if not isinstance(target, dict):
                raise UserError(f"--{parent} is given twice.")
        value = text.replace("\\t", "\t") if name.endswith("_separator") else text
        value = value if name.endswith(_TEXT_SETTINGS) or name in ("dataset", "gpu_id") else parse_value(text)
        if target.setdefault(name, value) is not value and target[name] != value:
            raise UserError(f"--{key} is given twice, with different values.")
    return settings
