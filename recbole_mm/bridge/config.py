"""RecBole's `Config` with our layers of defaults, and without its hazards."""

import copy
import filecmp
import json
import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import recbole.config
from recbole.utils import ModelType, dataset_arguments

from recbole_mm.bridge import devices, distributed, fates, registry
from recbole_mm.bridge.settings import RunSettings
from recbole_mm.data.atomic import Dialect
from recbole_mm.data.files import read_yaml
from recbole_mm.data.layouts import detect_layout
from recbole_mm.data.publications import MissingDataset, publication
from recbole_mm.data.shipped import DATASET_CONFIGS, PROPERTIES, shipped_datasets
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.models.multimodal import MultimodalRecommender

DOMAINS = ("source", "target")

# Settings that RecBole reads but gives no default.
_OPTIONAL = dict.fromkeys(("model", "dataset", "encoding", "tail_ratio"))
_OF_ONE_DOMAIN = (
    *dataset_arguments,
    *("encoding", "inter_file_name", "inter_splitting_label", "rework_split_files", "valid_share"),
    *("items_with", "items_without", "modalities", "modality_columns", "modality_files", "extra_feature_rows"),
)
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


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings with `changes`, which also replace the domains' own values."""
    blocks = {name: block for name in ("source_domain", "target_domain") if (block := settings[name])}
    kept = {name: {k: v for k, v in block.items() if k not in changes} for name, block in blocks.items()}
    return {**settings, **kept, **changes}


def changed(config: Any, settings: Mapping[str, Any]) -> Any:
    """A copy of a config with other values, which are not checked."""
    result = copy.copy(config)
    result.final_config_dict = config.final_config_dict | dict(settings)
    return result


def dataset_folder(data_path: str | Path, dataset: str) -> Path:
    folder = Path(os.path.abspath(Path(data_path).expanduser() / dataset))
    return registry.RECBOLE / "dataset_example" / dataset if dataset == "ml-100k" and not folder.is_dir() else folder


def dataset_file(folder: Path) -> dict[str, Any]:
    """The content of a dataset's YAML: the one in its folder, or else the shipped one if that describes the folder."""
    if (path := folder / f"{folder.name}.yaml").is_file():
        content = read_yaml(path)
        is_prepared = isinstance(content.get("about"), dict) and "format" in content["about"]
        return ({"rework_split_files": True} if is_prepared else {}) | content
    own, bundled = (place / "ml-100k.item" for place in (folder, registry.RECBOLE / "dataset_example" / "ml-100k"))
    is_ours = not folder.is_dir() or not any(folder.iterdir()) or (own.is_file() and filecmp.cmp(own, bundled, False))
    return read_yaml(path) if is_ours and (path := DATASET_CONFIGS / path.name).is_file() else {}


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


def _model_defaults(model: str) -> dict[str, Any]:
    path = registry.defaults_file(model)
    return read_yaml(path) if registry.is_ours(model) or path.is_file() else {}


@cache
def _names_of_recboles_models() -> set[str]:
    paths = (registry.RECBOLE / "properties").glob("[mq]*/*.yaml")
    return {name for path in paths for name in read_yaml(path)}


def _for_model(content: Mapping[str, Any], model: str) -> dict[str, Any]:
    """A YAML's settings, with its block for this model on top and its blocks for other models left out."""
    block = content.get(model) or {}
    if not isinstance(block, dict):
        raise UserError(f"The block {model} of a config file must hold settings.")
    left_out = {*registry.model_names(), "about"}
    return merged(*({key: value for key, value in layer.items() if key not in left_out} for layer in (content, block)))


def stored_settings(config: Any) -> dict[str, Any]:
    """Any config's settings as plain data, from which `restore_config` makes an equal one."""
    settings = {key: value for key, value in config.final_config_dict.items() if key not in (*_DERIVED, *_NO_PICKLES)}
    settings["data_path"] = os.path.dirname(os.path.abspath(settings["data_path"]))
    if settings["train_neg_sample_args"]["distribution"] == "none":
        settings["train_neg_sample_args"] = None
    return json.loads(json.dumps(settings, default=str))


def _pair_of(folder: Path, layout: str | None) -> dict[str, str]:
    """In DisenCDR's layout, the folder a_b holds domain a, and b_a holds domain b."""
    other = "_".join(folder.name.split("_")[::-1])
    is_pair = layout == "disencdr" and folder.name.count("_") == 1 and other != folder.name
    is_pair = is_pair and (folder.with_name(other).is_dir() or publication(other) is not None)
    return {"source_domain": folder.name, "target_domain": other} if is_pair else {}


def _checked(settings: Mapping[str, Any]) -> RunSettings:
    return RunSettings.read(defaultdict(lambda: None, settings))


class PluginConfig(recbole.config.Config):
    """The later steps of RecBole's `Config`, for runs that are ours. A stock `Config` turns into one of these."""

    is_restored = False  # from stored settings, which need neither a dataset's YAML nor notices

    @staticmethod
    def claims(config: Any) -> bool:
        if registry.is_ours(config.model):
            return True
        folder = dataset_folder(config.external_config_dict.get("data_path") or "dataset", config.dataset)
        layout = detect_layout(folder, Dialect.of(config.external_config_dict))
        if layout in (None, "atomic"):
            return False
        if config.model not in registry.builtin_names():
            raise UserError(
                f"{config.model} reads RecBole's atomic files only, and {folder} is in the layout {layout!r}, which is "
                "read for general recommenders. `recbole-mm prepare` writes atomic files."
            )
        return True

    def _user_files(self) -> dict[str, dict[str, Any]]:
        return {"config_file_list": self.file_config_dict}

    def _notice(self, text: str, origin: str = "") -> None:
        if not self.is_restored:
            logger.warning("%s", f"{origin}: {text}" if origin else text)

    def _layer(self, origin: str, content: Mapping[str, Any]) -> dict[str, Any]:
        """One source's settings for this model, under our names. `origin` is a file's name, or else empty."""
        layer = _for_model(content, self.model) if origin else merged(content)
        for notice in fates.translate(layer, self.facts):
            self._notice(notice, origin)
        return layer

    def _get_final_config_dict(self) -> dict[str, Any]:
        model_file = _for_model(_model_defaults(self.model), self.model)
        base = merged(_OPTIONAL, self.internal_config_dict, read_yaml(PROPERTIES / "overall.yaml"), model_file)
        base.pop("search_space", None)
        self.facts = fates.Model(
            self.model,
            base,
            registry.is_ours(self.model),
            getattr(self.model_class, "takes_negatives", True),
            issubclass(self.model_class, MultimodalRecommender),
            self.model_class.type == ModelType.TRADITIONAL,
        )
        files = [self._layer(origin, content) for origin, content in self._user_files().items()]
        direct = self._layer("", merged(self.variable_config_dict, self.cmd_config_dict))
        self.folder = dataset_folder(str(merged(base, *files, direct)["data_path"]), self.dataset)
        own = {} if self.is_restored else self._layer(f"{self.dataset}.yaml", dataset_file(self.folder))
        chosen = merged(own, *files, direct)
        self.search_space = chosen.pop("search_space", {})

        layout = detect_layout(self.folder, Dialect.of(chosen))
        pair = _pair_of(self.folder, layout)
        kinds = ["two_domains" if (pair | chosen).get("source_domain") else None, layout]
        paths = [PROPERTIES / "layout" / f"{kind}.yaml" for kind in kinds]
        self.defaults = merged(base, *(read_yaml(path) for path in paths if path.is_file()), pair)
        fixed_batch = {"max_steps_per_epoch": None} if "train_batch_size" in chosen else {}
        settings = merged(self.defaults, fixed_batch, chosen)
        for notice in fates.without_idle(self.facts, settings, merged(self.defaults, own)):
            self._notice(notice)
        checked = _checked(settings)
        settings |= checked.model_dump() | _NO_PICKLES | {"data_path": str(self.folder.parent)}
        settings["valid_metric"] = checked.valid_metric or checked.metric_names()[0]
        if checked.log_wandb and not find_spec("wandb"):
            raise UserError("Setting log_wandb needs Weights & Biases: pip install wandb")

        # A file that repeats a default, as a run's config.yaml does, asks for nothing.
        unasked = merged(self.defaults, own)
        self.layers = [{name: value for name, value in file.items() if value != unasked.get(name)} for file in files]
        self.layers = [] if self.is_restored else [*self.layers, direct]
        if checked.source_domain and not self.is_restored:
            layers = [own, *self.layers]
            settings |= {f"{name}_domain": self._domain(f"{name}_domain", settings, layers) for name in DOMAINS}
        return settings

    def _domain(self, key: str, settings: dict[str, Any], layers: list[dict[str, Any]]) -> dict[str, Any]:
        """Where a domain is, and its data settings that differ from the run's. Its own YAML is the weakest layer."""
        place = {name: str(settings[key][name]) for name in ("dataset", "data_path") if name in settings[key]}
        folder = dataset_folder(place.get("data_path", settings["data_path"]), place["dataset"])
        values, last = {}, max((n for n, layer in enumerate(layers) if key in layer), default=-1)
        for name, value in self._layer(f"{folder.name}.yaml", dataset_file(folder)).items():
            if name in _OF_ONE_DOMAIN:
                values[name] = value
            elif value != settings.get(name) and name not in (
                *_model_defaults(self.model),
                "source_domain",
                "target_domain",
            ):
                self._notice(f"{name} has no effect: it is no setting of one domain.", f"{folder.name}.yaml")
        for position, layer in enumerate(layers):
            values |= {name: settings[name] for name in layer if name in _OF_ONE_DOMAIN}
            if position == last:
                block = self._layer(key, {name: value for name, value in settings[key].items() if name not in place})
                for name in block.keys() - set(_OF_ONE_DOMAIN):
                    raise UserError(
                        f"Setting {key}: {name!r} is not a setting of one domain.{suggestion(name, _OF_ONE_DOMAIN)}"
                    )
                values |= block
        values |= _checked(settings | values | {"train_neg_sample_args": None}).model_dump(include=set(values))
        return place | {name: value for name, value in values.items() if value != settings.get(name)}

    def given(self) -> set[str]:
        """The settings that the user asked for. The keys of `eval_args` have names such as "eval_args.order"."""
        names = {name for layer in self.layers for name in layer}
        keys = {key for layer in self.layers for key in layer.get("eval_args") or ()}
        usual = self.defaults["eval_args"]
        return names | {f"eval_args.{key}" for key in keys if self["eval_args"][key] != usual[key]}

    def sets_exact_epochs(self) -> bool:
        """Whether `epochs` came with `holdout` or over it. In a weaker layer it was meant as a limit."""
        for layer in reversed(self.layers):
            if "epochs" in layer or "holdout" in layer:
                return "epochs" in layer
        return False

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
        self.final_config_dict.update(device=devices.choose(self), single_spec=True, local_rank=0)
        if not self.is_restored and (notice := devices.unusable_gpu(self)):
            self._notice(notice)


class _LiteralConfig(recbole.config.Config):
    """Neither reads `sys.argv` nor evaluates strings."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return dict(config_dict)


class _StoredConfig(_LiteralConfig, PluginConfig):
    is_restored = True

    def _get_model_and_dataset(self, model: str | None, dataset: str | None) -> tuple[str, Any, str]:
        model, dataset = (
            given or self.external_config_dict.get(key) for key, given in (("model", model), ("dataset", dataset))
        )
        domains = [self.external_config_dict.get(f"{name}_domain") for name in DOMAINS]
        if not dataset and all(domains):  # as in RecBole-CDR
            dataset = "+".join(str(domain.get("dataset") if isinstance(domain, dict) else domain) for domain in domains)
        if not (model and dataset):
            raise UserError("Name a model and a dataset, as in --model=FREEDOM --dataset=ml-100k.")
        return str(model), registry.model_class(str(model)), str(dataset)


class Config(_StoredConfig):
    """The config of our own entry points, which also refuses settings that it does not know."""

    is_restored = False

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
            models = (_model_defaults(model) for model in registry.model_names() if registry.is_ours(model))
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
            self.model_class.settings_class.read(defaultdict(lambda: None, settings))
        else:
            for name, default in _model_defaults(self.model).items():
                if isinstance(default, int | float) and not (
                    isinstance(settings[name], int | float) and settings[name] >= min(default, 0)
                ):
                    raise UserError(f"Setting {name}={settings[name]!r}: {self.model} needs a value like {default!r}.")
        return settings

    def knows(self, name: str) -> bool:
        return name in self.facts.defaults


def migrated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings of format 1, as those that give the same data and the same model now."""
    if "rework_split_files" in settings:
        return dict(settings)

    def of_folder(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        columns = "*" if values["load_col"] is None else values["load_col"].get("inter") or []
        if values["rm_dup_inter"] and columns != "*":
            columns = [*columns, values["TIME_FIELD"]]
        has_text_files = detect_layout(folder, Dialect()) in ("disencdr", "lightgcn")
        return {"load_col": {"inter": columns}} | ({"benchmark_filename": ["train", "test"]} if has_text_files else {})

    result = {**settings, "rework_split_files": True, "extra_feature_rows": "last", "unload_col": None}
    for key in [f"{name}_domain" for name in DOMAINS if settings["source_domain"]]:
        folder = dataset_folder(settings[key].get("data_path", settings["data_path"]), settings[key]["dataset"])
        own = {name: value for name, value in dataset_file(folder).items() if name in dataset_arguments}
        result[key] = own | settings[key] | of_folder({**settings, **own, **settings[key]}, folder)
    return result | of_folder(settings, dataset_folder(settings["data_path"], settings["dataset"]))


def restore_config(settings: Mapping[str, Any]) -> Any:
    """Rebuild the config that `stored_settings` described."""
    was_ours = "split_seed" in settings
    kept = {key: value for key, value in (migrated(settings) if was_ours else settings).items() if key not in _DERIVED}
    return (_StoredConfig if was_ours else _LiteralConfig)(config_dict=merged(kept, _NO_PICKLES))
