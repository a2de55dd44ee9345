"""The console's lines about a whole search or comparison."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from recbole_mm.errors import UserError

progress = logging.getLogger("recbole_mm.progress")


@contextmanager
def showing_progress(level: str) -> Iterator[None]:
    """Show the lines about a whole search or comparison, and keep them out of the logs of its runs."""
    console = logging.StreamHandler(sys.stderr)
    progress.propagate = False
    progress.setLevel(level.upper())
    progress.addHandler(console)
    try:
        yield
    finally:
        progress.removeHandler(console)


def failure(error: BaseException) -> str:
    """Why a run failed, in one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}"


def in_words(settings: Mapping[str, Any]) -> str:
    """Such as "learning_rate=0.01, n_layers=2"."""
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    )
