"""Training in several processes. Each has the whole model and a share of every batch; the first validates and saves."""

import os
import socket
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from recbole_mm.errors import UserError

T = TypeVar("T")


def join(config: Any) -> dict[str, Any]:
    """Join the group that RecBole's settings describe, and return this process's own settings.

    RecBole's own step needs GPUs, and listens on every address of the machine.
    """
    local_rank, ip, port, size = config["local_rank"], config["ip"], int(config["port"]), config["world_size"]
    rank, device = local_rank + config["offset"], torch.device("cpu")
    if config["use_gpu"] and config["gpu_id"] != "" and torch.cuda.is_available():
        if config["nproc"] > torch.cuda.device_count():
            raise UserError(f"Setting nproc={config['nproc']}: only {torch.cuda.device_count()} GPUs are visible.")
        torch.cuda.set_device(device := torch.device("cuda", local_rank))
    if size == config["nproc"]:
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback
    listener = None if rank else socket.create_server((ip, port)).detach()
    store = dist.TCPStore(socket.gethostbyname(ip), port, size, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    return {"device": device, "single_spec": False} | ({"state": "error", "show_progress": False} if rank else {})


def copy_from_first(model: torch.nn.Module) -> None:
    for tensor in model.state_dict().values():
        dist.broadcast(tensor, 0)


def average(tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        dist.all_reduce(tensor.div_(dist.get_world_size()))


def from_first(compute: Callable[[], T]) -> T:
    """Compute in the first process, and return the result in all."""
    results: list[Any] = [None if dist.get_rank() else compute()]
    dist.broadcast_object_list(results, 0)
    return results[0]
