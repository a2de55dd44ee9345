"""Go on with a run from its last finished epoch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_mm.cluster.training import on_ray
from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.runs.conduct import train
from recbole_mm.runs.reopening import stored_config


def resume(run: str | Path, config_dict: Mapping[str, Any] | None = None, **settings: Any) -> dict[str, Any]:
    """Finish an interrupted run as it would have finished, and return the content of `result.json`.

    `epochs` and `stopping_step` may change, to end a run sooner or extend it, and so may `data_path` and the device.
    `ray_address` trains the remaining epochs on a cluster.
    """
    folder = RunFolder(run)
    in_pilot = not folder.manifest.exists() and RunFolder(folder.pilot).manifest.exists()
    changes = {**(config_dict or {}), **settings}
    ray_address = changes.pop("ray_address", None)
    config = stored_config(RunFolder(folder.pilot) if in_pilot else folder, changes, ("epochs", "stopping_step"))
    if link := next((path for path in folder.path.rglob("*") if path.is_symlink()), None):
        raise UserError(f"{link} is a link, through which resuming could write outside the run folder. Remove it.")
    if in_pilot and config["holdout"] == "valid":
        config["holdout"] = "none"
    elif config["holdout"] == "none" and "epochs" in changes:
        config["exact_epochs"] = True
    with on_ray(ray_address, config, config["nproc"]) as elsewhere:
        return train(config, folder.path, resume=True, elsewhere=elsewhere)
