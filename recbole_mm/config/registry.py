"""The models that can be named: ours, those of other packages, and RecBole's general and sequential recommenders."""

import inspect
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import recbole.data.dataset
import recbole.trainer

from recbole_mm.config import model_files
from recbole_mm.config.merging import merged
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.files import read_yaml
from recbole_mm.io.shipped import shipped_models
from recbole_mm.models.baselines.sequential import ADAPTED, REFUSED
from recbole_mm.models.completeness import check_class
from recbole_mm.models.contract import Model
from recbole_mm.models.recboles import recboles_model

RECBOLE = Path(recbole.__file__).parent
NAMESAKES = {"SASRec": "RecBoleSASRec"}
"""Our models that have the name of one of RecBole's, with what our entry points call that one. RecBole's keep it."""

_OF_SEQUENTIAL_MODELS = {"train_neg_sample_args": None, "train_batch_size": 512}  # they draw their own negatives
_registered: dict[str, tuple[type[Model], Path | dict[str, Any]]] = {}  # with its own YAML, or all its defaults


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
        *ADAPTED,
    ]


@cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group="recbole_mm.models")


def add(model: type[Model], defaults: str | Path | dict[str, Any] | None = None) -> None:
    """Know a model by its class name."""
    name = model.__name__
    if name.lower() in map(str.lower, builtin_names()):
        raise UserError(f"RecBole already has a model named {name}.")
    if isinstance(defaults, str | Path) and not Path(defaults).is_file():
        raise UserError(f"{defaults}, the defaults of {name}, is not a file.")
    _registered[name] = model, defaults if isinstance(defaults, dict) else Path(defaults or _yaml_beside(model))


def _yaml_beside(model: type) -> Path:
    """A class that was typed into a notebook has no file, so its YAML is looked for in the working folder."""
    source = getattr(inspect.getmodule(model), "__file__", None)
    return Path(source or "notebook").absolute().with_name(f"{model.__name__}.yaml")


def resolved(given: str | type[Model]) -> str:
    """The name of a model that a user gave. A class, or FILE.py:Class, is made known first, which runs that file."""
    if isinstance(given, type):
        model = given
    elif (source := model_files.named_in(str(given))) is not None:
        model = model_files.load(*source)
    else:
        return str(given)
    if _registered.get(model.__name__, [None])[0] is not model:
        if model.__name__ in shipped_models():
            raise UserError(f"{model.__name__} is the name of a model of recbole_mm. Give your class another.")
        check_class(model)
        add(model)
    return model.__name__


def _layers(model: type[Model]) -> Iterator[dict[str, Any]]:
    """For each class from the root down, the defaults that its `settings_class` declares, and then its YAML."""
    files = {kind: path for kind, path in _registered.values() if isinstance(path, Path)}
    seen: set[type] = set()
    if model.is_sequential:
        yield _OF_SEQUENTIAL_MODELS
    for kind in (kind for kind in model.__mro__[::-1] if issubclass(kind, Model)):
        new = [base for base in kind.settings_class.__mro__ if base not in seen]
        seen.update(new)
        yield {
            name: field.get_default(call_default_factory=True)
            for name, field in kind.settings_class.model_fields.items()
            if not field.is_required() and any(name in inspect.get_annotations(base) for base in new)
        }
        if (path := files.get(kind) or _yaml_beside(kind)).is_file():
            yield read_yaml(path)


def defaults(name: str) -> dict[str, Any]:
    """A model's defaults and its search space. A subclass inherits those that it does not give."""
    if is_ours(name):
        model, own = _registered[name]
        return merged(own) if isinstance(own, dict) else merged(*_layers(model))
    content = read_yaml(path) if (path := _recboles_yaml(name)).is_file() else {}
    if name in ADAPTED:  # the adapter applies a model's transform, so the loader must not
        return content | _OF_SEQUENTIAL_MODELS | {"transform": None}
    return content


def _recboles_yaml(name: str) -> Path:
    recboles_names = {ours: theirs for theirs, ours in NAMESAKES.items()}
    return RECBOLE / "properties" / "model" / f"{recboles_names.get(name, name)}.yaml"


def model_class(name: str) -> type[Model]:
    """The class that our entry points build for a name."""
    if not is_ours(name) and name in _entry_points().names:
        add(_entry_points()[name].load())
    if is_ours(name):
        return _registered[name][0]
    if name in ADAPTED:
        return ADAPTED[name]
    if name in REFUSED:
        raise UserError(f"{name} cannot run here, only with RecBole's run_recbole: {REFUSED[name]}.")
    if name == "RaCT" or (name not in builtin_names() and _recboles_yaml(name).is_file()):
        raise UserError(
            f"{name} is neither a general recommender trained in one stage nor a sequential one. "
            "Run it with RecBole's run_recbole."
        )
    if name not in builtin_names():
        raise UserError(
            f"There is no model {name!r}.{suggestion(name, model_names())} Name one of your own as in "
            f"--model=my_model.py:{name}. Known: {listing(model_names(), 70)}."
        )
    return recboles_model(name)
