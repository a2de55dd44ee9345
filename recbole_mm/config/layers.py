"""RecBole's `Config` with our layers of defaults, and without its hazards."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import recbole.config
from recbole.utils import dataset_arguments

from recbole_mm.config import devices, fates, registry
from recbole_mm.config.folders import dataset_file, dataset_folder, pair_of
from recbole_mm.config.merging import changed, merged
from recbole_mm.config.settings import RunSettings
from recbole_mm.errors import UserError, suggestion
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.domains import PAIR
from recbole_mm.io.files import read_yaml
from recbole_mm.io.layouts import detect_layout
from recbole_mm.io.shipped import PROPERTIES
from recbole_mm.models.contract import Model

# Settings that RecBole reads but gives no default.
_OPTIONAL = dict.fromkeys(("model", "dataset", "encoding", "tail_ratio"))
_OF_ONE_DOMAIN = (
    *dataset_arguments,
    *("encoding", "inter_file_name", "inter_splitting_label", "rework_split_files", "valid_share"),
    *("items_with", "items_without", "modalities", "modality_columns", "modality_files", "extra_feature_rows"),
)
# RecBole unpickles whatever it finds at these paths, however stale. Nothing can exist below the null device.
NO_PICKLES = {
    "save_dataset": False,
    "save_dataloaders": False,
    "dataset_save_path": os.path.join(os.devnull, "none"),
    "dataloaders_save_path": os.path.join(os.devnull, "none"),
}
# Settings that every run needs, but that a model may leave unset in its defaults and choose for the data.
_MAY_BE_UNSET: dict[str, Any] = {
    "epochs": 300,
    "eval_step": 1,
    "stopping_step": 10,
    "train_batch_size": 2048,
    "batch_by_user": False,
}
_MAY_BE_UNSET |= {"learning_rate": 0.001, "weight_decay": 0.0}

logger = logging.getLogger(__name__)


def _for_model(content: Mapping[str, Any], model: str) -> dict[str, Any]:
    """A YAML's settings, with its block for this model on top and its blocks for other models left out."""
    block = content.get(model) or {}
    if not isinstance(block, dict):
        raise UserError(f"The block {model} of a config file must hold settings.")
    left_out = {*registry.model_names(), "about"}
    return merged(*({key: value for key, value in layer.items() if key not in left_out} for layer in (content, block)))


def _checked(settings: Mapping[str, Any]) -> RunSettings:
    """Those that are left for the model to choose are checked with RecBole's defaults in their place."""
    stand_ins = {name: value for name, value in _MAY_BE_UNSET.items() if settings[name] is None}
    return RunSettings.read(defaultdict(lambda: None, {**settings, **stand_ins}))


class RunConfig(recbole.config.Config):
    """The later steps of RecBole's `Config`, for runs that are ours. A stock `Config` turns into one of these."""

    model: str
    model_class: type[Model]
    is_restored = False  # from stored settings, which need neither a dataset's YAML nor notices

    @staticmethod
    def claims(config: recbole.config.Config) -> bool:
        if registry.is_ours(config.model) and config.model not in registry.NAMESAKES:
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
        model_file = _for_model(registry.defaults(self.model), self.model)
        base = merged(_OPTIONAL, self.internal_config_dict, read_yaml(PROPERTIES / "overall.yaml"), model_file)
        base.pop("search_space", None)
        self.model_class = registry.model_class(self.model)
        self.facts = fates.Subject(self.model, self.model_class, base, registry.is_ours(self.model))
        files = [self._layer(origin, content) for origin, content in self._user_files().items()]
        direct = self._layer("", merged(self.variable_config_dict, self.cmd_config_dict))
        self.folder = dataset_folder(str(merged(base, *files, direct)["data_path"]), self.dataset)
        own = {} if self.is_restored else self._layer(f"{self.dataset}.yaml", dataset_file(self.folder))
        chosen = merged(own, *files, direct)
        self.search_space = chosen.pop("search_space", {})

        layout = detect_layout(self.folder, Dialect.of(chosen))
        pair = pair_of(self.folder, layout)
        kinds = ["two_domains" if (pair | chosen).get("source_domain") else None, layout]
        kinds += ["cold_start"] if kinds[0] and chosen.get("cold_start_share") else []
        paths = [PROPERTIES / "layout" / f"{kind}.yaml" for kind in kinds]
        self.defaults = merged(base, *(read_yaml(path) for path in paths if path.is_file()), pair)
        if chosen.get("new_item_share"):
            self.defaults = merged(self.defaults, {"protocol": "paper", "eval_args": {"mode": "full"}})
        fixed_batch = {"max_steps_per_epoch": None} if "train_batch_size" in chosen else {}
        settings = merged(self.defaults, fixed_batch, chosen)
        for notice in fates.without_idle(self.facts, settings, merged(self.defaults, own)):
            self._notice(notice)
        if settings["protocol"] == "time" and settings["eval_args"].get("split", "auto") != "auto":
            self._notice("eval_args.split replaces the split by time, so the protocol is recbole.")
            settings["protocol"] = "recbole"
        if (settings["cold_start_share"] or settings["new_item_share"]) and settings["protocol"] != "paper":
            self._notice(f"Users or items are held out whole, so the protocol is paper, not {settings['protocol']}.")
            settings["protocol"] = "paper"
        checked = _checked(settings)
        unset = {name for name in _MAY_BE_UNSET if settings[name] is None}
        for name in sorted(unset - {name for name, value in self.defaults.items() if value is None}):
            raise UserError(f"Setting {name}=None: {self.model} needs a value, such as {self.defaults[name]}.")
        self.filled: dict[str, Any] = {}
        settings |= checked.model_dump(exclude=unset) | NO_PICKLES | {"data_path": str(self.folder.parent)}
        settings["valid_metric"] = checked.valid_metric or checked.metric_names()[0]
        if checked.log_wandb and not find_spec("wandb"):
            raise UserError("Setting log_wandb needs Weights & Biases: pip install wandb")

        # A file that repeats a default, as a run's config.yaml does, asks for nothing.
        unasked = merged(self.defaults, own)
        self.layers = [{name: value for name, value in file.items() if value != unasked.get(name)} for file in files]
        self.layers = [] if self.is_restored else [*self.layers, direct]
        for layer in self.layers if checked.holdout == "none" else ():
            # In a weaker layer than `holdout`, `epochs` was meant as a limit.
            if layer.keys() & {"epochs", "holdout", "exact_epochs"}:
                settings["exact_epochs"] = checked.exact_epochs if "exact_epochs" in layer else "epochs" in layer
        if checked.source_domain and not self.is_restored:
            layers = [own, *self.layers]
            settings |= {f"{name}_domain": self._domain(f"{name}_domain", settings, layers) for name in PAIR}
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
                *registry.defaults(self.model),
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

    def fill(self, chosen: Mapping[str, Any]) -> None:
        """Take the `chosen` values of the settings that are unset, or that the user has left at their default."""
        for name, value in chosen.items():
            is_left_alone = self[name] is None or (self[name] == self.defaults.get(name) and name not in self.given())
            if is_left_alone and value != self[name]:
                self[name] = value
                self.filled = self.filled | {name: value}

    def given(self) -> set[str]:
        """The settings that the user asked for. The keys of `eval_args` have names such as "eval_args.order"."""
        names = {name for layer in self.layers for name in layer}
        keys = {key for layer in self.layers for key in layer.get("eval_args") or ()}
        usual = self.defaults["eval_args"]
        return names | {f"eval_args.{key}" for key in keys if self["eval_args"][key] != usual[key]}

    def _set_default_parameters(self) -> None:
        try:
            super()._set_default_parameters()
        except (NotImplementedError, RuntimeError) as error:
            raise UserError(f"Settings metrics and eval_args: {error}") from error
        self["data_path"] = str(self.folder)

    def _init_device(self) -> None:
        """Choose among the visible GPUs. RecBole overwrites CUDA_VISIBLE_DEVICES and ignores `use_gpu`."""
        if "local_rank" in self.final_config_dict:
            self.final_config_dict.update(devices.join(self))
            return
        alone = changed(self, {"nproc": 1}) if self.is_restored else self  # its processes may be on other machines
        self.final_config_dict.update(device=devices.choose(alone), single_spec=True, local_rank=0)
        if not self.is_restored and (notice := devices.unusable_gpu(self)):
            self._notice(notice)
