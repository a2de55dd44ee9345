"""Score a run's best checkpoint again, under other metrics, cut-offs or candidates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.errors import UserError
from recbole_mm.evaluation.protocol import describe_protocol
from recbole_mm.io.files import check_output, read_json, write_json
from recbole_mm.io.run_folder import FORMAT, RunFolder
from recbole_mm.runs.conduct import stages
from recbole_mm.runs.outputs import model_vectors
from recbole_mm.runs.reopening import reopened, stored_config
from recbole_mm.runs.result import tested, validated
from recbole_mm.runs.second_stage import SecondStages
from recbole_mm.training.experiment import Data
from recbole_mm.training.logs import logging_run
from recbole_mm.training.trainer import Trainer, create_trainer

_SCORING: tuple[str, ...] = (
    "metrics",
    "topk",
    "eval_args.mode",
    "protocol",
    "repeatable",
    "tail_ratio",
    "metric_decimal_place",
)
_SCORING += ("max_test_users",)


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
    if (trained["protocol"] == "time") != (config["protocol"] == "time"):
        raise UserError("Setting protocol: 'time' has a split of its own, so a run cannot change to it or from it.")
    if output is not None:
        check_output(Path(output), lambda path: "test_result" in (old := read_json(path)) and "epochs" not in old)
    with logging_run(config["state"]):
        first, last = stages(config)
        has_second = folder.read_manifest().get("second_stage")
        fitted_in = RunFolder(folder.pilot) if first else folder

        def opened(place: RunFolder, settings: RunConfig) -> tuple[Trainer, Data, SecondStages | None]:
            data, model = reopened(place, settings)
            second = None
            if has_second:
                second = SecondStages(settings, model, data.dataset, model_vectors(model, data.dataset))
                second.load(fitted_in)
            return create_trainer(settings, model, folder), data, second

        trainer, data, _ = final = opened(folder, changed(config, {"holdout": last}))
        pilot = opened(fitted_in, config) if first else final
        figures = validated(*pilot) | tested(*final)
    result = {
        "format": FORMAT,
        **{key: config[key] for key in ("model", "dataset", "seed")},
        "best_epoch": trainer.model.epoch,
        "data": data.dataset.counts(),
        **figures,
        "protocol": describe_protocol(changed(config, {"valid_metric": trained["valid_metric"]}), pilot[1].dataset),
        "fingerprint": folder.read_manifest()["fingerprint"],
    }
    if output is not None:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        write_json(Path(output), result)
    return result
