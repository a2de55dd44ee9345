"""The models that can be named: ours, those of other packages, and RecBole's general recommenders."""

import inspect
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import recbole.data.dataset
import recbole.trainer

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.files import read_yaml
from recbole_mm.models.baselines.sequential import SEQUENTIAL
from recbole_mm.models.contract import Model
from recbole_mm.models.recboles import recboles_model

RECBOLE = Path(recbole.__file__).parent

_registered: dict[str, tuple[type[Model], Path]] = {}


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
    return [
        *_registered,
        *(point.name for point in _entry_points() if point.name not in _registered),
        *builtin_names(),
        *SEQUENTIAL,
    ]


@cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group="recbole_mm.models")


def add(model: type[Model], defaults: str | Path | None = None) -> None:
    """Know a model by its class name."""
    name = model.__name__
    if name.lower() in map(str.lower, builtin_names()):
        raise UserError(f"RecBole already has a model named {name}.")
    _registered[name] = model, Path(defaults or Path(inspect.getfile(model)).with_name(f"{name}.yaml"))


def defaults_file(name: str) -> Path:
    return _registered[name][1] if is_ours(name) else RECBOLE / "properties" / "model" / f"{name}.yaml"


def defaults(name: str) -> dict[str, Any]:
    """The content of a model's YAML."""
    content = read_yaml(path) if (path := defaults_file(name)).is_file() or is_ours(name) else {}
    return content | ({"train_neg_sample_args": None, "train_batch_size": 512} if name in SEQUENTIAL else {})


def model_class(name: str) -> type[Model]:
    """The class that our entry points build for a name."""
    if not is_ours(name) and name in _entry_points().names:
        add(_entry_points()[name].load())
    if is_ours(name):
        return _registered[name][0]
    if name in SEQUENTIAL:
        return SEQUENTIAL[name]
    if name == "RaCT" or (name not in builtin_names() and defaults_file(name).is_file()):
        raise UserError(
            f"{name} is neither a general recommender trained in one stage, SASRec nor GRU4Rec. "
            "Run it with RecBole's run_recbole."
        )
    if name not in builtin_names():
        raise UserError(
            f"There is no model {name!r}.{suggestion(name, model_names())} Known: {listing(model_names(), 60)}."
        )
    return recboles_model(name)
