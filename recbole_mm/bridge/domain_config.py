"""The settings of each domain of a two-domain dataset."""

from pathlib import Path
from typing import Any

from recbole_mm.bridge.config import changed, dataset_folder


def has_two_domains(config: Any) -> bool:
    return bool(config["source_domain"])


def domain_config(config: Any, name: str) -> Any:
    """The run's config, under the data settings of one domain."""
    own = config[f"{name}_domain"]
    folder = dataset_folder(own.get("data_path", Path(config["data_path"]).parent), own["dataset"])
    return changed(config, own | {"data_path": str(folder)})
