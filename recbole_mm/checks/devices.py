"""Finding on a CPU what would go wrong on a GPU."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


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


PRETENDED = torch.device("cpu", 1)

_CROSSING = ("copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "view_as", "expand_as")


def _holder(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _is_tagged(tensor: torch.Tensor) -> bool:
    return hasattr(_holder(tensor), "is_on_device")


def _tagged(result: Any) -> Any:
    for leaf in tree_leaves(result):
        if isinstance(leaf, torch.Tensor):
            _holder(leaf).is_on_device = True
    return result


class PretendedGpu(TorchFunctionMode):
    """Tags the tensors that are sent to `PRETENDED`, and refuses what CUDA would refuse of them."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        tags = list(map(_is_tagged, tensors))
        if name == "__get__" and tags[0]:
            answers = {"device": PRETENDED, "is_cpu": False}
            return answers.get(function.__self__.__name__, _tagged(function(*args)))
        if name in ("to", "cpu"):
            return self._moved(name, function(*args, **kwargs), args, kwargs)
        if any(tags) and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise AssertionError("A tensor on the GPU is read by numpy. Call .cpu() first.")
        if name in ("__getitem__", "__setitem__") and any(tags) and not tags[0]:
            raise AssertionError("A tensor on the CPU is indexed by one on the GPU.")
        is_mixed = any(tags) and any(not tag and tensor.dim() for tag, tensor in zip(tags, tensors, strict=True))
        if is_mixed and name not in (*_CROSSING, "__set__"):
            raise AssertionError(
                f"{name} gets tensors on the GPU and on the CPU. Register a buffer, or use self.device."
            )
        is_there = kwargs["device"] == PRETENDED if kwargs.get("device") is not None else any(tags)
        result = function(*args, **kwargs)
        return _tagged(result) if is_there and not (name == "copy_" and not tags[0]) else result

    def _moved(self, name: str, result: torch.Tensor, args: Any, kwargs: Any) -> torch.Tensor:
        was_there = is_there = _is_tagged(args[0])
        for place in ("cpu",) if name == "cpu" else (*args[1:], *kwargs.values()):
            if isinstance(place, torch.Tensor | torch.device | str):
                is_there = _is_tagged(place) if isinstance(place, torch.Tensor) else place == PRETENDED
        result = result.clone() if is_there != was_there else result
        return _tagged(result) if is_there else result
