"""A hash of the code that produces a model's results, so that a run is reused only while that code stays the same."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from recbole_mm.config import registry
from recbole_mm.io.cache import digest
from recbole_mm.tuning.loaded import LoadedCode

_PACKAGE = Path(__file__).parents[1]
# All our other packages count, new ones too. A file in these counts only if one that counts imports it, so that
# editing one model, or a report, does not make every run stale.
_ONLY_IF_IMPORTED = ("models", "cli", "workflows", "comparison", "server", "checks", "__main__")
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALLED = {"site-packages", "dist-packages"}


def _our_modules() -> Iterator[str]:
    """Those that any run may pass through."""
    for path in _PACKAGE.rglob("*.py"):
        parts = path.relative_to(_PACKAGE).with_suffix("").parts
        if parts[0] not in _ONLY_IF_IMPORTED:
            yield ".".join([_PACKAGE.name, *parts]).removesuffix(".__init__")


@cache
def _imported_names(source: bytes, package: str) -> list[str]:
    """All that a file may import as a module, wherever in the file it does so."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # it is being edited, and its bytes still count
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _possible_files(module: str) -> Iterator[Path]:
    """Where a module's source may be. None of it is run to find out."""
    if module in sys.modules:
        yield Path(getattr(sys.modules[module], "__file__", None) or "")
        return
    top, *rest = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):  # a module without a spec, such as __main__
        return
    if spec and not rest:
        yield Path(spec.origin or "")
    elif spec:
        for folder in spec.submodule_search_locations or ():
            yield Path(folder, *rest, "__init__.py")
            yield Path(folder, *rest).with_suffix(".py")


def _source_of(module: str, own_packages: set[str]) -> Path | None:
    """A module's file, unless it has none or is a library's. The `own_packages` count wherever they are installed."""
    path = next((path for path in _possible_files(module) if path.suffix == ".py" and path.is_file()), None)
    if path is None or module.partition(".")[0] in own_packages:
        return path
    is_library = path.is_relative_to(_STANDARD_LIBRARY) or not _INSTALLED.isdisjoint(path.parts)
    return None if is_library else path


def _files(modules: Iterable[str], own_packages: set[str]) -> list[Path]:
    """The sources of these modules, and of all that they import in turn."""
    found: dict[str, Path | None] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if not module or module in found:
            continue
        parent = module.rpartition(".")[0]
        waiting.append(parent)
        path = found[module] = _source_of(module, own_packages)
        if path:
            waiting += _imported_names(path.read_bytes(), module if path.stem == "__init__" else parent)
    return [path for _, path in sorted(found.items()) if path]


def source_digest(model: str) -> str:
    """Covers our package, the model's files and all that they import, and the user's code as it is loaded now."""
    classes = [kind for kind in registry.model_class(model).__mro__ if not kind.__module__.startswith("torch.")]
    own_packages = {_PACKAGE.name, classes[0].__module__.partition(".")[0]}

    def is_the_users(module: str) -> bool:
        if module.partition(".")[0] == _PACKAGE.name:
            return False
        return module == "__main__" or _source_of(module, own_packages) is not None

    files = _files([*_our_modules(), *(kind.__module__ for kind in classes)], own_packages)
    return digest(*files, *LoadedCode(is_the_users).of_classes(classes), version("recbole"))
