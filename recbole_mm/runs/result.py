"""The content of `result.json`."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from recbole.data.dataloader import AbstractDataLoader
from recbole.utils import EvaluatorType

from recbole_mm import __version__
from recbole_mm.bundle.stages import Stages
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.evaluation.judge import Judge
from recbole_mm.evaluation.protocol import describe_protocol
from recbole_mm.evaluation.query_metrics import query_values
from recbole_mm.evaluation.ranking import Metrics, Ranking
from recbole_mm.io.domains import MAIN, columns, flattened, unflattened
from recbole_mm.io.run_folder import FORMAT
from recbole_mm.runs.update import Update
from recbole_mm.training.experiment import Data
from recbole_mm.training.trainer import Trainer

Result = dict[str, Any]

_DUMMIES = ("fake_loss", "dummy_param")  # RecBole's models without any parameter have one of these
_OUTLOOK_EVENTS = 5000  # of validation, which is enough to tell a person what to expect


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("recbole", "torch", "numpy", "scipy", "pandas")}
    return {"recbole_mm": __version__, "python": platform.python_version(), **libraries}


def trained(trainer: Trainer, data: Data, manifest: Mapping[str, Any], seconds: Mapping[str, float]) -> Result:
    """All that is known of a run when its epochs end."""
    config, progress, parameters = trainer.config, trainer.progress, dict(trainer.model.named_parameters())
    epoch_seconds = {
        f"{part}_epochs": [round(record[key], 4) for record in progress.epochs if key in record]
        for part, key in (("train", "train_seconds"), ("valid", "valid_seconds"))
    }
    return {
        "format": FORMAT,
        **{key: config[key] for key in ("model", "dataset", "seed")},
        "best_epoch": progress.best_epoch,
        "stopped_early": progress.stopped,
        "chosen": progress.chosen,
        "filled": manifest["filled"],
        "servable": manifest["servable"],
        "data": data.dataset.counts(),
        "best_valid_score": trainer.best_valid_score if progress.best_valid_result else None,
        "valid_score_bigger": config["valid_metric_bigger"],
        "best_valid_result": progress.best_valid_result,
        "test_result": None,
        "protocol": describe_protocol(config, data.dataset),
        "modalities": [str(data.dataset.modalities()[name]) for name in manifest["fingerprint"]["modalities"]],
        "parameters": sum(own.numel() for own in parameters.values()),
        "trained_parameters": sum(p.numel() for n, p in parameters.items() if p.requires_grad and n not in _DUMMIES),
        "fingerprint": manifest["fingerprint"],
        "versions": _versions(),
        "device": f"{config['device']}, {torch.get_num_threads()} threads",
        "seconds": {**seconds, **epoch_seconds},
        "epochs": progress.epochs,
    }


def _scored(key: str, trainer: Trainer, judge: Judge, loader: AbstractDataLoader) -> tuple[Result, dict[str, Ranking]]:
    """A split's figures under `key`, with the first stage's if there are two, and each domain's ranking."""
    np.random.seed(trainer.config["split_seed"])  # so that sampled negatives do not depend on what ran before
    if trainer.eval_type == EvaluatorType.VALUE:
        return {key: trainer.evaluate(loader, load_best_model=False)}, {}
    rankings = judge.rankings(loader)
    metrics = {name: ranking.metrics for name, ranking in rankings.items()}
    trainer.wandblogger.log_eval_metrics(columns(metrics), head="eval")
    figures = {key: trainer.rounded(metrics)}
    if first := {name: ranking.first_stage.metrics for name, ranking in rankings.items() if ranking.first_stage}:
        figures[f"first_stage_{key}"] = trainer.rounded(first)
    return figures, rankings


def _rounded_groups(trainer: Trainer, groups: Mapping[str, Metrics | None]) -> Result:
    return {name: trainer.rounded({MAIN: metrics}) if metrics else None for name, metrics in groups.items()}


def _outlook(trainer: Trainer, judge: Judge, rankings: Mapping[str, Ranking]) -> Result:
    """For each of a log's questions, the figures of the run's lists beside those of recent popularity."""
    period = "with_repeats" if trainer.config["repeatable"] else "new_to_user"
    return {
        ranking.queries.question: _rounded_groups(
            trainer, {"lists": ranking.metrics, "recent_popularity": judge.ranker.by_popularity(ranking.queries)}
        )
        for group, ranking in rankings.items()
        if group in (period, "next_event")
    }


def validated(trainer: Trainer, data: Data, folds: Mapping[str, Sequence[Stages]]) -> Result:
    """The figures of the validation split. Each user is ranked by the fold that has not seen their labels."""
    judge = Judge(trainer.config, trainer.model, folds)
    result, rankings = _scored("best_valid_result", trainer, judge, data.valid)
    if rankings:
        result["best_valid_score"] = trainer.score_of({name: ranking.metrics for name, ranking in rankings.items()})
    if trainer.config["protocol"] == "time" and trainer.config["holdout"] == "valid":
        by_group = {name: judge.log_rankings(data.valid, name, own, _OUTLOOK_EVENTS) for name, own in rankings.items()}
        result["outlook"] = flattened({name: _outlook(trainer, judge, own) for name, own in by_group.items()})
    return result


def _standard_errors(ranking: Ranking) -> dict[str, float]:
    """Of each metric that is a mean over lists. A user's lists are not independent, so they are added up."""
    users, errors = np.unique(ranking.queries.users, return_inverse=True)[1], {}
    for name in ranking.metrics:
        if (values := query_values(name, ranking.hits, ranking.queries.n_positives)) is not None:
            errors[name] = round(float(np.linalg.norm(np.bincount(users, values - values.mean())) / len(users)), 6)
    return errors


def tested(trainer: Trainer, data: Data, stages: Mapping[str, Stages]) -> tuple[Result, dict[str, Ranking]]:
    """The figures of the test split, and each domain's ranking."""
    judge = Judge(trainer.config, trainer.model, {name: [own] for name, own in stages.items()})
    result, rankings = _scored("test_result", trainer, judge, data.test)
    if any(vars(loader).get("is_sampled") for _, loader in scored_domains(trainer.model, data.test).values()):
        result["test_standard_errors"] = flattened({name: _standard_errors(own) for name, own in rankings.items()})
    if trainer.config["protocol"] != "time":
        return result, rankings

    by_domain: dict[str, Result] = {"test_groups": {}, "first_stage_test_groups": {}, "outlook": {}}
    for name, ranking in rankings.items():
        both = judge.log_rankings(data.test, name, ranking, trainer.config["max_next_events"], both_periods=True)
        by_domain["test_groups"][name] = _rounded_groups(trainer, judge.groups(both))
        by_domain["outlook"][name] = _outlook(trainer, judge, both)
        if first := {group: own.first_stage for group, own in both.items() if own.first_stage}:
            by_domain["first_stage_test_groups"][name] = _rounded_groups(trainer, judge.groups(first))
    return result | {key: flattened(own) for key, own in by_domain.items() if own}, rankings


def after_pilot(result: Result, pilot: Mapping[str, Any]) -> Result:
    """A tested run has its pilot's validation. A deployed one has only what the pilot leads one to expect."""
    if pilot["protocol"]["holdout"] != "both":
        protocol = result["protocol"] | {"selected_by": f"a pilot's {pilot['protocol']['selected_by']}"}
        return result | {"protocol": protocol} | ({"outlook": pilot["outlook"]} if "outlook" in pilot else {})
    of_the_course = "epochs", "stopped_early", "protocol"
    validation = {key: value for key, value in pilot.items() if "best_valid" in key or key in of_the_course}
    sizes = {
        domain: own | {split: unflattened(pilot["data"])[domain][split] for split in ("train", "valid")}
        for domain, own in unflattened(result["data"]).items()
    }
    return result | validation | {"data": flattened(sizes)}


def after_update(result: Result, update: Update) -> Result:
    """It has the outlook of the last full training."""
    result = result | {"updates": update.count}
    return result | {"outlook": update.outlook} if update.outlook else result
