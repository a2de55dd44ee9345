"""The configs of our own entry points: the user's, and those that are stored and restored."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import recbole.config

from recbole_mm.config import registry
from recbole_mm.config.layers import NO_PICKLES, RunConfig
from recbole_mm.config.merging import merged
from recbole_mm.errors import UserError, suggestion
from recbole_mm.io.domains import PAIR
from recbole_mm.io.files import read_yaml
from recbole_mm.models.completeness import check_defaults
from recbole_mm.models.contract import Model

_OF_A_PROCESS = ("local_rank", "world_size", "ip", "port", "offset")  # RecBole's own launcher sets them

_DERIVED = (
    "MODEL_TYPE",
    "MODEL_INPUT_TYPE",
    "eval_type",
    "valid_neg_sample_args",
    "test_neg_sample_args",
    "device",
    "single_spec",
    "local_rank",
)


@cache
def _names_of_recboles_models() -> set[str]:
    paths = (registry.RECBOLE / "properties").glob("[mq]*/*.yaml")
    return {name for path in paths for name in read_yaml(path)}


def stored_settings(config: recbole.config.Config) -> dict[str, Any]:
    """Any config's settings as plain data, from which `restore_config` makes an equal one."""
    settings = {key: value for key, value in config.final_config_dict.items() if key not in (*_DERIVED, *NO_PICKLES)}
    settings["data_path"] = os.path.dirname(os.path.abspath(settings["data_path"]))
    if settings["train_neg_sample_args"]["distribution"] == "none":
        settings["train_neg_sample_args"] = None
    return json.loads(json.dumps(settings, default=str))


class _LiteralConfig(recbole.config.Config):
    """Neither reads `sys.argv` nor evaluates strings."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return dict(config_dict)


class _StoredConfig(_LiteralConfig, RunConfig):
    is_restored = True

    def _get_model_and_dataset(self, model: str | None, dataset: str | None) -> tuple[str, type[Model], str]:
        model, dataset = (
            given or self.external_config_dict.get(key) for key, given in (("model", model), ("dataset", dataset))
        )
        domains = [self.external_config_dict.get(f"{name}_domain") for name in PAIR]
        if not dataset and all(domains):  # as in RecBole-CDR
            dataset = "+".join(str(domain.get("dataset") if isinstance(domain, dict) else domain) for domain in domains)
        if not (model and dataset):
            raise UserError("Name a model and a dataset, as in --model=FREEDOM --dataset=ml-100k.")
        return str(model), registry.model_class(str(model)), str(dataset)


class UserConfig(_StoredConfig):
    """The config of our own entry points, which also refuses settings that it does not know."""

    is_restored = False

    def _get_model_and_dataset(self, model: str | None, dataset: str | None) -> tuple[str, type[Model], str]:
        """A config file cannot name a Python file, since it may come from somebody else's run folder."""
        given = model or self.variable_config_dict.get("model")
        return super()._get_model_and_dataset(given and registry.resolved(given), dataset)

    def _load_config_files(self, file_list: Sequence[str | Path] | None) -> dict[str, Any]:
        self.files = {str(path): read_yaml(Path(path)) for path in file_list or ()}
        return merged(*self.files.values())

    def _load_internal_config_dict(self, model: str, model_class: type, dataset: str) -> None:
        super()._load_internal_config_dict(model, model_class, dataset)
        self.internal_config_dict["checkpoint_dir"] = "runs"

    def _user_files(self) -> dict[str, dict[str, Any]]:
        return self.files

    def _layer(self, origin: str, content: Mapping[str, Any]) -> dict[str, Any]:
        """A file may serve several models, so there another model's setting is only reported."""
        layer = super()._layer(origin, content)
        for name in [name for name in layer if not self.knows(name) and name != "search_space"]:
            models = (registry.defaults(model) for model in registry.model_names() if registry.is_ours(model))
            is_known = name in _names_of_recboles_models() or name in _OF_A_PROCESS or any(name in m for m in models)
            if not (origin and is_known):
                hint = suggestion(name, [*self.facts.defaults, *(registry.model_names() if origin else ())])
                raise UserError(f"{f'{origin}: ' if origin else ''}{self.model} has no setting {name!r}.{hint}")
            self._notice(f"{name} has no effect: {self.model} has no such setting.", origin)
            del layer[name]
        return layer

    def _get_final_config_dict(self) -> dict[str, Any]:
        settings = super()._get_final_config_dict()
        if registry.is_ours(self.model):
            check_defaults(self.model_class, self.facts.defaults)
            self.model_class.settings_class.read(defaultdict(lambda: None, settings))
        else:
            for name, default in registry.defaults(self.model).items():
                if isinstance(default, int | float) and not (
                    isinstance(settings[name], int | float) and settings[name] >= min(default, 0)
                ):
                    raise UserError(f"Setting {name}={settings[name]!r}: {self.model} needs a value like {default!r}.")
        return settings

    def knows(self, name: str) -> bool:
        return name in self.facts.defaults


def restore_config(settings: Mapping[str, Any]) -> RunConfig:
    """Rebuild the config that `stored_settings` described."""
    was_ours = "split_seed" in settings
    kept = {key: value for key, value in settings.items() if key not in _DERIVED}
    return (_StoredConfig if was_ours else _LiteralConfig)(config_dict=merged(kept, NO_PICKLES))
