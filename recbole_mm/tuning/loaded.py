"""A user's code and constants as they are in memory.

Files do not show these for a notebook, for a constant that was read from a data file, or for a module that was edited
after it was imported.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType, SimpleNamespace

import numpy as np
import torch

_PLAIN = (int, float, complex, str, bytes, type(None), np.generic)

Names = tuple[str, ...]


def _names_in(code: CodeType) -> Iterator[str]:
    """The global names and the attributes that a function reads."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _named(namespace: Mapping[str, object], names: Names) -> list[object]:
    return [namespace[name] for name in names if name in namespace and not name.startswith("__")]


def _members(kind: type) -> list[object]:
    """A class's methods and constants, without what Python itself notes in it."""
    return [member for name, member in vars(kind).items() if inspect.isfunction(member) or not name.startswith("__")]


def _enclosed(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents


class LoadedCode:
    """Follows a model's methods to all that they read, as far as that lies in a module that `is_the_users`."""

    def __init__(self, is_the_users: Callable[[str], bool]) -> None:
        self.is_the_users = is_the_users
        self.seen: set[tuple[int, Names]] = set()

    def of_classes(self, classes: Iterable[type]) -> Iterator[object]:
        """Plain values, which change if the code or a constant does."""
        for kind in classes:
            for member in _members(kind):
                yield from self._values(member, ())

    def _values(self, value: object, names: Names) -> Iterator[object]:
        """`names` are those that the function reads through which `value` was reached."""
        if isinstance(value, _PLAIN):
            yield value
        elif isinstance(value, np.ndarray | torch.Tensor):
            yield from self._array(value)
        elif isinstance(value, set | frozenset):
            yield sorted(repr(member) for member in value if isinstance(member, (*_PLAIN, tuple)))
        elif isinstance(value, tuple | CodeType) or self._is_new(value, names):  # those two cannot hold themselves
            function = inspect.unwrap(value) if inspect.isroutine(value) else value
            if isinstance(function, FunctionType):
                names = tuple(_names_in(function.__code__))
            for part in self._parts(function, names):
                yield from self._values(part, names)

    def _array(self, value: np.ndarray | torch.Tensor) -> Iterator[object]:
        if isinstance(value, torch.Tensor):
            yield value.detach().to_dense().double().numpy(force=True)
        elif value.dtype == object:
            yield from self._values(tuple(value.flat), ())
        else:
            yield value

    def _is_new(self, value: object, names: Names) -> bool:
        """A module is new for each function, since each reads other attributes of it."""
        key = id(value), names if isinstance(value, ModuleType) else ()
        is_new = key not in self.seen
        self.seen.add(key)
        return is_new

    def _parts(self, value: object, names: Names) -> Iterable[object]:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, dict):
            return [*value.keys(), *value.values()]
        if isinstance(value, CodeType):
            return [value.co_code, *value.co_names, *value.co_consts]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, ModuleType):
            return _named(vars(value), names) if self.is_the_users(value.__name__) else ()
        if isinstance(value, SimpleNamespace):
            return vars(value).values()
        if not self.is_the_users(getattr(value, "__module__", None) or "builtins"):
            return ()
        if isinstance(value, FunctionType):
            own = [value.__code__, value.__defaults__, value.__kwdefaults__]
            return [*own, *_enclosed(value), *_named(value.__globals__, names)]
        if isinstance(value, type):
            return _members(value)
        return [type(value), *getattr(value, "__dict__", {}).values()]
