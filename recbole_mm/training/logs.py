"""Where log lines go while a workflow runs."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return re.sub(r"\x1b\[[\d;]*m", "", super().format(record))  # RecBole colours its messages


class _LogFile(logging.FileHandler):
    """Gives up in one line if the disk is full, where `logging` prints a traceback for each record."""

    has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif not self.has_failed:
            self.has_failed = True
            print(f"{self.baseFilename} is cut short: {error.strerror}.", file=sys.stderr)

    def close(self) -> None:
        with suppress(OSError):  # closing tries the failed write again
            super().close()


class Curves:
    """Writes scalars for TensorBoard at once. Its own writer does so in a thread, whose errors no caller can catch."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"

    def add_scalar(self, name: str, value: float, step: int) -> None:
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value)])
        events = [Event(wall_time=time.time(), step=step, summary=summary)]
        if not self.path.exists():
            events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from error

    def __enter__(self) -> None:
        """A trainer enters TensorBoard's own writer to have it closed. This one keeps no file open."""

    def __exit__(self, *error: object) -> None:
        pass


class RunLog(MemoryHandler):
    """Holds lines back until the run has a folder, so that a run which fails to start leaves nothing behind."""

    def write_to(self, path: Path) -> None:
        file = _LogFile(path, encoding="utf-8")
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
    """Show our own lines and everyone's warnings from `level` up, and keep every line for the run's log.

    Our lines of the level INFO speak to the person who waits. Those of DEBUG hold the detail.
    """

    def shown(record: logging.LogRecord) -> bool:
        return record.name.startswith("recbole_mm") or record.levelno >= logging.WARNING

    console, log, root = logging.StreamHandler(sys.stderr), RunLog(capacity=1), logging.getLogger()
    console.setLevel(level.upper())
    console.addFilter(shown)
    ours = logging.getLogger("recbole_mm")
    old_level, our_old_level = root.level, ours.level
    ours.setLevel(logging.DEBUG)
    root.setLevel(min(logging.INFO, console.level))
    root.addHandler(console)
    root.addHandler(log)
    try:
        yield log
    finally:
        root.setLevel(old_level)
        ours.setLevel(our_old_level)
        root.removeHandler(console)
        root.removeHandler(log)
        log.close()
