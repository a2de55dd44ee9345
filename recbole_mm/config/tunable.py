"""Which settings belong to a model and its training, and which to the data and the measure."""

from functools import cache
from typing import Any

from recbole.utils import training_arguments

from recbole_mm.config import registry
from recbole_mm.io.files import read_yaml
from recbole_mm.io.shipped import PROPERTIES

# They change where a run happens and what it prints, not what it learns.
PATHS = ("data_path", "user_link_file_path")
MACHINE: tuple[str, ...] = (*PATHS, "checkpoint_dir", "use_gpu", "gpu_id", "eval_batch_size")
MACHINE += ("state", "show_progress", "log_wandb", "wandb_project")

_TRAINING = {
    *training_arguments,
    "lr_decay",
    "watched_users",
    "decay_per_row",
    "max_steps_per_epoch",
    "batch_by_user",
    "nproc",
    "second_stage",
    "negatives_from",
    "MAX_ITEM_LIST_LENGTH",
    "seed",
    "modalities",
    "float_precision",
    "shuffle_modalities",
    "missing_modalities",
}


@cache
def _shared_names() -> set[str]:
    stock = registry.RECBOLE / "properties"
    paths = (stock / "overall.yaml", stock / "dataset" / "sample.yaml", PROPERTIES / "overall.yaml")
    return {name for path in paths for name in read_yaml(path)}


def own_names(model: str) -> set[str]:
    """The settings that this model has and not every model does."""
    return set(registry.defaults(model)) - _shared_names() - _TRAINING - {"search_space"}


def tunable_names(model: str) -> set[str]:
    """The settings in which two runs may differ and still be scored on one split in one way."""
    return own_names(model) | _TRAINING


def essential(settings: dict[str, Any]) -> dict[str, Any]:
    """The stored settings that decide a run's result."""
    return {name: value for name, value in sorted(settings.items()) if name not in MACHINE}


def default_space(model: str) -> dict[str, str]:
    """Setting -> its range in the syntax of a params file."""
    shipped = read_yaml(PROPERTIES / "search_spaces.yaml")
    return registry.defaults(model).get("search_space", shipped.get(model, shipped["other"]))
