"""RecBole's `Config` with our layers of defaults, and without its hazards."""

import copy
import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import recbole.config
import torch

from recbole_mm.bridge import distributed, registry
from recbole_mm.bridge.settings import RunSettings
from recbole_mm.data.files import read_yaml
from recbole_mm.data.layouts import detect_layout
from recbole_mm.data.publications import MissingDataset, publication
from recbole_mm.data.shipped import DATASET_CONFIGS, PROPERTIES, shipped_datasets
from recbole_mm.errors import UserError, listing, suggestion

# Settings that RecBole reads but gives no default.
_OPTIONAL = ("model", "dataset", "encoding", "tail_ratio")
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
_NOT_SETTINGS = ("about", "search_space")
# RecBole unpickles whatever it finds at these paths, however stale. Nothing can exist below the null device.
_NO_PICKLES = {
    "save_dataset": False,
    "save_dataloaders": False,
    "dataset_save_path": os.path.join(os.devnull, "none"),
    "dataloaders_save_path": os.path.join(os.devnull, "none"),
}

logger = logging.getLogger(__name__)


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. `eval_args` merges key by key, so that naming a mode keeps the split."""
    result: dict[str, Any] = {}
    for layer in layers:
        old, new = result.get("eval_args"), layer.get("eval_args")
        result.update(copy.deepcopy(dict(layer)))
        if isinstance(old, dict) and isinstance(new, dict):
            result["eval_args"] = old | result["eval_args"]
    return result


def changed(config: Any, settings: Mapping[str, Any]) -> Any:
    """A copy of a config with other values, which are not checked."""
    result = copy.copy(config)
    result.final_config_dict = config.final_config_dict | dict(settings)
    return result


def dataset_folder(data_path: str | Path, dataset: str) -> Path:
    folder = Path(os.path.abspath(Path(data_path).expanduser() / dataset))
    return registry.RECBOLE / "dataset_example" / dataset if dataset == "ml-100k" and not folder.is_dir() else folder


def dataset_file(folder: Path) -> dict[str, Any]:
    """The content of a dataset's YAML: the one in its folder, or else the shipped one."""
    paths = (folder / f"{folder.name}.yaml", DATASET_CONFIGS / f"{folder.name}.yaml")
    return next((read_yaml(path) for path in paths if path.is_file()), {})


def require_folder(folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()):
        return
    if published := publication(folder.name):
        raise MissingDataset.at(folder, published)
    here = sorted(path.name for path in folder.parent.glob("*") if path.is_dir())
    hint = suggestion(folder.name, here) or suggestion(folder.name, shipped_datasets())
    raise UserError(
        f"There is no dataset {folder.name!r} in {folder.parent}.{hint} That folder, data_path, holds: {listing(here)}."
    )


@cache
def _model_defaults(model: str) -> dict[str, Any]:
    path = registry.defaults_file(model)
    return read_yaml(path) if registry.is_ours(model) or path.is_file() else {}


def _for_model(content: Mapping[str, Any], model: str) -> dict[str, Any]:
    """A YAML's settings, with its block for this model on top and its blocks for other models left out."""
    block = content.get(model) or {}
    if not isinstance(block, dict):
        raise UserError(f"The block {model} of a config file must hold settings.")
    left_out = {*registry.model_names(), *_NOT_SETTINGS}
    return merged(*({key: value for key, value in layer.items() if key not in left_out} for layer in (content, block)))


def stored_settings(config: Any) -> dict[str, Any]:
    """Any config's settings as plain data, from which `restore_config` makes an equal one."""
    settings = {key: value for key, value in config.final_config_dict.items() if key not in (*_DERIVED, *_NO_PICKLES)}
    settings["data_path"] = os.path.dirname(os.path.abspath(settings["data_path"]))
    if settings["train_neg_sample_args"]["distribution"] == "none":
        settings["train_neg_sample_args"] = None
    return json.loads(json.dumps(settings, default=str))


class PluginConfig(recbole.config.Config):
    """The later steps of RecBole's `Config`, for runs that are ours. A stock `Config` turns into one of these."""

    @staticmethod
    def claims(config: Any) -> bool:
        if config.model not in registry.builtin_names():
            return registry.is_ours(config.model)
        folder = dataset_folder(config.external_config_dict.get("data_path", "dataset"), config.dataset)
        return detect_layout(folder) in ("mmrec", "disencdr")

    def _user_layers(self) -> list[dict[str, Any]]:
        return [_for_model(self.file_config_dict, self.model), self.variable_config_dict, self.cmd_config_dict]

    def _get_final_config_dict(self) -> dict[str, Any]:
        user = merged(*self._user_layers())
        self.folder = dataset_folder(user.get("data_path", "dataset"), self.dataset)
        layout = detect_layout(self.folder)
        self.dataset_settings = _for_model(dataset_file(self.folder), self.model)
        pair = {}
        if layout == "disencdr" and self.folder.name.count("_") == 1:  # a_b holds domain a, and b_a holds domain b
            pair = {"source_domain": self.dataset, "target_domain": "_".join(self.folder.name.split("_")[::-1])}
        kinds = ["two_domains" if merged(pair, self.dataset_settings, user).get("source_domain") else None, layout]
        self.defaults = merged(
            self.internal_config_dict,
            read_yaml(PROPERTIES / "overall.yaml"),
            _for_model(_model_defaults(self.model), self.model),
            *(read_yaml(path) for kind in kinds if (path := PROPERTIES / "layout" / f"{kind}.yaml").is_file()),
            pair,
        )
        chosen = merged(self.dataset_settings, user)
        fixed_batch = {"max_steps_per_epoch": None} if "train_batch_size" in chosen else {}
        settings = merged(self.defaults, fixed_batch, chosen, _NO_PICKLES)
        checked = RunSettings.read(defaultdict(lambda: None, settings))
        settings |= checked.model_dump()
        settings["valid_metric"] = checked.valid_metric or checked.metric_names()[0]
        return settings | {"data_path": str(self.folder.parent)}

    def _set_default_parameters(self) -> None:
        try:
            super()._set_default_parameters()
        except (NotImplementedError, RuntimeError) as error:
            raise UserError(f"Settings metrics and eval_args: {error}") from error
        self["data_path"] = str(self.folder)

    def _init_device(self) -> None:
        """Choose among the visible GPUs. RecBole overwrites CUDA_VISIBLE_DEVICES and ignores `use_gpu`."""
        if "local_rank" in self.final_config_dict:
            self.final_config_dict.update(distributed.join(self))
            return
        gpu, device = str(self["gpu_id"]), torch.device("cpu")
        if self["use_gpu"] and gpu not in ("", "None") and torch.cuda.is_available():
            if gpu not in map(str, range(torch.cuda.device_count())):
                raise UserError(f"Setting gpu_id={gpu!r}: the visible GPUs are 0 to {torch.cuda.device_count() - 1}.")
            device = torch.device("cuda", int(gpu))
        self.final_config_dict.update(device=device, single_spec=True, local_rank=0)


class _LiteralConfig(recbole.config.Config):
    """Neither reads `sys.argv` nor evaluates strings."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return dict(config_dict)


class _StoredConfig(_LiteralConfig, PluginConfig):
    def _get_model_and_dataset(self, model: str | None, dataset: str | None) -> tuple[str, Any, str]:
        model, dataset = (
            given or self.external_config_dict.get(key) for key, given in (("model", model), ("dataset", dataset))
        )
        if not (model and dataset):
            raise UserError("Name a model and a dataset, as in --model=FREEDOM --dataset=ml-100k.")
        return str(model), registry.model_class(str(model)), str(dataset)


class Config(_StoredConfig):
    """The config of our own entry points, which also refuses settings that it does not know."""

    def _load_config_files(self, file_list: Sequence[str | Path] | None) -> dict[str, Any]:
        self.files = {Path(path): read_yaml(Path(path)) for path in file_list or ()}
        return merged(*self.files.values())

    def _user_layers(self) -> list[dict[str, Any]]:
        return [*(_for_model(content, self.model) for content in self.files.values()), self.variable_config_dict]

    def _get_final_config_dict(self) -> dict[str, Any]:
        settings = super()._get_final_config_dict()
        self._check_names(self.variable_config_dict, None)
        self._check_names(self.dataset_settings, f"{self.dataset}.yaml")
        for path, content in self.files.items():
            self._check_names(_for_model(content, self.model), str(path))
        if registry.is_ours(self.model):
            self.model_class.settings_class.read(defaultdict(lambda: None, settings))
        else:
            for name, default in _model_defaults(self.model).items():
                if isinstance(default, int | float) and not (
                    isinstance(settings[name], int | float) and settings[name] >= min(default, 0)
                ):
                    raise UserError(f"Setting {name}={settings[name]!r}: {self.model} needs a value like {default!r}.")
        return settings

    def is_given(self, name: str) -> bool:
        """Whether the user set it, rather than one of the layers of defaults."""
        return any(name in layer for layer in self._user_layers())

    def knows(self, name: str) -> bool:
        return name in self.defaults or name in _OPTIONAL

    def _check_names(self, names: Iterable[str], file: str | None) -> None:
        """A file may serve several models, so there another model's setting is only reported."""
        for name in names:
            if self.knows(name):
                continue
            if file and any(name in _model_defaults(model) for model in registry.model_names()):
                logger.warning("%s: %s has no setting %s.", file, self.model, name)
                continue
            hint = suggestion(name, [*self.defaults, *_OPTIONAL, *(registry.model_names() if file else ())])
            raise UserError(f"{f'{file}: ' if file else ''}{self.model} has no setting {name!r}.{hint}")


def restore_config(settings: Mapping[str, Any]) -> Any:
    """Rebuild the config that `stored_settings` described."""
    was_ours = "split_seed" in settings
    kept = {key: value for key, value in settings.items() if key not in _DERIVED}
    return (_StoredConfig if was_ours else _LiteralConfig)(config_dict=merged(kept, _NO_PICKLES))
