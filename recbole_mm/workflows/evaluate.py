"""Score a run's best checkpoint again, under other metrics, cut-offs or candidates."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recbole_mm.bridge import checkpoint
from recbole_mm.bridge.config import changed
from recbole_mm.bridge.experiment import build_model, load_data
from recbole_mm.bridge.queries import describe_protocol
from recbole_mm.bridge.trainer import create_trainer
from recbole_mm.data.files import check_output, read_json, write_json
from recbole_mm.data.run_folder import FORMAT, RunFolder
from recbole_mm.errors import UserError
from recbole_mm.workflows.logs import logging_run
from recbole_mm.workflows.stored_runs import check_data, score, stored_config

_SCORING = ("metrics", "topk", "eval_args.mode", "protocol", "repeatable", "tail_ratio", "metric_decimal_place")


def evaluate(
    run: str | Path, config_dict: Mapping[str, Any] | None = None, *, output: str | Path | None = None, **settings: Any
) -> dict[str, Any]:
    """Return a run's validation and test figures under changed settings, which may also be given as keywords.

    The run folder does not change. `output` names a JSON file for the result.
    """
    folder, changes = RunFolder(run), {**(config_dict or {}), **settings}
    config = stored_config(folder, changes, _SCORING, valid_metric=None, log_wandb=False)
    trained = folder.read_settings()
    if trained["holdout"] == "none":
        raise UserError(f"{folder.path} was trained on all of its data, so nothing is left to score it on.")
    if not folder.best.is_file():
        advice = "" if folder.result.exists() else f" Go on with --resume={folder.path}."
        raise UserError(f"{folder.best} is missing.{advice}")
    if output is not None:
        check_output(Path(output), lambda path: "test_result" in (old := read_json(path)) and "epochs" not in old)
    with logging_run(config["state"]), TemporaryDirectory() as scratch:
        as_trained = data = load_data(config)
        if config["protocol"] != trained["protocol"]:  # a protocol may leave users out of the held-out splits
            as_trained = load_data(
                stored_config(folder, changes | {"protocol": trained["protocol"]}, _SCORING, valid_metric=None)
            )
        model = build_model(config, data)
        check_data(folder, as_trained.fingerprint(model), config)
        best = checkpoint.load(folder.best)
        checkpoint.restore(model, best)
        trainer = create_trainer(config, model, RunFolder(scratch))
        with trainer.tensorboard:
            valid, test = (score(trainer, loader, load_best_model=False) for loader in (data.valid, data.test))
    result = {
        "format": FORMAT,
        **{key: config[key] for key in ("model", "dataset", "seed")},
        "best_epoch": best["epoch"] + 1,
        "data": data.dataset.counts(),
        "best_valid_result": valid,
        "test_result": test,
        "protocol": describe_protocol(changed(config, {"valid_metric": trained["valid_metric"]}), data.dataset),
        "fingerprint": folder.read_manifest()["fingerprint"],
    }
    if output is not None:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        write_json(Path(output), result)
    return result
