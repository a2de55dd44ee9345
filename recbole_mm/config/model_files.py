"""Models that are named as FILE.py:Class. A file runs only if the user's own command or call names it."""

import sys
import traceback
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

from recbole_mm.errors import UserError, listing
from recbole_mm.models.contract import Model

_folders: set[Path] = set()


def named_in(text: str) -> tuple[Path, str] | None:
    """The file and the class in FILE.py:Class, or None if this is a plain name."""
    file, _, name = (text + ":" * text.endswith(".py")).rpartition(":")
    return (Path(file).expanduser().absolute(), name) if file.endswith(".py") else None


def _imported(path: Path) -> ModuleType:
    """As Python runs a script, the file's folder is searched for its imports, here and in further processes."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    if "." in path.stem:
        raise UserError(f"Python cannot import {path.name}. Give it a name without further dots.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    _folders.add(path.parent)
    invalidate_caches()
    try:
        module = import_module(path.stem)
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {own[-1].lineno}" if own else path
        raise UserError(f"{place}: {type(error).__name__}: {error}") from error
    if Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
        raise UserError(f"{path.name} has the name of another module, {module!r}. Rename your file.")
    return module


def load(path: Path, name: str) -> type[Model]:
    classes = {key: value for key, value in vars(_imported(path)).items() if isinstance(value, type)}
    if name not in classes:
        own = [key for key, value in classes.items() if issubclass(value, Model) and value.__module__ == path.stem]
        raise UserError(f"Name a class of {path.name}, as in {path.name}:MyModel. Its models: {listing(own)}.")
    return classes[name]


def modules() -> list[ModuleType]:
    """The loaded files, and the modules beside them that they import. Other machines do not have these."""
    files = ((module, getattr(module, "__file__", None)) for module in list(sys.modules.values()))
    places = {module: Path(file) for module, file in files if isinstance(file, str) and "." not in module.__name__}
    return [
        module
        for module, path in places.items()
        if path.parents[path.stem == "__init__"] in _folders and module.__name__ not in ("__main__", "recbole_mm")
    ]
