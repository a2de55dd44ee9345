"""The trace: a JSON Lines file with a line for each answer.

A thread appends the lines a few times a second, so no request waits for the disk, or fails with it. Each batch is one
write to a file that is opened for appending, so several processes can share the file, and it can be moved away at any
time.
"""

import gzip
import json
import logging
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from recbole_mm.errors import UserError

FORMAT = 1

_START_OF_LINE = b'{"format": '
_FIELDS: dict[str, Any] = {  # those that a reader relies on
    "time": int | float,
    "request_id": str,
    "run": str,
    "user": str | None,
    "basis": str,
    "items": list,
}
_SECONDS_BETWEEN_WRITES = 0.2
_MOST_WAITING = 20_000  # lines; more are dropped, so that a disk that hangs cannot fill the memory

logger = logging.getLogger(__name__)


def _for_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def check_trace(path: Path) -> None:
    """Refuse a path that cannot be written to, or a file that holds something else."""
    try:
        with open(path, "a+b", opener=_for_owner_only) as file:
            file.seek(0)
            start = file.read(len(_START_OF_LINE)).partition(b"\n")[0] if path.is_file() else b""
    except OSError as error:
        raise UserError(f"--trace={path} cannot be written: {error.strerror}.") from error
    if not _START_OF_LINE.startswith(start):
        raise UserError(f"--trace={path} exists, and is no trace. Name another file.")


def read_trace(path: Path) -> Iterator[dict[str, Any] | None]:
    """Each line's record, or None for a line that a full disk has cut off."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _record_in(line, f"{path}, line {number}")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def _record_in(line: bytes, place: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        if _START_OF_LINE.startswith(line.rstrip()[: len(_START_OF_LINE)]):
            return None
        record = None
    if isinstance(record, dict) and record.get("format", FORMAT) != FORMAT:
        raise UserError(f"{place} has format {record['format']}, and this recbole_mm reads {FORMAT}. Upgrade it.")
    if not (isinstance(record, dict) and all(isinstance(record.get(key), kind) for key, kind in _FIELDS.items())):
        raise UserError(f"{place} is no answer that `serve --trace` wrote.")
    return record


class Trace:
    def __init__(self, path: Path, count_lost: Callable[[int], None]) -> None:
        self._path, self._count_lost = path, count_lost
        self._waiting: deque[dict[str, Any]] = deque()
        self._is_failing = False

    def add(self, record: dict[str, Any]) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(record)
        else:
            self._count_lost(1)

    def keep_writing(self, stop: threading.Event) -> None:
        while not stop.wait(_SECONDS_BETWEEN_WRITES):
            self.flush()
        self.flush()

    def flush(self) -> None:
        records = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not records:
            return
        lines = "".join(json.dumps({"format": FORMAT, **record}, ensure_ascii=False) + "\n" for record in records)
        try:
            n_written, cause = self._append(lines.encode(errors="backslashreplace")), "the disk is full"
        except OSError as error:
            n_written, cause = 0, str(error)
        n_lost = len(records) - n_written
        self._count_lost(n_lost)
        if n_lost and not self._is_failing:
            logger.error("Answers are missing from %s: %s.", self._path, cause)
        self._is_failing = n_lost > 0

    def _append(self, lines: bytes) -> int:
        """Return how many lines were written whole. A line that a full disk has cut off is ended first."""
        with self._turn(), open(self._path, "a+b", buffering=0, opener=_for_owner_only) as file:
            ending = b""
            if file.seek(0, os.SEEK_END) > 0:
                file.seek(-1, os.SEEK_END)
                ending = b"" if file.read(1) == b"\n" else b"\n"
            n_bytes = file.write(ending + lines) - len(ending)
        return lines.count(b"\n", 0, max(n_bytes, 0))

    def _turn(self) -> AbstractContextManager[object]:
        """Only on Windows can two processes that append overwrite each other."""
        return FileLock(f"{self._path}.lock") if os.name == "nt" else nullcontext()
