"""What training, resuming and evaluating share, so that all three see one run and give one score."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recbole_mm.bridge.config import merged, restore_config
from recbole_mm.data.run_folder import RunFolder
from recbole_mm.errors import UserError, listing, suggestion

# Settings that belong to the machine rather than to the run.
_LOCAL = ("data_path", "user_link_file_path", "use_gpu", "gpu_id", "eval_batch_size", "state", "show_progress")


def stored_config(folder: RunFolder, changes: Mapping[str, Any], changeable: Sequence[str], **forced: Any) -> Any:
    """The config of a run, with `changes` to the machine's settings and to the `changeable` ones."""
    settings, allowed = folder.read_settings(), [*changeable, *_LOCAL]
    for key, value in changes.items():
        parts = value.items() if key == "eval_args" and isinstance(value, dict) else ()
        repeated = {f"{key}.{part}": settings[key].get(part) == given for part, given in parts}
        for name, is_same in (repeated or {key: key in settings and settings[key] == value}).items():
            if not (name in allowed or is_same):
                raise UserError(
                    f"{name} is not a setting that can change here.{suggestion(name, allowed)} "
                    f"These can: {listing(allowed, len(allowed))}."
                )
    return restore_config(merged(settings, changes, forced))


def check_data(folder: RunFolder, fingerprint: Mapping[str, Any], config: Any) -> None:
    stored = folder.read_manifest()["fingerprint"]
    if stored == fingerprint:
        return
    then, now = stored["modalities"], fingerprint["modalities"]
    changed = [f"the modality {name!r}" for name in then | now if then.get(name) != now.get(name)]
    cause = (
        "its ids, interactions or split" if stored["interactions"] != fingerprint["interactions"] else listing(changed)
    )
    raise UserError(
        f"The data in {config['data_path']} is not the data that {folder.path} was trained on: "
        f"the fingerprint differs in {cause}."
    )


def score(trainer: Any, loader: Any, load_best_model: bool = True) -> dict[str, Any] | None:
    """`trainer.evaluate`. Freshly sampled negatives depend on `split_seed` alone, not on what ran before."""
    np.random.seed(trainer.config["split_seed"])
    return trainer.evaluate(loader, load_best_model)
