"""Measuring the memory that a run takes."""

import threading
from typing import Self

import psutil
import torch

from recbole_mm import ops

_SECONDS = 0.02


class MemoryGauge:
    """The most that the process holds above what it held at the start, by looking often. A GPU counts by itself."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._process, self._done = device, psutil.Process(), threading.Event()
        self._start = self._peak = 0
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def _watch(self) -> None:
        while not self._done.wait(_SECONDS):
            self._peak = max(self._peak, self._process.memory_info().rss)

    def __enter__(self) -> Self:
        ops.release_freed_memory()
        self._start = self._peak = self._process.memory_info().rss
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def read(self) -> dict[str, int]:
        """In bytes."""
        on_device = {"gpu": torch.cuda.max_memory_allocated(self._device)} if self._device.type == "cuda" else {}
        return {"main": max(self._peak, self._process.memory_info().rss) - self._start, **on_device}
