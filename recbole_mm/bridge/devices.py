"""Choosing among the visible GPUs. RecBole overwrites CUDA_VISIBLE_DEVICES and ignores `use_gpu`."""

import os
import shutil
from typing import Any

import torch

from recbole_mm.errors import UserError


def choose(config: Any, local_rank: int = 0) -> torch.device:
    """The device of one process. Processes take the GPUs of `gpu_id` in turn, or count up from a single one."""
    gpus = [int(gpu) for gpu in config["gpu_id"].split(",") if gpu]
    if not (config["use_gpu"] and gpus and torch.cuda.is_available()):
        return torch.device("cpu")
    gpus = gpus[: config["nproc"]] if len(gpus) > 1 else list(range(gpus[0], gpus[0] + config["nproc"]))
    if len(set(gpus)) < config["nproc"] or max(gpus) >= torch.cuda.device_count():
        raise UserError(
            f"Settings gpu_id={config['gpu_id']!r} and nproc={config['nproc']}: each process needs a GPU of its own, "
            f"and the visible ones are 0 to {torch.cuda.device_count() - 1}."
        )
    return torch.device("cuda", gpus[local_rank])


def unusable_gpu(config: Any) -> str | None:
    """Why a run that asks for a GPU, on a machine that has one, takes the CPU."""
    if not (config["use_gpu"] and config["gpu_id"]) or torch.cuda.is_available():
        return None
    if torch.backends.mps.is_available():
        return "Running on the CPU: Apple's GPU is not supported."
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        cause = "cannot use the driver" if torch.version.cuda else "is built without CUDA"
        return f"Running on the CPU: there is an NVIDIA driver, but torch {torch.__version__} {cause}."
    return None
