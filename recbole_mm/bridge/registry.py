"""The models that can be named: ours, those of other packages, and RecBole's general recommenders."""

import inspect
import sys
from functools import cache
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import recbole.data.dataset
import recbole.trainer
from recbole.model import general_recommender

from recbole_mm.bridge.builtin_models import FastLightGCN
from recbole_mm.data.shipped import PROPERTIES, shipped_models
from recbole_mm.errors import UserError, listing, suggestion

RECBOLE = Path(recbole.__file__).parent

_registered: dict[str, tuple[type, Path]] = {}


def register(model: type, defaults: str | Path | None = None) -> type:
    """Make a model known by its class name. Its defaults are in `<ClassName>.yaml` beside its source, unless given."""
    from recbole_mm.bridge.trainer import Trainer
    from recbole_mm.bridge.two_domains import open_dataset

    name = model.__name__
    if name.lower() in map(str.lower, builtin_names()):
        raise UserError(f"RecBole already has a model named {name}.")
    _registered[name] = model, Path(defaults or Path(inspect.getfile(model)).with_name(f"{name}.yaml"))
    module = module_from_spec(ModuleSpec(f"{general_recommender.__name__}.{name.lower()}", None))
    setattr(module, name, model)
    sys.modules[module.__name__] = module
    setattr(recbole.data.dataset, f"{name}Dataset", open_dataset)
    setattr(recbole.trainer, f"{name}Trainer", Trainer)
    return model


def register_installed() -> None:
    """Register the shipped models."""
    for name in shipped_models():
        register(
            getattr(import_module(f"recbole_mm.models.{name.lower()}"), name), PROPERTIES / "model" / f"{name}.yaml"
        )


@cache
def builtin_names() -> list[str]:
    """RecBole's general recommenders, some of which its package does not import."""
    modules = {path.stem for path in (RECBOLE / "model" / "general_recommender").glob("*.py")}
    return sorted(
        {path.stem for path in (RECBOLE / "properties" / "model").glob("*.yaml") if path.stem.lower() in modules}
        | {"Pop", "Random"}
    )


def is_ours(name: str) -> bool:
    return name in _registered


def model_names() -> list[str]:
    return [*_registered, *(point.name for point in _entry_points() if point.name not in _registered), *builtin_names()]


@cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group="recbole_mm.models")


def defaults_file(name: str) -> Path:
    return _registered[name][1] if is_ours(name) else RECBOLE / "properties" / "model" / f"{name}.yaml"


def model_class(name: str) -> Any:
    """The class that our entry points build for a name."""
    if not is_ours(name) and name in _entry_points().names:
        register(_entry_points()[name].load())
    if is_ours(name):
        return _registered[name][0]
    if name == "RaCT" or (name not in builtin_names() and defaults_file(name).is_file()):
        raise UserError(f"{name} is not a general recommender trained in one stage. Run it with RecBole's run_recbole.")
    if name not in builtin_names():
        raise UserError(
            f"There is no model {name!r}.{suggestion(name, model_names())} Known: {listing(model_names(), 60)}."
        )
    if name == "LightGCN":
        return FastLightGCN
    return getattr(import_module(f"{general_recommender.__name__}.{name.lower()}"), name)
