"""The course of training: validation, early stopping, checkpoints and resuming."""

import logging
import random
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import recbole.trainer.trainer as stock
import torch
from recbole.data.dataloader import AbstractDataLoader
from recbole.utils import EvaluatorType

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.evaluation.judge import Judge
from recbole_mm.evaluation.ranking import Metrics
from recbole_mm.io.domains import MAIN, columns, flattened
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.training import checkpoint, distributed
from recbole_mm.training.epochs import EpochTrainer
from recbole_mm.training.logs import Curves
from recbole_mm.training.progress import Progress, Reporter
from recbole_mm.training.stopping import is_exhausted

_MANY_ROWS = 1_000_000  # from which the memory that is kept for reuse would be missed

logger = logging.getLogger(__name__)


class Trainer(EpochTrainer):
    """Given a run folder it writes only there, and keeps the last epoch too, from which it can resume exactly."""

    eval_step: int
    cur_step: int
    best_valid_score: float

    def __init__(self, config: RunConfig, model: Model) -> None:
        super().__init__(config, model)
        self.saved_model_file: str = self.saved_model_file.replace(".pth", f"-{secrets.token_hex(4)}.pth")
        if model.has_closed_form():
            self.epochs, self.eval_step = 1, min(self.eval_step, 1)
        self.folder: RunFolder | None = None
        self.progress = Progress()
        self.after_saving: Callable[[dict[str, Any]], None] = lambda record: None  # gets each epoch's record

    @property
    def is_done(self) -> bool:
        """Whether `fit` would train no further epoch."""
        return self.start_epoch >= self.epochs or self.progress.stopped

    @property
    def _sign(self) -> int:
        """Times this, a larger validation score is the better one."""
        return 1 if self.valid_metric_bigger else -1

    def _validate(self, valid_data: AbstractDataLoader, epoch: int) -> dict[str, Any]:
        start = perf_counter()
        measure = partial(self._measure, valid_data, self.config["watched_users"])
        with ops.dividing(not self.is_alone and self._can_divide_validation):
            each_takes_part = self.is_alone or ops.is_divided()
            results = measure() if each_takes_part else distributed.from_first(measure)
        score = self.score_of(results)
        self.wandblogger.log_metrics(columns(results) | {"valid_step": epoch}, head="valid")
        self.tensorboard.add_scalar(f"valid/{self.valid_metric}", score, epoch)
        self.cur_step += 1
        if self._sign * score > self._sign * self.best_valid_score:
            self.best_valid_score, self.cur_step = score, 0
            self.progress.best_epoch, self.progress.best_valid_result = epoch, self.rounded(results)
        return {"valid_score": score, "valid_seconds": perf_counter() - start}

    @property
    def _can_divide_validation(self) -> bool:
        """Not if each process would draw other candidates, or if a metric reads more than the top of a list."""
        config = self.config
        is_fixed = config["eval_args"]["mode"]["valid"] == "full" or (
            config["protocol"] == "paper" and not config["repeatable"]
        )
        return is_fixed and self.eval_type == EvaluatorType.RANKING and "gauc" not in map(str.lower, config["metrics"])

    def score_of(self, results: Mapping[str, Metrics]) -> float:
        """The `valid_metric`, as the mean over the domains."""
        return float(np.mean([metrics[self.valid_metric] for metrics in results.values()]))

    def _is_exhausted(self) -> bool:
        scores = [self._sign * record["valid_score"] for record in self.progress.epochs if "valid_score" in record]
        return is_exhausted(scores, self.stopping_step, is_sampled=bool(self.config["watched_users"]))

    def _choose(self, valid_data: AbstractDataLoader, saved: bool) -> None:
        """Give the model's `open_choices` the values that validate best, and score the best epoch on all users."""
        content = checkpoint.load(self.saved_model_file) if saved else None
        if content:
            checkpoint.restore(self.model, content)
        for name, values in self.model.open_choices.items():
            scores = {}
            for value in values:
                setattr(self.model, name, value)
                scores[value] = self.score_of(self._measure(valid_data, self.config["watched_users"]))
            best = self.progress.chosen[name] = max(values, key=lambda value: self._sign * scores[value])
            setattr(self.model, name, best)
            logger.debug("Validation chose %s=%g: %s %.4f", name, best, self.valid_metric, scores[best])
        results = self._measure(valid_data)
        self.best_valid_score, self.progress.best_valid_result = self.score_of(results), self.rounded(results)
        if content:
            checkpoint.save(Path(self.saved_model_file), self, content["epoch"], optimizer=content.get("optimizer"))

    def fit(
        self,
        train_data: AbstractDataLoader,
        valid_data: AbstractDataLoader | None = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> tuple[float, dict[str, Any] | None]:
        self.fit_epochs(train_data, valid_data, verbose, saved, show_progress, callback_fn)
        is_validated = valid_data and self.eval_step and self.is_first
        if is_validated and (self.model.open_choices or self.config["watched_users"]):
            self._choose(valid_data, saved)
        ops.release_freed_memory()
        self.best_valid_result = self.progress.best_valid_result
        return self.best_valid_score, self.best_valid_result

    def fit_epochs(
        self,
        train_data: AbstractDataLoader,
        valid_data: AbstractDataLoader | None,
        verbose: bool,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> None:
        """Train until validation stops improving. Without validation, the last epoch is the best."""
        self.train_data, progress = train_data, self.progress
        ops.keep_freed_memory(is_tight=len(train_data.dataset) >= _MANY_ROWS)
        if self.config["train_neg_sample_args"]["dynamic"]:
            train_data.get_model(self.model)
        if not self.is_alone:
            distributed.copy_from_first(self.model)
        validating = bool(valid_data) and self.eval_step > 0
        warmup = sum(self.model.phases.values())
        choices = self.model.open_choices if validating else {}
        for name, values in choices.items():
            setattr(self.model, name, values[0])
        can_stop_early = validating and self.eval_step < self.epochs
        patience = (self.stopping_step + 1) * self.eval_step if can_stop_early else None
        reporter = Reporter(progress, self.epochs, patience, self.valid_metric, show_progress)
        with reporter.bar, self.tensorboard:
            for epoch in range(self.start_epoch + 1, self.epochs + 1):
                if progress.stopped:
                    break
                record = self._train(epoch, show_progress)
                if not validating:
                    progress.best_epoch = epoch
                elif epoch > warmup and (epoch % self.eval_step == 0 or epoch == self.epochs):
                    record |= self._validate(valid_data, epoch)
                progress.epochs.append(record)
                progress.stopped = self._is_exhausted()
                if saved and self.is_first:
                    self._save(epoch)
                    self.after_saving(record)
                self.wandblogger.log_metrics(record["losses"] | {"train_step": epoch}, head="train")
                if verbose:
                    reporter.report(record)
                if callback_fn and "valid_score" in record:
                    callback_fn(epoch - 1, record["valid_score"])

    def save_start(self, train_data: AbstractDataLoader) -> None:
        """Write a checkpoint before the first epoch, for a model whose weights come from elsewhere."""
        self.train_data = train_data
        self._save(0)

    def _save(self, epoch: int) -> None:
        """The last goes first: if the best is then not written, `resume` writes it from the last."""
        if self.folder is None:
            if self.progress.best_epoch == epoch:
                self._save_checkpoint(epoch - 1, verbose=False)
            return
        numpy_state: Any = np.random.get_state()
        states = {
            "python": random.getstate(),
            "numpy": [np.asarray(part).tolist() for part in numpy_state],
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
            "loader": self.train_data.generator.get_state(),
        }
        checkpoint.save(
            self.folder.last,
            self,
            epoch - 1,
            optimizer=self.optimizer.state_dict(),
            progress=asdict(self.progress),
            random=states,
        )
        if self.progress.best_epoch == epoch:
            checkpoint.save(self.folder.best, self, epoch - 1)

    def resume(self, path: Path, train_data: AbstractDataLoader) -> None:
        """Take up the state of a run folder's last checkpoint."""
        content = checkpoint.load(path)
        checkpoint.restore(self.model, content)
        self.model.epoch = content["epoch"] + 1
        self._take_optimizer()
        self.optimizer.load_state_dict(content["optimizer"])
        self.start_epoch, self.cur_step = content["epoch"] + 1, content["cur_step"]
        self.best_valid_score, self.progress = content["best_valid_score"], Progress(**content["progress"])
        self.train_data = train_data
        self.progress.stopped = self._is_exhausted() or (self.progress.stopped and self.cur_step > self.stopping_step)
        if self.folder and self.progress.best_epoch == self.start_epoch:
            checkpoint.save(self.folder.best, self, content["epoch"])
        states = content["random"]
        random.setstate(states["python"])
        np.random.set_state(tuple(states["numpy"]))
        torch.set_rng_state(states["torch"].cpu())
        if states["cuda"] is not None and self.device.type == "cuda":
            torch.cuda.set_rng_state(states["cuda"].cpu(), self.device)
        train_data.generator.set_state(states["loader"].cpu())

    def _measure(self, eval_data: AbstractDataLoader, most: int | None = None) -> dict[str, Metrics]:
        """The metrics of at most `most` users, by domain."""
        if self.eval_type == EvaluatorType.VALUE:
            return {MAIN: super().evaluate(eval_data, load_best_model=False)}
        return Judge(self.config, self.model).metrics(eval_data, most)

    def rounded(self, results: Mapping[str, Metrics]) -> dict[str, Any]:
        """The metrics of each domain, in the form that a result has."""
        places = self.config["metric_decimal_place"]
        rounded = {
            domain: {name: round(float(value), places) for name, value in metrics.items()}
            for domain, metrics in results.items()
        }
        return flattened(rounded)

    def adopt(self, chosen: Mapping[str, float]) -> None:
        """Go back to the best epoch, and give it the values that a pilot chose for the model's `open_choices`."""
        content = checkpoint.load(self.saved_model_file)
        checkpoint.restore(self.model, content)
        for name, value in chosen.items():
            setattr(self.model, name, value)
        if chosen:
            self.progress.chosen = dict(chosen)
            checkpoint.save(Path(self.saved_model_file), self, content["epoch"])

    def evaluate(
        self,
        eval_data: AbstractDataLoader,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> dict[str, Any] | None:
        if not self.is_first:
            return None
        if load_best_model:
            checkpoint.restore(self.model, checkpoint.load(model_file or self.saved_model_file))
        if not eval_data:
            return None
        results = self._measure(eval_data)
        self.wandblogger.log_eval_metrics(columns(results), head="eval")
        return self.rounded(results)


class _NCLTrainer(stock.NCLTrainer, Trainer):
    """NCL's own `fit` differs only in clustering before each epoch."""

    fit = Trainer.fit

    def _train_epoch(
        self, train_data: AbstractDataLoader, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> Any:
        if epoch_idx % self.num_m_step == 0:
            self.model.e_step()
        return super()._train_epoch(train_data, epoch_idx, loss_func)


class _RecVAETrainer(stock.RecVAETrainer, Trainer):
    """RecVAE's alternating epochs."""


def create_trainer(config: RunConfig, model: Model, folder: RunFolder) -> Trainer:
    """Our trainer, with RecBole's own epoch for the two models that have one."""
    kind = {"NCL": _NCLTrainer, "RecVAE": _RecVAETrainer}.get(config.model, Trainer)
    trainer = kind(changed(config, {"checkpoint_dir": str(folder.path)}), model)
    trainer.config["checkpoint_dir"] = config["checkpoint_dir"]
    trainer.tensorboard = Curves(folder.tensorboard)
    trainer.folder, trainer.saved_model_file = folder, str(folder.best)
    return trainer
