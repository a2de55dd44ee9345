"""Training in several processes. Each has the whole model and a share of every batch; the first validates and saves."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=7)  # longer than any validation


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
    """Compute in the first process, and return the result in all.

    The others wait in a group of their own, because the main one gives up after 10 minutes under NCCL and 30 under
    Gloo. Gloo notices a process that has died, so the long wait does not hide that.
    """
    waiting = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    results: list[Any] = [compute() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(results, 0, group=waiting)
    dist.barrier(waiting)  # no process may close the group before all have read from it
    dist.destroy_process_group(waiting)
    return results[0]
