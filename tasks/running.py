"""What the tasks share that run a plain module."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rushlight.errors import RunError
from rushlight.runtime import Module
from rushlight.tasks.scores import Floats
from rushlight.tasks.task import Task

Item = TypeVar("Item")


class ModuleTask(Task):
    def __init__(self, module: Module, fields: dict[str, Any]) -> None:
        self._module, self._fields, self._outputs = module, fields, int(fields["outputs"])
        if self._outputs < 1 or len(fields.get("labels", range(self._outputs))) != self._outputs:
            raise ValueError(f"{self._outputs} outputs are too few, or are not one for each label")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._module, self._fields)

    def _run(self, method: str, inputs: Sequence[Any]) -> Floats:
        results, shape = self._module.run(method, inputs), (len(inputs[0]), self._outputs)
        if [np.shape(result) for result in results] != [shape]:
            raise RunError(f"the file is damaged: {method} does not give the {list(shape)} numbers that it should")
        return np.asarray(results[0], np.float32)


def each_of(items: Any, what: str) -> Iterator[Any]:
    """A dict would give its keys and a table its columns' names, and a set has no order to answer in."""
    if hasattr(type(items), "columns"):
        raise RunError(f"expected {what}, or a list of them, got a whole {type(items).__name__}: give one column")
    is_scalar = getattr(items, "ndim", None) == 0
    if isinstance(items, bytes | bytearray | Mapping | set | frozenset) or is_scalar or not isinstance(items, Iterable):
        raise RunError(f"expected {what}, or a list or other iterable of them, got {type(items).__name__}")
    return iter(items)


def in_groups(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while group := list(itertools.islice(rest, size)):
        yield group
