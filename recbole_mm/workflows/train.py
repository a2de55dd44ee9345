"""Train one model, choose its epoch on validation, and score it once on test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recbole_mm.cluster.training import on_ray
from recbole_mm.config.entry import UserConfig
from recbole_mm.runs.conduct import train


def run(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    saved: bool = True,
    *,
    output_dir: str | Path | None = None,
    ray_address: str | None = None,
    from_run: str | Path | None = None,
) -> dict[str, Any]:
    """Train and test a model, as RecBole's `run_recbole` does, and return the content of `result.json`.

    The run folder is `output_dir`, or else a new folder under `runs/`. With `saved=False` none is kept. With
    `ray_address`, the epochs are trained on that cluster, by `nproc` workers or else by one a GPU or node. With
    `from_run`, training goes on from that earlier run.
    """
    settings = dict(config_dict or {})
    output_dir = settings.pop("output_dir", output_dir)
    ray_address = settings.pop("ray_address", ray_address)
    from_run = settings.pop("from_run", from_run)
    workers = settings.pop("nproc", None) if ray_address else None  # they need no GPUs here
    config = UserConfig(model, dataset, config_file_list, settings)
    with on_ray(ray_address, config, workers or (config["nproc"] if "nproc" in config.given() else None)) as elsewhere:
        if saved:
            return train(config, output_dir, elsewhere=elsewhere, from_run=from_run)
        with TemporaryDirectory() as scratch:
            return train(config, scratch, elsewhere=elsewhere, from_run=from_run) | {"output_dir": None}
