"""Where a process runs, and with which others. RecBole overwrites CUDA_VISIBLE_DEVICES and ignores `use_gpu`."""

import os
import shutil
import socket
from typing import Any

import torch
import torch.distributed as dist

from recbole_mm.errors import UserError
from recbole_mm.models.contract import Config

_LOOPBACK_INTERFACE = 1  # its index on Linux and macOS


def choose(config: Config, local_rank: int = 0) -> torch.device:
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


def unusable_gpu(config: Config) -> str | None:
    """Why a run that asks for a GPU, on a machine that has one, takes the CPU."""
    if not (config["use_gpu"] and config["gpu_id"]) or torch.cuda.is_available():
        return None
    if torch.backends.mps.is_available():
        return "Running on the CPU: Apple's GPU is not supported."
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        cause = "cannot use the driver" if torch.version.cuda else "is built without CUDA"
        return f"Running on the CPU: there is an NVIDIA driver, but torch {torch.__version__} {cause}."
    return None


def communicate_through(interface: str) -> None:
    """Keep torch's traffic between processes to one network interface, unless the user has named one."""
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", interface)


def join(config: Config) -> dict[str, Any]:
    """Join the group that RecBole's settings describe, and return this process's own settings.

    RecBole's own step needs GPUs, and listens on every address of the machine.
    """
    local_rank, ip, port, size = config["local_rank"], config["ip"], int(config["port"]), config["world_size"]
    rank, device = local_rank + config["offset"], choose(config, local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if os.name == "nt":  # torch has no libuv there, and takes over no socket
        options: dict[str, Any] = {"use_libuv": False}
    else:
        options = {"master_listen_fd": None if rank else socket.create_server((ip, port)).detach()}
        if size == config["nproc"]:  # all are on this machine
            communicate_through(socket.if_indextoname(_LOOPBACK_INTERFACE))
    store = dist.TCPStore(socket.gethostbyname(ip), port, size, is_master=rank == 0, **options)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    return {"device": device, "single_spec": False} | ({"state": "error", "show_progress": False} if rank else {})
