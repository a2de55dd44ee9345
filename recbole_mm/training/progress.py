"""How far training has come, for its checkpoints and for the person who waits."""

import logging
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10  # where no terminal can show a bar

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    """Epochs count from 1."""

    epochs: list[dict[str, Any]] = field(default_factory=list)  # losses, seconds and validation score of each
    best_epoch: int = 0
    best_valid_result: dict[str, Any] | None = None
    stopped: bool = False
    chosen: dict[str, float] = field(default_factory=dict)  # the model's `open_choices`, once training has ended


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


class Reporter:
    """Writes each epoch to the run's log, and shows a bar or now and then a line, with the time that is left."""

    def __init__(self, progress: Progress, n_epochs: int, patience: int | None, metric: str, shows_bar: bool) -> None:
        """`patience` is in epochs, and None if training cannot stop early."""
        self.progress, self.n_epochs, self.patience, self.metric = progress, n_epochs, patience, metric
        self._first_epoch = len(progress.epochs)
        self._started = self._last_line = perf_counter()
        self.bar = tqdm(bar_format="{desc}", leave=False, disable=None if shows_bar else True)

    def _status(self, epoch: int) -> str:
        pace = (perf_counter() - self._started) / max(1, epoch - self._first_epoch)
        earliest_end = self.n_epochs
        if self.patience is not None:
            earliest_end = min(self.n_epochs, (self.progress.best_epoch or epoch) + self.patience)
        left = duration(pace * max(0, earliest_end - epoch))
        if earliest_end == self.n_epochs:
            status = f"Epoch {epoch} of {self.n_epochs}, about {left} left"
        else:
            status = f"Epoch {epoch}, at least {left} left"
        best = self.progress.epochs[self.progress.best_epoch - 1] if self.progress.best_epoch else {}
        if "valid_score" in best:
            status += f". Best {self.metric} on validation so far: {best['valid_score']:.4f}"
        return f"{status}."

    def report(self, record: dict[str, Any]) -> None:
        line = ", ".join(f"{name} {value:.4g}" for name, value in record["losses"].items()) or "fitted"
        if "valid_score" in record:
            line += f"; valid {self.metric} {record['valid_score']:.4f} (the best is epoch {self.progress.best_epoch})"
        logger.debug("Epoch %d, %.1f s: %s", record["epoch"], record["train_seconds"], line)
        if not self.bar.disable:
            self.bar.set_description_str(self._status(record["epoch"]))
        elif perf_counter() - self._last_line > _SECONDS_BETWEEN_LINES and record["epoch"] < self.n_epochs:
            logger.info("%s", self._status(record["epoch"]))
            self._last_line = perf_counter()
