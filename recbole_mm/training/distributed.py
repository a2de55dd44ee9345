"""Training in several processes. Each has the whole model and a share of every batch; the first validates and saves."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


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
