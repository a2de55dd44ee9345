"""The commands that make a dataset folder: `prepare` and `download`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from recbole_mm.cli.command import Command
from recbole_mm.io.publications import MissingDataset, publication
from recbole_mm.io.shipped import shipped_datasets

# The option that starts each section of `prepare --help`.
_SECTIONS = {
    "interactions": "input and output",
    "items": "item content (once, or once per domain)",
    "user_column": "columns and file formats (obvious column names need no flag)",
    "domains": "filters and split",
    "text_encoder": "encoders",
}
_FORMS = {"vectors": "NAME=SOURCE", "encoding": "[FILE=]NAME"}


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    from recbole_mm.preparation.options import REPEATABLE, Options

    for name, field in Options.model_fields.items():
        if name in _SECTIONS:
            section = parser.add_argument_group(_SECTIONS[name])
        form: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation in (bool, bool | None):
            form = {"nargs": "?", "const": True, "metavar": "BOOL"}
        elif name in REPEATABLE:
            form = {"nargs": "+", "action": "extend", "metavar": _FORMS.get(name, "PATH")}
        default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
        shown = f" (default: {default})" if default and not field.is_required() else ""
        text = f"{field.description}{shown}".replace("%", "%%")
        section.add_argument(f"--{name}", help=text, **form)


def _prepare(arguments: Namespace) -> None:
    from recbole_mm.workflows.prepare import prepare

    options = {name: value for name, value in vars(arguments).items() if name != "settings"}
    print(prepare(**options))


def _add_download_arguments(parser: ArgumentParser) -> None:
    known = ", ".join(filter(publication, shipped_datasets()))
    parser.add_argument("--dataset", "-d", metavar="NAME", required=True, help=known)
    parser.add_argument("--data_path", metavar="DIR", default="dataset", help="where it goes (default: dataset)")
    parser.add_argument("--mirror", metavar="URL", help="fetch URL/<dataset>/<file> instead of the authors' copy")


def _download(arguments: Namespace) -> None:
    from recbole_mm.workflows.download import download

    for folder in download(arguments.dataset, arguments.data_path, arguments.mirror):
        print(f"{folder} has the published counts.")


def offering_download(run: Callable[[Namespace], None], arguments: Namespace) -> None:
    """Run a command. In a terminal, offer to fetch a known dataset that it lacks, and then run it again."""
    try:
        run(arguments)
    except MissingDataset as missing:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        folder = missing.folder
        print(
            f"{folder.name} is not in {folder.parent}. Download it there? [y/N] ", end="", file=sys.stderr, flush=True
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise
        _download(Namespace(dataset=folder.name, data_path=folder.parent, mirror=None))
        run(arguments)


PREPARE = Command("make a dataset from your own files", _add_prepare_arguments, _prepare)
DOWNLOAD = Command("fetch a known public dataset from its authors", _add_download_arguments, _download)
