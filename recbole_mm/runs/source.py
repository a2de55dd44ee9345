"""A hash of the code that produces a model's results."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import CodeType, ModuleType

from recbole_mm.config import registry
from recbole_mm.io.cache import digest

_PACKAGE = Path(__file__).parents[1]
_OF_EVERY_RUN = ("compat", "datasets", "evaluation", "ops", "serving", "training")
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def _files(module: ModuleType | None, packages: set[str], found: dict[str, Path]) -> None:
    """Add a module's file and those that it imports, but not those of libraries other than `packages`."""
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ in found or not (isinstance(file, str) and Path(file).is_file()):
        return
    if module.__name__.partition(".")[0] in packages or not any(map(Path(file).is_relative_to, _LIBRARIES)):
        found[module.__name__] = Path(file)
        for value in list(vars(module).values()):
            is_defined = inspect.isclass(value) or inspect.isfunction(value)
            used = sys.modules.get(value.__module__) if is_defined else value
            if isinstance(used, ModuleType) and used.__name__ != _PACKAGE.name:
                _files(used, packages, found)


def _instructions(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for value in code.co_consts:
        is_set = isinstance(value, frozenset)
        yield from (
            _instructions(value) if isinstance(value, CodeType) else [sorted(map(repr, value)) if is_set else value]
        )


def source_digest(model: str) -> str:
    """Covers the model's files and what they import, our training, and the methods as they are loaded now."""
    classes = [base for base in registry.model_class(model).__mro__ if not base.__module__.startswith("torch.")]
    modules = [sys.modules.get(base.__module__) for base in classes]
    found: dict[str, Path] = {}
    for module in modules:
        _files(module, {classes[0].__module__.partition(".")[0], _PACKAGE.name}, found)
    shared = sorted(path for name in _OF_EVERY_RUN for path in (_PACKAGE / name).glob("*.py"))
    methods = [member for base in classes for member in vars(base).values() if inspect.isfunction(member)]
    loaded = [part for method in methods for part in _instructions(method.__code__)]
    return digest(*(found[name] for name in sorted(found)), *shared, loaded, version("recbole"))
