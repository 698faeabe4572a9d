"""Follows the inputs' values through eager runs, to tell a memory of them from a cache or a record."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rushlight.exir.capture.watching import Watcher, tensors_in, written_by

_OVERWRITING = ("copy_", "fill_", "zero_")


def memory_of(tensor: Tensor) -> Any:
    """What it shares with its views."""
    return tensor.untyped_storage() if tensor.layout is torch.strided else tensor


class Flow(Watcher):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._varying: Any = WeakIdKeyDictionary()  # type: ignore[no-untyped-call, unused-ignore]
        self.watched: Any = WeakIdKeyDictionary()  # type: ignore[no-untyped-call, unused-ignore]
        self.read: set[str] = set()  # The names that `watched` has for the memory that was read.
        self.numbers: set[Any] = set()  # Those that went from a varying tensor to Python.

    def add(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self._varying[memory_of(tensor)] = True

    def varies(self, tensor: Tensor) -> bool:
        return memory_of(tensor) in self._varying

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        original = Tensor.tolist

        def tolist(tensor: Tensor) -> Any:
            # It is no operator, so the copy stands for its read.
            if self.varies(copy := tensor.clone()):
                self.numbers.update(original(copy.flatten()))
            return original(tensor)

        with self, mock.patch.object(Tensor, "tolist", tolist):
            yield

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        operands, written = _operands(operator, args, kwargs), list(written_by(operator, args, kwargs))
        results = tensors_in(result)
        is_view = results and operands and all(memory_of(item) is memory_of(operands[0]) for item in results)
        if is_view and not written:
            return result
        for operand in operands:
            if memory_of(operand) in self.watched:
                self.read.add(self.watched[memory_of(operand)])
        for tensor in written:
            if tensor.layout is torch.strided and tensor.nbytes == tensor.untyped_storage().nbytes():
                self.watched.pop(memory_of(tensor), None)
        if any(map(self.varies, operands)) or torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ()):
            self.add([*results, *written])
            if type(result) in (int, float):
                self.numbers.add(result)
        return result


def _operands(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Without those that give only a shape or a type, or a place for the result."""
    name = operator.__name__.partition(".")[0]
    if name.startswith(("new_", "sym_")) or name.endswith("_like"):
        return []
    if name == "to" or name.endswith("_as"):
        return tensors_in(args[0])
    return tensors_in([args[name in _OVERWRITING :], [value for key, value in kwargs.items() if key != "out"]])
