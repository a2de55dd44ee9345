"""The course of training: validation, early stopping, checkpoints and resuming."""

import logging
import random
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import recbole.trainer.trainer as stock
import torch
from recbole.data.dataloader import AbstractDataLoader
from recbole.utils import EvaluatorType
from tqdm import tqdm

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.evaluation.groups import group_metrics
from recbole_mm.evaluation.queries import queries_of
from recbole_mm.evaluation.ranking import Ranker, Ranking
from recbole_mm.io.domains import MAIN, columns, flattened
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.serving.second_stage import SecondStage
from recbole_mm.training import checkpoint, distributed
from recbole_mm.training.epochs import EpochTrainer
from recbole_mm.training.logs import Curves
from recbole_mm.training.stopping import is_exhausted

_MANY_ROWS = 1_000_000

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far training has come. Epochs count from 1."""

    epochs: list[dict[str, Any]] = field(default_factory=list)  # losses, seconds and validation score of each
    best_epoch: int = 0
    best_valid_result: dict[str, Any] | None = None
    stopped: bool = False
    chosen: dict[str, float] = field(default_factory=dict)  # the model's `open_choices`, once training has ended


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
        self.ranker = Ranker(config)
        self.rankings: dict[str, Ranking] = {}  # of the latest evaluation, by domain
        self.second: Mapping[str, SecondStage] = {}  # by domain, once a run has fitted it

    def _validate(self, valid_data: AbstractDataLoader, epoch: int) -> dict[str, Any]:
        start = perf_counter()
        measure = partial(self._measure, valid_data, self.train_data.config["watched_users"])
        with ops.dividing(not self.is_alone and self._can_divide_validation):
            results = measure() if self.is_alone or ops.is_divided() else distributed.from_first(measure)
        score = self._score(results)
        self.wandblogger.log_metrics(columns(results) | {"valid_step": epoch}, head="valid")
        self.tensorboard.add_scalar(f"valid/{self.valid_metric}", score, epoch)
        self.cur_step += 1
        if score > self.best_valid_score if self.valid_metric_bigger else score < self.best_valid_score:
            self.best_valid_score, self.cur_step = score, 0
            self.progress.best_epoch, self.progress.best_valid_result = epoch, self._rounded(results)
        return {"valid_score": score, "valid_seconds": perf_counter() - start}

    @property
    def _can_divide_validation(self) -> bool:
        """Not if each process would draw other candidates, or if a metric reads more than the top of a list."""
        config = self.config
        is_fixed = config["eval_args"]["mode"]["valid"] == "full" or (
            config["protocol"] == "paper" and not config["repeatable"]
        )
        return is_fixed and self.eval_type == EvaluatorType.RANKING and "gauc" not in map(str.lower, config["metrics"])

    def _score(self, results: dict[str, dict[str, float]]) -> float:
        return float(np.mean([metrics[self.valid_metric] for metrics in results.values()]))

    def _is_exhausted(self) -> bool:
        sign = 1 if self.valid_metric_bigger else -1
        scores = [sign * record["valid_score"] for record in self.progress.epochs if "valid_score" in record]
        adapted = self.train_data.config  # by the model, to its data
        return is_exhausted(scores, adapted["stopping_step"], bool(adapted["watched_users"]))

    def _choose(self, valid_data: AbstractDataLoader, saved: bool) -> None:
        """Give the model's `open_choices` the values that validate best, and score the best epoch on all users."""
        content = checkpoint.load(self.saved_model_file) if saved else None
        if content:
            checkpoint.restore(self.model, content)
        sign, watched = 1 if self.valid_metric_bigger else -1, self.train_data.config["watched_users"]
        for name, values in self.model.open_choices.items():
            scores = {}
            for value in values:
                setattr(self.model, name, value)
                scores[value] = self._score(self._measure(valid_data, watched))
            best = self.progress.chosen[name] = max(values, key=lambda value: sign * scores[value])
            setattr(self.model, name, best)
            logger.info("Validation chose %s=%g: %s %.4f", name, best, self.valid_metric, scores[best])
        results = self._measure(valid_data)
        self.best_valid_score, self.progress.best_valid_result = self._score(results), self._rounded(results)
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
        if (
            (self.model.open_choices or self.train_data.config["watched_users"])
            and valid_data
            and self.eval_step
            and self.is_first
        ):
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
        bar = tqdm(
            initial=self.start_epoch,
            total=self.epochs,
            unit="epoch",
            leave=False,
            disable=None if show_progress else True,
        )
        with bar, self.tensorboard:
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
                self._report(record, bar, verbose)
                if callback_fn and "valid_score" in record:
                    callback_fn(epoch - 1, record["valid_score"])

    def _report(self, record: dict[str, Any], bar: tqdm, verbose: bool) -> None:
        line = ", ".join(f"{name} {value:.4g}" for name, value in record["losses"].items()) or "fitted"
        status = f"loss {sum(record['losses'].values()):.4f}"
        if "valid_score" in record:
            status = f"{self.valid_metric} {record['valid_score']:.4f}"
            status += f" (best {self.best_valid_score:.4f}, epoch {self.progress.best_epoch})"
            line += f"; valid {status}"
        bar.set_postfix_str(status, refresh=False)
        bar.update()
        self.wandblogger.log_metrics(record["losses"] | {"train_step": record["epoch"]}, head="train")
        if verbose:
            logger.info(
                "Epoch %d, %.1f s: %s",
                record["epoch"],
                record["train_seconds"],
                line,
                extra={"on_bar": not bar.disable},
            )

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
        self.train_data, patience = train_data, train_data.config["stopping_step"]
        self.progress.stopped = self._is_exhausted() or (self.progress.stopped and self.cur_step > patience)
        if self.folder and self.progress.best_epoch == self.start_epoch:
            checkpoint.save(self.folder.best, self, content["epoch"])
        states = content["random"]
        random.setstate(states["python"])
        np.random.set_state(tuple(states["numpy"]))
        torch.set_rng_state(states["torch"].cpu())
        if states["cuda"] is not None and self.device.type == "cuda":
            torch.cuda.set_rng_state(states["cuda"].cpu(), self.device)
        train_data.generator.set_state(states["loader"].cpu())

    def _measure(self, eval_data: AbstractDataLoader, most: int | None = None) -> dict[str, dict[str, float]]:
        """The metrics of at most `most` users, by domain."""
        if self.eval_type == EvaluatorType.VALUE:
            return {MAIN: super().evaluate(eval_data, load_best_model=False)}
        return {
            name: self.ranker.measure(scorer, queries_of(loader).thinned(most))
            for name, (scorer, loader) in scored_domains(self.model.eval(), eval_data).items()
        }

    def _rank(self, eval_data: AbstractDataLoader) -> dict[str, dict[str, float]]:
        """The same through the second stage, with the lists kept in `rankings`."""
        self.rankings = {
            name: self.ranker.rank(scorer, queries_of(loader), self.second.get(name))
            for name, (scorer, loader) in scored_domains(self.model.eval(), eval_data).items()
        }
        return {domain: ranking.metrics for domain, ranking in self.rankings.items()}

    def _rounded(self, results: dict[str, dict[str, float]]) -> dict[str, Any]:
        places = self.config["metric_decimal_place"]
        rounded = {
            domain: {name: round(float(value), places) for name, value in metrics.items()}
            for domain, metrics in results.items()
        }
        return flattened(rounded)

    def groups(self, test_data: AbstractDataLoader) -> dict[str, Any]:
        """After `evaluate` on a log's test period: `test_groups`, and `first_stage_test_groups` if there are two."""
        found: dict[str, dict[str, Any]] = {}
        for name, (scorer, loader) in scored_domains(self.model, test_data).items():
            by_key = group_metrics(self.ranker, scorer, loader, self.rankings[name], self.second.get(name))
            for key, groups in by_key.items():
                rounded = {group: metrics and self._rounded({MAIN: metrics}) for group, metrics in groups.items()}
                found.setdefault(key, {})[name] = rounded
        return {key: flattened(by_domain) for key, by_domain in found.items()}

    def adopt(self, chosen: Mapping[str, float]) -> None:
        """Go back to the best epoch, and give it the values that a pilot chose for the model's `open_choices`."""
        content = checkpoint.load(self.saved_model_file)
        checkpoint.restore(self.model, content)
        for name, value in chosen.items():
            setattr(self.model, name, value)
        if chosen:
            self.progress.chosen = dict(chosen)
            checkpoint.save(Path(self.saved_model_file), self, content["epoch"])

    @property
    def first_stage_result(self) -> dict[str, Any]:
        """Of the latest evaluation, which had a second stage."""
        rankings = {name: ranking.first_stage or ranking for name, ranking in self.rankings.items()}
        return self._rounded({name: ranking.metrics for name, ranking in rankings.items()})

    @property
    def latest_score(self) -> float:
        """The `valid_metric` of the latest evaluation."""
        return self._score({name: ranking.metrics for name, ranking in self.rankings.items()})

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
        results = self._measure(eval_data) if self.eval_type == EvaluatorType.VALUE else self._rank(eval_data)
        self.wandblogger.log_eval_metrics(columns(results), head="eval")
        return self._rounded(results)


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
