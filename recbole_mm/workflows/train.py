"""Train one model, choose its epoch on validation, and score it once on test."""

import logging
import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import torch

import recbole_mm
from recbole_mm.bridge.config import Config, stored_settings
from recbole_mm.bridge.experiment import build_model, load_data
from recbole_mm.bridge.outputs import ranking_arrays
from recbole_mm.bridge.queries import describe_protocol
from recbole_mm.bridge.trainer import create_trainer
from recbole_mm.data.files import replacing, write_json, write_yaml
from recbole_mm.data.run_folder import FORMAT, RunFolder, fresh_folder, is_unused, locked
from recbole_mm.errors import UserError
from recbole_mm.workflows.logs import logging_run

logger = logging.getLogger(__name__)


def run(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    saved: bool = True,
    *,
    output_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Train and test a model, as RecBole's `run_recbole` does, and return the content of `result.json`.

    The run folder is `output_dir`, or else a new folder under `runs/`. With `saved=False` none is kept.
    """
    settings = dict(config_dict or {})
    output_dir = settings.pop("output_dir", output_dir)
    config = Config(model, dataset, config_file_list, settings)
    if saved:
        return train(config, output_dir)
    with TemporaryDirectory() as scratch:
        return train(config, scratch) | {"output_dir": None}


def train(
    config: Config,
    output_dir: str | Path | None,
    *,
    resume: bool = False,
    dataset: Any = None,
    on_validation: Callable[[int, float], None] | None = None,
    test: bool = True,
) -> dict[str, Any]:
    """Run `config` in a folder.

    With `resume`, go on from whatever the folder holds of the same run. With `test=False`, stop before the test split
    is touched and write no `result.json`; resuming later scores it. `dataset` is one already read, to share.
    """

    def check_unused(path: Path) -> None:
        if not (resume or is_unused(path)):
            raise UserError(
                f"{path} is not empty. Name another output_dir, or go on with that run with --resume={path}."
            )

    if output_dir is not None:
        check_unused(Path(output_dir))
    with ExitStack() as stack:
        log = stack.enter_context(logging_run(config["state"]))
        started = perf_counter()
        data = load_data(config, dataset)
        logger.info("%s: %s", config["dataset"], _in_words(data.dataset.counts()))
        loaded = perf_counter()
        model = build_model(config, data)
        fingerprint = data.fingerprint(model)
        seconds = {"load": loaded - started, "build": perf_counter() - loaded}

        folder = RunFolder(output_dir or fresh_folder(f"{config['model']}-{Path(config['data_path']).name}"))
        stack.enter_context(locked(folder.path))
        check_unused(folder.path)
        if not folder.manifest.exists():
            write_yaml(folder.config, stored_settings(config))
            write_json(folder.ids, model.id_maps)
            folder.write_manifest(model=config["model"], dataset=config["dataset"], fingerprint=fingerprint)
        elif folder.read_manifest()["fingerprint"] != fingerprint:
            raise UserError(f"The data in {config['data_path']} is not the data that {folder.path} was started on.")
        log.write_to(folder.log)

        trainer = create_trainer(config, model, folder)
        if folder.last.exists():
            trainer.resume(folder.last, data.train)
        parameters = sum(parameter.numel() for parameter in model.parameters())
        logger.info(
            "Training %s (%s parameters) on %s into %s",
            config["model"],
            f"{parameters:,}",
            config["device"],
            folder.path,
        )
        trainer.fit(data.train, data.valid, show_progress=config["show_progress"], callback_fn=on_validation)

        progress = trainer.progress
        result = {
            "format": FORMAT,
            "model": config["model"],
            "dataset": config["dataset"],
            "seed": config["seed"],
            "best_epoch": progress.best_epoch,
            "data": data.dataset.counts(),
            "best_valid_score": trainer.best_valid_score if progress.best_valid_result else None,
            "valid_score_bigger": config["valid_metric_bigger"],
            "best_valid_result": progress.best_valid_result,
            "test_result": trainer.evaluate(data.test) if test else None,
            "protocol": describe_protocol(config, data.dataset),
            "modalities": [str(data.dataset.modalities()[name]) for name in fingerprint["modalities"]],
            "parameters": parameters,
            "fingerprint": fingerprint,
            "versions": _versions(),
            "device": f"{config['device']}, {torch.get_num_threads()} threads",
            "seconds": seconds
            | {f"{part}_epochs": _column(progress.epochs, f"{part}_seconds") for part in ("train", "valid")},
            "epochs": progress.epochs,
        }
        if result["test_result"] and trainer.rankings:
            with replacing(folder.test_ranks) as partial:
                np.savez(partial, allow_pickle=False, **ranking_arrays(trainer.rankings, data.train.dataset))
        if test:
            write_json(folder.result, result)
        return result | {"output_dir": str(folder.path)}


def _column(records: list[dict[str, Any]], key: str) -> list[float]:
    return [round(record[key], 4) for record in records if key in record]


def _in_words(counts: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({_in_words(n)})" if isinstance(n, dict) else f"{n:,} {name}" for name, n in counts.items()
    )


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("recbole", "torch", "numpy", "scipy", "pandas")}
    return {"recbole_mm": recbole_mm.__version__, "python": platform.python_version(), **libraries}
