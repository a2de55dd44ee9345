"""The settings of each domain of a two-domain dataset."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from recbole.utils import dataset_arguments

from recbole_mm.bridge.config import changed, dataset_file, dataset_folder, merged
from recbole_mm.bridge.settings import RunSettings
from recbole_mm.errors import UserError, suggestion

DOMAINS = ("source", "target")

_DATA_SETTINGS = (*dataset_arguments, "encoding", "items_with", "items_without", "valid_share")


def has_two_domains(config: Any) -> bool:
    return bool(config["source_domain"])


def domain_config(config: Any, name: str) -> Any:
    """The run's config, under the data settings of the domain's own YAML and then of `<name>_domain`."""
    given = dict(config[f"{name}_domain"])
    dataset = str(given.pop("dataset"))
    folder = dataset_folder(given.pop("data_path", Path(config["data_path"]).parent), dataset)
    for key in given:
        if key not in _DATA_SETTINGS:
            raise UserError(
                f"Setting {name}_domain: {key!r} is not a setting of one domain.{suggestion(key, _DATA_SETTINGS)}"
            )
    own = {key: value for key, value in dataset_file(folder).items() if key in _DATA_SETTINGS}
    settings = merged(config.final_config_dict, own, given, {"dataset": dataset, "data_path": str(folder)})
    checked = RunSettings.read(defaultdict(lambda: None, settings, train_neg_sample_args=None)).model_dump()
    return changed(config, settings | {key: checked[key] for key in _DATA_SETTINGS if key in checked})
