"""Score a run's best checkpoint again, under other metrics, cut-offs or candidates."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from recbole_mm.bundle.stages import Stages
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.errors import UserError
from recbole_mm.evaluation.protocol import describe_protocol
from recbole_mm.evaluation.unpadding import stages_of
from recbole_mm.io.files import check_output, read_json, write_json
from recbole_mm.io.run_folder import FORMAT, RunFolder
from recbole_mm.runs.conduct import holdouts
from recbole_mm.runs.reopening import reopened, stored_config
from recbole_mm.runs.result import tested, validated
from recbole_mm.runs.second_stage import SecondStages
from recbole_mm.training.experiment import Data
from recbole_mm.training.logs import logging_run
from recbole_mm.training.trainer import Trainer, create_trainer

_SCORING = [
    *("metrics", "topk", "tail_ratio", "metric_decimal_place"),
    *("eval_args.mode", "protocol", "repeatable", "max_test_users", "max_next_events"),
]


class _Opened(NamedTuple):
    trainer: Trainer
    data: Data
    stages: Mapping[str, Stages]  # empty without a second stage
    folds: Mapping[str, Sequence[Stages]]


def _opened(folder: RunFolder, config: RunConfig, fitted_in: RunFolder) -> _Opened:
    data, model = reopened(folder, config)
    trainer = create_trainer(config, model, folder)
    if not folder.read_manifest().get("second_stage"):
        return _Opened(trainer, data, {}, {})
    second = SecondStages(config, model, data.dataset, stages_of(model, data.dataset.build()[0]))
    return _Opened(trainer, data, *second.load(fitted_in))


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
        of_pilot, of_final = holdouts(config)
        fitted_in = RunFolder(folder.pilot) if of_pilot else folder
        final = _opened(folder, changed(config, {"holdout": of_final}), fitted_in)
        pilot = _opened(fitted_in, config, fitted_in) if of_pilot else final
        figures = validated(pilot.trainer, pilot.data, pilot.folds) if pilot.data.valid else {"best_valid_result": None}
        figures.pop("best_valid_score", None)  # it belongs to the metric that chose the epoch
        figures |= tested(final.trainer, final.data, final.stages)[0] if final.data.test else {"test_result": None}
    result = {
        "format": FORMAT,
        **{key: config[key] for key in ("model", "dataset", "seed")},
        "best_epoch": final.trainer.model.epoch,
        "data": final.data.dataset.counts(),
        **figures,
        "protocol": describe_protocol(changed(config, {"valid_metric": trained["valid_metric"]}), pilot.data.dataset),
        "fingerprint": folder.read_manifest()["fingerprint"],
    }
    if output is not None:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        write_json(Path(output), result)
    return result
