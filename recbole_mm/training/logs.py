"""Where log lines go while a workflow runs."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return re.sub(r"\x1b\[[\d;]*m", "", super().format(record))  # RecBole colours its messages


class RunLog(MemoryHandler):
    """Holds lines back until the run has a folder, so that a run which fails to start leaves nothing behind."""

    def write_to(self, path: Path) -> None:
        file = logging.FileHandler(path, encoding="utf-8")
        file.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
        self.setTarget(file)
        self.flush()

    def close(self) -> None:
        file = self.target
        super().close()
        if file:
            file.close()


@contextmanager
def silenced() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)


@contextmanager
def tracking(settings: dict[str, Any], folder: Path) -> Iterator[None]:
    """Give a training a run of its own in Weights & Biases, unless the caller has started one."""
    if not settings["log_wandb"]:
        yield
        return
    import wandb

    with (
        nullcontext() if wandb.run else wandb.init(project=settings["wandb_project"], name=folder.name, config=settings)
    ):
        yield


@contextmanager
def logging_run(level: str = "INFO") -> Iterator[RunLog]:
    """Show our own lines and everyone's warnings from `level` up, and keep every line for the run's log."""

    def shown(record: logging.LogRecord) -> bool:
        ours = record.name.startswith("recbole_mm") and not getattr(record, "on_bar", False)
        return ours or record.levelno >= logging.WARNING

    console, log, root = logging.StreamHandler(sys.stderr), RunLog(capacity=1), logging.getLogger()
    console.setLevel(level.upper())
    console.addFilter(shown)
    old_level = root.level
    root.setLevel(min(logging.INFO, console.level))
    root.addHandler(console)
    root.addHandler(log)
    try:
        yield log
    finally:
        root.setLevel(old_level)
        root.removeHandler(console)
        root.removeHandler(log)
        log.close()
