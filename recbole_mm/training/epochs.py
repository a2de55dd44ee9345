"""One epoch of training, in one process or in several."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import recbole.trainer.trainer as stock
import torch
from recbole.data.dataloader import AbstractDataLoader
from recbole.data.interaction import Interaction
from recbole.utils import init_seed
from tqdm import tqdm

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.errors import UserError
from recbole_mm.models.completeness import check_loss
from recbole_mm.models.contract import Model
from recbole_mm.training import distributed


@contextmanager
def _repeatable(enabled: bool) -> Iterator[None]:
    """Without this, the gradient of plain indexing adds up in an order that depends on the threads."""
    settings: Any = torch.utils.deterministic
    mode, fill = torch.get_deterministic_debug_mode(), settings.fill_uninitialized_memory
    if enabled:
        torch.set_deterministic_debug_mode(max(mode, 1))
        settings.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        settings.fill_uninitialized_memory = fill


class EpochTrainer(stock.Trainer):
    """RecBole's `Trainer`, with a faster epoch."""

    model: Model
    optimizer: torch.optim.Optimizer
    train_data: AbstractDataLoader

    def __init__(self, config: RunConfig, model: Model) -> None:
        # RecBole's wrapper for several processes needs GPUs, so we average the gradients ourselves.
        super().__init__(changed(config, {"single_spec": True}), model)
        self.is_alone = config["single_spec"]
        self.is_first = self.is_alone or torch.distributed.get_rank() == 0
        self._start_rates = [group["lr"] for group in self.optimizer.param_groups]
        ops.keep_freed_memory()

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        kwargs.setdefault("params", self.model.parameter_groups())
        optimizer = super()._build_optimizer(**kwargs)
        if isinstance(optimizer, torch.optim.Adam):
            for group in optimizer.param_groups:
                group["fused"] = True
        return optimizer

    def _take_optimizer(self) -> None:
        """Take the model's own optimiser for its current phase, if it has one."""
        own = self.model.make_optimizer()
        if own is not None and own is not self.optimizer:
            self.optimizer, self._start_rates = own, [group["lr"] for group in own.param_groups]

    def _set_rates(self, epochs_done: float) -> None:
        """Apply the setting `lr_decay`."""
        decay = self.config["lr_decay"]
        if not decay:
            return
        if decay == "linear":
            share = 1 - epochs_done / self.epochs
        else:
            factor, span = decay
            share = factor ** (math.floor(epochs_done) / span)
        for group, rate in zip(self.optimizer.param_groups, self._start_rates, strict=True):
            group["lr"] = share * rate

    def _train_epoch(
        self, train_data: AbstractDataLoader, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> Any:
        """Return the sum of each loss term. Unlike RecBole's loop, no step reads a number back from the device."""
        if self.enable_amp or self.enable_scaler:
            return super()._train_epoch(train_data, epoch_idx, loss_func)
        totals = []
        batches = tqdm(train_data, unit="batch", leave=False, delay=5, disable=None if show_progress else True)
        for step, interaction in enumerate(batches):
            self._set_rates(epoch_idx + step / len(train_data))
            self.optimizer.zero_grad()
            losses = (loss_func or self.model.calculate_loss)(self._on_device(interaction))
            terms = torch.stack([term.reshape(()) for term in check_loss(self.model, losses)])
            terms.sum().backward()
            if not self.is_alone:
                distributed.average([p.grad for p in self.model.parameters() if p.grad is not None])
            if self.clip_grad_norm:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.clip_grad_norm)
            self.optimizer.step()
            totals.append(terms.detach())
        self.optimizer.zero_grad()
        sums = torch.stack(totals).sum(0)
        if not self.is_alone:
            distributed.average([sums])
        return tuple(sums.tolist()) if len(sums) > 1 else sums.item()

    def _on_device(self, batch: Interaction) -> Interaction:
        """From pinned memory, a copy to a GPU need not wait for the steps before it."""
        if self.device.type != "cuda":
            return batch.to(self.device)
        return Interaction({name: batch[name].pin_memory().to(self.device, non_blocking=True) for name in batch})

    def _train(self, epoch: int, show_progress: bool) -> dict[str, Any]:
        if not self.is_alone:  # each process has draws of its own, which a resumed run repeats
            self.train_data.sampler.seed = self.config["seed"]
            self.train_data.sampler.set_epoch(epoch)
            seeds = np.random.SeedSequence([self.config["seed"], epoch, torch.distributed.get_rank()])
            init_seed(int(seeds.generate_state(1)[0]), self.config["reproducibility"])
        start = perf_counter()
        with _repeatable(self.config["reproducibility"] and self.device.type == "cpu"):
            phase = self.model.phase
            self.model.begin_epoch(epoch)
            if self.model.has_closed_form():
                self.model.fit()
                return {"epoch": epoch, "losses": {}, "train_seconds": perf_counter() - start}
            if epoch == 1 or self.model.phase != phase:
                self._take_optimizer()
            if self.config["decay_per_row"]:
                for group in self.optimizer.param_groups:
                    group["weight_decay"] = self.weight_decay + self.config["decay_per_row"] / len(
                        self.train_data.dataset
                    )
            self._set_rates(epoch - 1)  # for the epochs that RecBole's own loop trains
            with ops.dividing(not self.is_alone):
                sums = np.atleast_1d(self._train_epoch(self.train_data, epoch - 1, show_progress=show_progress))
        names: Sequence[str] = self.model.loss_terms
        if len(names) != len(sums):  # as when a subclass adds a term
            names = [f"loss{n + 1}" if len(sums) > 1 else "loss" for n in range(len(sums))]
        losses = dict(zip(names, (sums / len(self.train_data)).tolist(), strict=True))
        for name, value in losses.items():
            if not math.isfinite(value):
                raise UserError(f"Training diverged: in epoch {epoch} the {name} term is {value}. Lower learning_rate.")
            self.tensorboard.add_scalar(f"loss/{name}", value, epoch)
        self.train_loss_dict[epoch - 1] = float(sums.sum())
        return {"epoch": epoch, "losses": losses, "train_seconds": perf_counter() - start}
