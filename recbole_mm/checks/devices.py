"""Finding on a CPU what would go wrong on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class NoWaiting(TorchDispatchMode):
    """Refuses the operations whose result a GPU would have to hand to the host."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tags, kwargs = set(operation.tags), kwargs or {}
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = bool(tags & {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output})
        if waits and kwargs.get("output_size") is None:
            raise AssertionError(f"{operation} makes a GPU wait for the host in every step.")
        return operation(*args, **kwargs)


@contextmanager
def gpu_branches() -> Iterator[None]:
    """Code that asks a tensor whether it is on a CPU takes its other branch."""
    torch.Tensor.is_cpu = False
    try:
        yield
    finally:
        del torch.Tensor.is_cpu
