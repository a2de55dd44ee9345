"""Training one model in its folder, from the data to `result.json`."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values, changed
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import OutOfMemory, UserError, shell_word
from recbole_mm.io.files import write_json, write_yaml
from recbole_mm.io.live.seen import Seen
from recbole_mm.io.run_folder import RunFolder, fresh_folder, is_unused, locked, write_arrays
from recbole_mm.models.contract import Model
from recbole_mm.runs.outputs import indexed, item_content, model_vectors, ranking_arrays
from recbole_mm.runs.reopening import check_data
from recbole_mm.runs.result import after_pilot, tested, trained, validated
from recbole_mm.runs.second_stage import SecondStages, takes_second_stage
from recbole_mm.serving.store import write_content, write_vectors
from recbole_mm.training import distributed
from recbole_mm.training.experiment import build_model, load_data
from recbole_mm.training.footprint import check_footprint
from recbole_mm.training.gauge import MemoryGauge
from recbole_mm.training.logs import logging_run, tracking
from recbole_mm.training.processes import assisted
from recbole_mm.training.trainer import Trainer, create_trainer

Elsewhere = Callable[[Trainer, Domains], None]  # trains the remaining epochs into the trainer's folder

logger = logging.getLogger(__name__)


def check_unused(path: str | Path | None, resume: bool) -> None:
    if not (resume or path is None or is_unused(Path(path))):
        raise UserError(f"{path} is not empty. Name another output_dir, or go on with that run with --resume={path}.")


@contextmanager
def claimed(config: RunConfig, output_dir: str | Path | None, resume: bool) -> Iterator[RunFolder]:
    """The run's folder, for this process alone. An interruption gains a note on how to go on."""
    folder = RunFolder(
        output_dir or fresh_folder(config["checkpoint_dir"], f"{config['model']}-{Path(config['data_path']).name}")
    )
    with locked(folder.path):
        check_unused(folder.path, resume)
        try:
            yield folder
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(
                "The GPU is out of memory. Lower eval_batch_size or embedding_size, or set use_gpu=false."
            ) from error
        except UserError:
            if not output_dir and is_unused(folder.path):
                shutil.rmtree(folder.path, ignore_errors=True)
            raise
        except (KeyboardInterrupt, OSError) as error:
            if not is_unused(folder.path):
                error.add_note(f"The run can go on with --resume={shell_word(folder.path)}")
            raise


def train_stage(
    config: RunConfig,
    settings: Values,
    output_dir: str | Path | None,
    resume: bool,
    dataset: Domains | None,
    on_validation: Callable[[int, float], None] | None = None,
    test: bool = True,
    pilot: Mapping[str, Any] | None = None,
    elsewhere: Elsewhere | None = None,
) -> dict[str, Any]:
    """Train one model under `config`, in a folder that records the `settings` of the whole run."""
    with ExitStack() as stack:
        log = stack.enter_context(logging_run(config["state"]))
        started = perf_counter()
        last = RunFolder(output_dir).last if output_dir else None
        if not elsewhere:
            config = stack.enter_context(assisted(config, last if last and last.exists() else None))
        data = load_data(config, dataset)
        logger.info("%s: %s", config["dataset"], _in_words(data.dataset.counts()))
        loaded = perf_counter()
        check_footprint(changed(config, {"nproc": 1}) if elsewhere else config, data.train.dataset)
        gauge = stack.enter_context(MemoryGauge(config["device"]))
        model = build_model(config, data)
        fingerprint = data.fingerprint(model)
        seconds = {"load": loaded - started, "build": perf_counter() - loaded}

        folder = stack.enter_context(claimed(config, output_dir, resume))
        if folder.manifest.exists():
            check_data(folder, fingerprint, config)
        if folder.best.exists() and not folder.last.exists():
            raise UserError(f"{folder.last} is missing, so training cannot go on. The model is left as it is.")
        stack.enter_context(tracking(settings, folder.path))
        trainer = create_trainer(config, model, folder)
        if folder.last.exists():
            trainer.resume(folder.last, data.train)
            logger.info("Resuming after epoch %d", trainer.start_epoch)
        if trainer.start_epoch < trainer.epochs and not trainer.progress.stopped:
            folder.result.unlink(missing_ok=True)  # a run that is extended is unfinished again
        elif not trainer.progress.best_epoch:
            raise UserError(
                f"{folder.path} has no validated epoch to end with. Set epochs above {trainer.start_epoch}."
            )
        settings["epochs"] = max(settings["epochs"], trainer.start_epoch)  # so that they repeat what was trained
        has_second = takes_second_stage(config, model, bool(pilot or data.valid))
        folder.write_manifest(
            second_stage=has_second,
            recipes={name: part.for_serving()[0] for name, part in data.dataset.domains.items()},
            seen={name: _seen(part).to_json() for name, part in data.dataset.domains.items()},
            model=config["model"],
            dataset=config["dataset"],
            fingerprint=fingerprint,
            servable=type(model).vectors is not Model.vectors,
            settings=settings,
        )
        write_yaml(folder.config, settings)
        write_json(folder.ids, model.id_maps)
        log.write_to(folder.log)

        parameters = sum(parameter.numel() for parameter in model.parameters())
        logger.info(
            "Training %s (%s parameters) on %s into %s",
            config["model"],
            f"{parameters:,}",
            config["device"],
            folder.path,
        )
        if (batch_size := data.train.config["train_batch_size"]) > config["train_batch_size"]:
            logger.info("Batches have %s rows, to keep to max_steps_per_epoch.", f"{batch_size:,}")
        for name, value in pilot["chosen"].items() if pilot else ():
            setattr(model, name, value)
        if elsewhere and trainer.start_epoch < trainer.epochs and not trainer.progress.stopped:
            elsewhere(trainer, data.dataset)
            trainer.resume(folder.last, data.train)
        trainer.fit(data.train, data.valid, show_progress=config["show_progress"], callback_fn=on_validation)

        distributed.leave()
        trainer.optimizer.state.clear()  # it is in the last checkpoint, and takes twice the model's memory
        trainer.adopt(pilot["chosen"] if pilot else {})
        result = trained(trainer, data, fingerprint, seconds)
        ops.release_freed_memory()
        vectors = model_vectors(model, data.dataset) if test or has_second else {}
        ops.release_freed_memory()
        second_started = perf_counter()
        second = SecondStages(config, model, data.dataset, vectors) if has_second else None
        ops.release_freed_memory()
        if second and pilot:
            second.load(RunFolder(folder.pilot))
        elif second:
            second.fit(folder, data.valid)
        if second:  # its tables and its fit, the pilot's included
            in_pilot = pilot["seconds"]["second_stage"] if pilot else 0
            result["seconds"]["second_stage"] = in_pilot + perf_counter() - second_started
        if second and not pilot:
            result |= validated(trainer, data, second) | {"best_valid_score": trainer.latest_score}
            logger.info("With the second stage, out of fold: %s %.4f", trainer.valid_metric, trainer.latest_score)
        if test:
            result = (after_pilot(result, pilot) if pilot else result) | tested(trainer, data, second)
            if result["test_result"] and trainer.rankings:
                write_arrays(folder.test_ranks, {name: ranking_arrays(r) for name, r in trainer.rankings.items()})
            if second:
                write_arrays(folder.signals, {name: stage.to_arrays() for name, stage in second.whole.items()})
            if vectors and fingerprint["modalities"]:
                ops.release_freed_memory()
                parts = data.dataset.domains.items()
                write_content(folder, {name: item_content(part, model.modalities) for name, part in parts})
            if vectors:
                write_json(
                    folder.catalogue, {name: part.for_serving()[1] for name, part in data.dataset.domains.items()}
                )
                write_vectors(folder, {name: indexed(own) for name, own in vectors.items()})
            write_json(folder.memory, gauge.read())
            write_json(folder.result, result)
        return result | {"output_dir": str(folder.path)}


def _seen(domain: Dataset) -> Seen:
    events = domain.build()[0].interactions()
    times = None if events.times is None else events.times.numpy()
    return Seen.of(domain.user_num - 1, domain.item_num - 1, len(events.items), times)


def _in_words(counts: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({_in_words(n)})" if isinstance(n, dict) else f"{n:,} {name}" for name, n in counts.items()
    )
