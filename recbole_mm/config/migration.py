"""Settings that earlier releases stored, as those that give the same data and the same model now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole.utils import dataset_arguments

from recbole_mm.config.folders import dataset_file, dataset_folder
from recbole_mm.config.merging import Values
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.domains import PAIR
from recbole_mm.io.layouts import detect_layout

_SINCE_FORMAT_2: Values = {
    "rework_split_files": True,
    "extra_feature_rows": "last",
    "unload_col": None,
    "negatives_from": "all",
    "second_stage": False,
    "float_precision": "float32",
    "cold_start_share": None,
    "separate_modalities": None,
    "new_item_share": None,
    "missing_modalities": {},
    "max_test_users": None,
    "batch_by_user": False,
    "decay_per_row": 0.0,
    "watched_users": None,
}
_MMBLEND_OF_FORMAT_1 = {"user_table": True, "domain_balance": None, "history_gain": 1.0, "popular_share": 0.0}
# On large, dense data, format 2 changed these as it trained, to the values that they now get if they are unset.
_ADAPTED_IN_FORMAT_2 = {
    "learning_rate": 0.02,
    "weight_decay": 0.6,
    "stopping_step": 10,
    "train_batch_size": 256,
    "max_steps_per_epoch": 14,
    "batch_by_user": False,
}


def migrated(settings: Mapping[str, Any], stored_format: int) -> Values:
    result = dict(settings)
    if stored_format < 2:
        result = _from_format_1(result)
    if stored_format < 3:
        result = _from_format_2(result)
    return result


def format_of(checkpoint: Mapping[str, Any]) -> int:
    """Checkpoints state their format since format 3. Before that, only their settings tell."""
    return checkpoint.get("format") or (2 if "rework_split_files" in checkpoint["config"] else 1)


def _from_format_2(settings: Values) -> Values:
    result = settings | {"question": "next_period", "is_of_format_2": True}
    if settings["model"] == "SASRec":  # that was RecBole's class
        result["model"] = "RecBoleSASRec"
    if "user_table" not in settings:  # it is neither MMBlend nor a subclass
        return result
    result["first_stage"] = "graph"
    has_usual_batches = (settings["train_batch_size"], settings["max_steps_per_epoch"]) == (256, 14)
    if settings["n_layers"] is None and has_usual_batches:
        result |= {name: None for name, default in _ADAPTED_IN_FORMAT_2.items() if settings[name] == default}
    return result


def _from_format_1(settings: Values) -> Values:
    result = settings | _SINCE_FORMAT_2 | {"exact_epochs": True if settings["holdout"] == "none" else None}
    if settings["model"] == "MMBlend":
        result |= _MMBLEND_OF_FORMAT_1
    is_joined = settings["source_domain"] and settings["domain"] == "joined"
    content: Values = {"modalities": []} if is_joined else {}
    for key in [f"{name}_domain" for name in PAIR if settings["source_domain"]]:
        folder = dataset_folder(settings[key].get("data_path", settings["data_path"]), settings[key]["dataset"])
        own = {name: value for name, value in dataset_file(folder).items() if name in dataset_arguments}
        result[key] = own | settings[key] | _reading_of_format_1(settings | own | settings[key], folder) | content
    return result | content | _reading_of_format_1(settings, dataset_folder(settings["data_path"], settings["dataset"]))


def _reading_of_format_1(settings: Values, folder: Path) -> Values:
    """It read no `.user`, `.item` or `valid.txt`, and loaded the time column for `rm_dup_inter`."""
    columns = "*" if settings["load_col"] is None else settings["load_col"].get("inter") or []
    if settings["rm_dup_inter"] and columns != "*":
        columns = [*columns, settings["TIME_FIELD"]]
    result: Values = {"load_col": {"inter": columns}}
    if detect_layout(folder, Dialect()) in ("disencdr", "lightgcn"):
        result["benchmark_filename"] = ["train", "test"]
    return result
