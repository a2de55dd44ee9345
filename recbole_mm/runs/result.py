"""The content of `result.json`."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from recbole.data.dataloader import AbstractDataLoader

from recbole_mm import __version__
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.evaluation.protocol import describe_protocol
from recbole_mm.evaluation.query_metrics import query_values
from recbole_mm.evaluation.ranking import Ranking
from recbole_mm.io.domains import flattened
from recbole_mm.io.run_folder import FORMAT
from recbole_mm.runs.reopening import score
from recbole_mm.runs.second_stage import SecondStages
from recbole_mm.serving.second_stage import SecondStage
from recbole_mm.training.experiment import Data
from recbole_mm.training.trainer import Trainer

_DUMMIES = ("fake_loss", "dummy_param")


def _column(records: list[dict[str, Any]], key: str) -> list[float]:
    return [round(record[key], 4) for record in records if key in record]


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("recbole", "torch", "numpy", "scipy", "pandas")}
    return {"recbole_mm": __version__, "python": platform.python_version(), **libraries}


def _trained_parameters(model: torch.nn.Module) -> int:
    """The numbers that take gradient steps. RecBole's models without any have a dummy."""
    return sum(p.numel() for name, p in model.named_parameters() if p.requires_grad and name not in _DUMMIES)


def _with_stages(
    key: str, trainer: Trainer, loader: AbstractDataLoader, second: Mapping[str, SecondStage]
) -> dict[str, Any]:
    trainer.second = second
    figures = {key: score(trainer, loader)}
    return figures | ({f"first_stage_{key}": trainer.first_stage_result} if second and loader else {})


def validated(trainer: Trainer, data: Data, second: SecondStages | None) -> dict[str, Any]:
    """The figures of the validation split."""
    return _with_stages("best_valid_result", trainer, data.valid, second.out_of_fold if second else {})


def _errors(ranking: Ranking) -> dict[str, float]:
    """Of each metric that is a mean over lists. A user's lists are not independent, so they are added up."""
    users, errors = np.unique(ranking.queries.users, return_inverse=True)[1], {}
    for name in ranking.metrics:
        if (values := query_values(name, ranking.hits, ranking.queries.n_positives)) is not None:
            errors[name] = round(float(np.linalg.norm(np.bincount(users, values - values.mean())) / len(users)), 6)
    return errors


def tested(trainer: Trainer, data: Data, second: SecondStages | None) -> dict[str, Any]:
    """The figures of the test split."""
    result = _with_stages("test_result", trainer, data.test, second.whole if second else {})
    if data.test and any(vars(part).get("is_sampled") for _, part in scored_domains(trainer.model, data.test).values()):
        result["test_standard_errors"] = flattened({name: _errors(own) for name, own in trainer.rankings.items()})
    has_groups = data.test and trainer.config["protocol"] == "time"
    return result | (trainer.groups(data.test) if has_groups else {})


def trained(
    trainer: Trainer, data: Data, fingerprint: Mapping[str, Any], seconds: Mapping[str, float]
) -> dict[str, Any]:
    """All that is known of a run before its test."""
    config, progress = trainer.config, trainer.progress
    times = {f"{part}_epochs": _column(progress.epochs, f"{part}_seconds") for part in ("train", "valid")}
    return {
        "format": FORMAT,
        **{key: config[key] for key in ("model", "dataset", "seed")},
        "best_epoch": progress.best_epoch,
        "stopped_early": progress.stopped,
        "chosen": progress.chosen,
        "data": data.dataset.counts(),
        "best_valid_score": trainer.best_valid_score if progress.best_valid_result else None,
        "valid_score_bigger": config["valid_metric_bigger"],
        "best_valid_result": progress.best_valid_result,
        "test_result": None,
        "protocol": describe_protocol(config, data.dataset),
        "modalities": [str(data.dataset.modalities()[name]) for name in fingerprint["modalities"]],
        "parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
        "trained_parameters": _trained_parameters(trainer.model),
        "fingerprint": fingerprint,
        "versions": _versions(),
        "device": f"{config['device']}, {torch.get_num_threads()} threads",
        "seconds": {**seconds, **times},
        "epochs": progress.epochs,
    }


def after_pilot(result: dict[str, Any], pilot: Mapping[str, Any]) -> dict[str, Any]:
    """The validation of a run that was tested after a pilot is the pilot's."""
    chosen = {"selected_by": pilot["protocol"]["selected_by"]}
    if pilot["protocol"]["holdout"] != "both":
        return result | {"protocol": result["protocol"] | {"selected_by": f"a pilot's {chosen['selected_by']}"}}
    course = "epochs", "stopped_early", "protocol"
    validation = {key: value for key, value in pilot.items() if "best_valid" in key or key in course}
    return result | validation | {"data": result["data"] | {key: pilot["data"][key] for key in ("train", "valid")}}
