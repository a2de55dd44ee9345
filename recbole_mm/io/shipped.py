"""Where the shipped YAML files are: inside the package when it is installed, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent

PROPERTIES = _ROOT / "properties"
DATASET_CONFIGS = _ROOT / "dataset_configs"


def shipped_models() -> list[str]:
    return sorted(path.stem for path in (PROPERTIES / "model").glob("*.yaml"))


def shipped_datasets() -> list[str]:
    return sorted(path.stem for path in DATASET_CONFIGS.glob("*.yaml"))
