"""Training one model in its folder, from the data to `result.json`. It is a pilot, or a run's final model."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from recbole_mm import ops
from recbole_mm.bundle.stages import Stages
from recbole_mm.bundle.store import write_scorers
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values, changed
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import UserError
from recbole_mm.evaluation.unpadding import stages_of
from recbole_mm.io.files import write_json, write_yaml
from recbole_mm.io.live.seen import Seen
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.runs import result as results
from recbole_mm.runs.folders import claimed
from recbole_mm.runs.outputs import write_for_serving, write_test_ranks
from recbole_mm.runs.reopening import check_data
from recbole_mm.runs.second_stage import SecondStages, takes_second_stage
from recbole_mm.runs.update import Update
from recbole_mm.training import distributed
from recbole_mm.training.experiment import Data, build_model, load_data
from recbole_mm.training.footprint import check_footprint
from recbole_mm.training.gauge import MemoryGauge
from recbole_mm.training.logs import RunLog, logging_run, tracking
from recbole_mm.training.processes import assisted
from recbole_mm.training.trainer import Trainer, create_trainer

Elsewhere = Callable[[Trainer, Domains], None]  # trains the remaining epochs into the trainer's folder
Result = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    config: RunConfig
    settings: Values  # of the whole run, as its folder records them; the ones that the model fills in are added
    output_dir: str | Path | None
    resume: bool
    dataset: Domains | None = None  # if it has been read already
    on_validation: Callable[[int, float], None] | None = None
    elsewhere: Elsewhere | None = None
    is_final: bool = True  # if not, it stops before the test, and writes nothing for serving
    pilot: Result | None = None  # whose choices it takes
    update: Update | None = None  # or else the earlier run that it goes on from


def train_model(task: Task) -> Result:
    config = task.config
    with ExitStack() as stack:
        log, started = stack.enter_context(logging_run(config["state"])), perf_counter()
        last = RunFolder(task.output_dir).last if task.output_dir else None
        if not task.elsewhere:
            config = stack.enter_context(assisted(config, last if last and last.exists() else None))
        data = load_data(config, task.dataset)
        logger.debug("%s: %s", config["dataset"], _all_counts(data.dataset.counts()))
        loaded = perf_counter()
        check_footprint(changed(config, {"nproc": 1}) if task.elsewhere else config, data.train.dataset)
        gauge = stack.enter_context(MemoryGauge(config["device"]))
        model = build_model(config, data)
        seconds = {"load": loaded - started, "build": perf_counter() - loaded}

        folder = stack.enter_context(claimed(config, task.output_dir, task.resume))
        task.settings.update(config.filled)
        stack.enter_context(tracking(task.settings, folder.path))
        trainer = create_trainer(config, model, folder)
        _start_or_resume(task, trainer, data, folder)
        manifest = _record(task, config, trainer, data, folder, log)
        if task.update and not folder.last.exists():  # after the manifest, without which the folder cannot resume
            task.update.hand_over(model, folder)
            trainer.save_start(data.train)
        _train(task, trainer, data, folder)
        result = results.trained(trainer, data, manifest, seconds)
        result = _finish(task, trainer, data, folder, result, manifest["second_stage"])
        if task.is_final:
            write_json(folder.memory, gauge.read())
            write_json(folder.result, result)
        return result | {"output_dir": str(folder.path)}


def _start_or_resume(task: Task, trainer: Trainer, data: Data, folder: RunFolder) -> None:
    if folder.manifest.exists():
        check_data(folder, data.fingerprint(trainer.model), trainer.config)
    if folder.best.exists() and not folder.last.exists():
        raise UserError(f"{folder.last} is missing, so training cannot go on. The model is left as it is.")
    if folder.last.exists():
        trainer.resume(folder.last, data.train)
        logger.info("Resuming after epoch %d.", trainer.start_epoch)

    if not trainer.is_done:  # a run that is extended is unfinished again, and its scorers were another model's
        folder.result.unlink(missing_ok=True)
        if not task.update:
            folder.scorers.unlink(missing_ok=True)
    elif not trainer.progress.best_epoch:
        raise UserError(f"{folder.path} has no validated epoch to end with. Set epochs above {trainer.start_epoch}.")


def _seen(domain: Dataset) -> Seen:
    events = domain.build()[0].interactions()
    times = None if events.times is None else events.times.numpy()
    return Seen.of(domain.user_num - 1, domain.item_num - 1, len(events.items), times)


def _record(task: Task, config: RunConfig, trainer: Trainer, data: Data, folder: RunFolder, log: RunLog) -> Values:
    """Write the files that make the folder a run, and return its manifest."""
    model, settings, domains = trainer.model, task.settings, data.dataset.domains
    settings["epochs"] = max(settings["epochs"], trainer.start_epoch)  # so that they repeat what was trained
    filled = folder.read_manifest().get("filled", {}) if folder.manifest.exists() else {}
    filled |= (task.pilot["filled"] if task.pilot else {}) | config.filled
    has_validation = (
        bool(task.pilot or data.valid or (task.update and task.update.scorers())) or folder.scorers.exists()
    )
    manifest = {
        "model": config["model"],
        "dataset": config["dataset"],
        "fingerprint": data.fingerprint(model),
        "servable": type(model).vectors is not Model.vectors,
        "second_stage": takes_second_stage(config, model, has_validation),
        "recipes": {name: domain.for_serving()[0] for name, domain in domains.items()},
        "seen": {name: _seen(domain).to_json() for name, domain in domains.items()},
        "kinds": sorted({kind for domain in domains.values() for kind in domain.kinds.common}),
        "filled": filled,
        "settings": settings,
    }
    if task.update:
        manifest["update"] = task.update.to_json()
    folder.write_manifest(**manifest)
    write_yaml(folder.config, settings)
    write_json(folder.ids, model.id_maps)
    log.write_to(folder.log)
    if config.filled:
        logger.debug("Chosen for this data: %s", ", ".join(f"{name}={value}" for name, value in config.filled.items()))
    return manifest


def _all_counts(counts: dict[str, Any]) -> str:
    parts = (
        f"{name} ({_all_counts(own)})" if isinstance(own, dict) else f"{own:,} {name}" for name, own in counts.items()
    )
    return ", ".join(parts)


def _in_words(counts: dict[str, Any]) -> str:
    if "users" in counts:
        return f"{counts['train']:,} interactions of {counts['users']:,} users with {counts['items']:,} items"
    return " and ".join(f"{_in_words(own)} ({name})" for name, own in counts.items() if isinstance(own, dict))


def _train(task: Task, trainer: Trainer, data: Data, folder: RunFolder) -> None:
    """Train what remains of the epochs, and leave the model at its best."""
    config, model = trainer.config, trainer.model
    logger.info("Training %s on %s.", config["model"], _in_words(data.dataset.counts()))
    n_parameters, batch_size = sum(p.numel() for p in model.parameters()), data.train.config["train_batch_size"]
    logger.debug(
        "%d parameters on %s, in batches of %d, into %s", n_parameters, config["device"], batch_size, folder.path
    )

    chosen = task.pilot["chosen"] if task.pilot else task.update.chosen if task.update else {}
    for name, value in chosen.items():
        setattr(model, name, value)
    if task.elsewhere and not trainer.is_done:
        task.elsewhere(trainer, data.dataset)
        trainer.resume(folder.last, data.train)
    trainer.fit(data.train, data.valid, show_progress=config["show_progress"], callback_fn=task.on_validation)
    distributed.leave()
    trainer.optimizer.state.clear()  # it is in the last checkpoint, and takes twice the model's memory
    trainer.adopt(chosen)
    ops.release_freed_memory()


def _finish(task: Task, trainer: Trainer, data: Data, folder: RunFolder, result: Result, has_second: bool) -> Result:
    """Fit or take the second stage, score the held-out splits, and write what serving needs."""
    config, model = trainer.config, trainer.model
    stages = stages_of(model, data.dataset.build()[0]) if task.is_final or has_second else {}
    folds: dict[str, Sequence[Stages]] = {name: [own] for name, own in stages.items()}
    if has_second:
        ops.release_freed_memory()
        started, second = perf_counter(), SecondStages(config, model, data.dataset, stages)
        fitted_in = RunFolder(folder.pilot) if task.pilot else folder
        if not (task.pilot or folder.scorers.exists()):
            logger.info("Learning to put the best items in a better order.")
            write_scorers(folder, second.fit(data.valid))
        stages, folds = second.load(fitted_in)
        in_pilot = task.pilot["seconds"]["second_stage"] if task.pilot else 0
        result["seconds"]["second_stage"] = in_pilot + perf_counter() - started
    if data.valid and (has_second or config["holdout"] == "valid"):
        result |= results.validated(trainer, data, folds)
    if not task.is_final:
        return result

    if task.pilot:
        result = results.after_pilot(result, task.pilot)
    if task.update:
        result = results.after_update(result, task.update)
    if data.test:
        logger.info("Testing.")
        figures, rankings = results.tested(trainer, data, stages)
        result |= figures
        write_test_ranks(folder, rankings)
    if stages:
        ops.release_freed_memory()
        write_for_serving(folder, config, model, data.dataset, stages)
    return result
