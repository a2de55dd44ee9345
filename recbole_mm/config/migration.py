"""Settings that earlier releases stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole.utils import dataset_arguments

from recbole_mm.config.folders import dataset_file, dataset_folder
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.domains import PAIR
from recbole_mm.io.layouts import detect_layout

_FIRST_MMBLEND = {"user_table": True, "domain_balance": None, "history_gain": 1.0, "popular_share": 0.0}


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
    result |= {"negatives_from": "all", "second_stage": False, "exact_epochs": settings["holdout"] == "none" or None}
    result |= {"float_precision": "float32", "cold_start_share": None, "separate_modalities": None}
    result |= {"new_item_share": None, "missing_modalities": {}, "max_test_users": None, "batch_by_user": False}
    result |= {"decay_per_row": 0.0, "watched_users": None}
    is_joined = settings["source_domain"] and settings["domain"] == "joined"
    content: dict[str, Any] = {"modalities": []} if is_joined else {}
    result |= _FIRST_MMBLEND if settings["model"] == "MMBlend" else {}
    for key in [f"{name}_domain" for name in PAIR if settings["source_domain"]]:
        folder = dataset_folder(settings[key].get("data_path", settings["data_path"]), settings[key]["dataset"])
        own = {name: value for name, value in dataset_file(folder).items() if name in dataset_arguments}
        result[key] = own | settings[key] | of_folder({**settings, **own, **settings[key]}, folder) | content
    return result | content | of_folder(settings, dataset_folder(settings["data_path"], settings["dataset"]))
