"""What a comparison covers: its datasets, its models and its further studies. One YAML file can hold all of it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from recbole_mm.config import model_files, registry
from recbole_mm.config.merging import Values
from recbole_mm.config.settings import Listed
from recbole_mm.config.tunable import PATHS
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.files import comma_list, read_yaml


def _by_name(datasets: Any) -> Any:
    """Each dataset with its own settings. What has no such form is left for pydantic to refuse."""
    if isinstance(datasets, dict):
        return {str(name): own or {} for name, own in datasets.items()}
    names = comma_list(datasets) if isinstance(datasets, str) else datasets
    if isinstance(names, list | tuple) and len(set(map(str, names))) == len(names):
        return {str(name): {} for name in names}
    return datasets


class Experiment(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())

    models: Annotated[list[Any], Listed] = []
    datasets: Annotated[dict[str, Values], BeforeValidator(_by_name)] = {}  # each with its own settings
    reference: str | None = None
    seeds: Annotated[list[Any], Listed] = [1, 2, 3]
    settings: Values = {}
    config_files: Annotated[list[Path], Listed] = []
    num_samples: int | None = None
    ablate: bool = False
    variants: dict[str, Values] = {}  # a name, with a `model` and its other settings
    sensitivity: list[Values] = []  # a `model`, and the values of one or two settings
    new_items: Annotated[float, Field(gt=0, lt=1)] | None = None
    missing_modalities: dict[str, Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Listed]] = {}
    output_dir: Path | None = None

    @classmethod
    def read(cls, source: str | Path | Mapping[str, Any] | None, **given: Any) -> Self:
        """From a file or its content. What is `given` wins, setting by setting."""
        is_file = isinstance(source, str | Path)
        content = read_yaml(Path(source)) if isinstance(source, str | Path) else dict(source or {})
        where = f"{source}: " if is_file else ""
        if unknown := [name for name in content if name not in cls.model_fields]:
            name = unknown[0]
            raise UserError(
                f"{where}there is no key {name!r}.{suggestion(str(name), cls.model_fields)} A run's settings go under "
                f"`settings`. The keys: {listing(cls.model_fields, 20)}."
            )
        try:
            stored = cls.model_validate(content)
            if is_file:
                stored._place_beside(Path(str(source)).absolute())
            chosen = {name: value for name, value in given.items() if value not in (None, False, (), [], {})}
            return cls.model_validate(vars(stored) | chosen | {"settings": _over(stored.settings, given["settings"])})
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{where}{'.'.join(map(str, fault['loc']))}={fault['input']!r}: {fault['msg']}.") from error

    def _place_beside(self, file: Path) -> None:
        """Paths in a file are relative to it, and its output has its name."""
        self.output_dir = file.parent / (self.output_dir or file.stem)
        self.config_files = [file.parent / path for path in self.config_files]
        self.models = [str(file.parent / m) if model_files.named_in(str(m)) else m for m in self.models]
        for layer in (self.settings, *self.datasets.values()):
            layer |= {name: str(file.parent / os.path.expanduser(layer[name])) for name in PATHS if layer.get(name)}

    def resolve(self) -> None:
        """Load the models, and check that each study names one of them."""
        self.models = [registry.resolved(model) for model in self.models]
        if self.reference and (source := model_files.named_in(self.reference)):
            self.reference = source[1]
        for name, values in (("models", self.models), ("seeds", self.seeds)):
            if not values or len(set(map(str, values))) < len(values):
                raise UserError(f"{name}={','.join(map(str, values))}: name one or more, each once.")
        if not all(isinstance(seed, int) and 0 <= seed < 2**32 for seed in self.seeds):
            raise UserError(f"seeds={','.join(map(str, self.seeds))}: a seed is a whole number from 0 to 2^32 - 1.")
        for name in ("model", "seed"):
            if name in self.settings:
                raise UserError(f"compare takes {name}s, not {name}.")
        for study in (*self.variants.values(), *self.sensitivity):
            study.setdefault("model", self.reference)
            if study["model"] not in self.models:
                raise UserError(f"A variant or a sweep needs a `model` among {listing(self.models)}, or a reference.")
        for sweep in self.sensitivity:
            ranges = [values for name, values in sweep.items() if name != "model"]
            if len(ranges) not in (1, 2) or not all(isinstance(values, list) and values for values in ranges):
                raise UserError(f"sensitivity: give one or two settings, each with a list of values, not {sweep}.")


def _over(stored: Values, given: Values) -> Values:
    """A model's block merges key by key."""
    blocks = {
        name
        for name in stored.keys() & given.keys()
        if isinstance(stored[name], dict) and isinstance(given[name], dict)
    }
    return stored | given | {name: stored[name] | given[name] for name in blocks}
