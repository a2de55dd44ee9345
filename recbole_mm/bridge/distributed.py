"""Training in several processes. Each has the whole model and a share of every batch; the first validates and saves."""

import os
import socket
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from recbole_mm.bridge import devices

T = TypeVar("T")


def join(config: Any) -> dict[str, Any]:
    """Join the group that RecBole's settings describe, and return this process's own settings.

    RecBole's own step needs GPUs, and listens on every address of the machine.
    """
    local_rank, ip, port, size = config["local_rank"], config["ip"], int(config["port"]), config["world_size"]
    rank, device = local_rank + config["offset"], devices.choose(config, local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if os.name == "nt":  # torch has no libuv there, and takes over no socket
        options: dict[str, Any] = {"use_libuv": False}
    else:
        options = {"master_listen_fd": None if rank else socket.create_server((ip, port)).detach()}
        for library in ("GLOO", "NCCL") if size == config["nproc"] else ():
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback
    store = dist.TCPStore(socket.gethostbyname(ip), port, size, is_master=rank == 0, **options)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    return {"device": device, "single_spec": False} | ({"state": "error", "show_progress": False} if rank else {})


def leave(is_orderly: bool = True) -> None:
    """Leave the group. NCCL waits for the other processes to do the same, unless the group is aborted."""
    if dist.is_initialized() and not is_orderly and dist.get_backend() == "nccl":
        dist.distributed_c10d._abort_process_group()
    if dist.is_initialized():
        dist.destroy_process_group()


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
