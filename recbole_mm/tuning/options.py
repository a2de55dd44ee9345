"""The options that `tune` and `compare` share. The command line's flags and help come from here."""

from dataclasses import dataclass, field
from typing import Any


def _option(kind: type, text: str, default: Any = None) -> Any:
    return field(default=default, metadata={"type": kind, "help": text})


@dataclass(frozen=True)
class SearchOptions:
    num_samples: int | None = _option(int, "trials a model (default: in tune the grid, or else 20; in compare none)")
    search: str | None = _option(str, "grid, random or bayes (default: random with num_samples, else grid)")
    grace_epochs: int = _option(int, "epochs before ASHA may stop a trial; 0: never (default: 10)", 10)
    ray_address: str | None = _option(str, "HOST:PORT or auto, to join a cluster; local: a private Ray on this machine")
    cpus_per_trial: int | None = _option(int, "threads of one training (default: the cores are divided evenly)")
    gpus_per_trial: float | None = _option(float, "the share of a GPU, 0 to 1 (default: 1 if there are GPUs)")
