"""The type of a node's value. Sizes are numbers, or expressions in the symbols of dynamic axes."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

Size: TypeAlias = int | sympy.Expr
# The axes of a tensor, from the outermost in memory to the innermost.
DimOrder: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class TensorType:
    dtype: torch.dtype
    shape: tuple[Size, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def contiguous(self) -> DimOrder:
        return tuple(range(self.rank))

    def reshaped(self, *shape: Size) -> "TensorType":
        return TensorType(self.dtype, shape)

    def permuted(self, order: tuple[int, ...] | list[int]) -> "TensorType":
        return self.reshaped(*(self.shape[axis] for axis in order))

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class AnyRank(TensorType):
    """Of an output whose number of axes depends on the path. Its one size counts the elements, and nothing reads it."""


@dataclass(frozen=True)
class NumberType:
    kind: type
    value: Any = None  # A number or an expression, where it is known.

    def __str__(self) -> str:
        return self.kind.__name__


Type: TypeAlias = TensorType | NumberType | tuple["Type", ...] | None


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def size_of(size: int | torch.SymInt) -> Size:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else expression


def type_of_value(value: object) -> Type:
    """The type of a real or a fake value."""
    if isinstance(value, torch.Tensor):
        return TensorType(value.dtype, tuple(map(size_of, value.shape)))
    if isinstance(value, list | tuple):
        return tuple(map(type_of_value, value))
    if isinstance(value, bool | int | float | complex):
        return NumberType(type(value), value)
    if isinstance(value, torch.SymInt):
        return NumberType(int, size_of(value))
    if isinstance(value, torch.SymFloat):
        return NumberType(float, value.node.expr)
    if isinstance(value, torch.SymBool):
        return NumberType(bool)
    return None


def tensors_in(type_: Type) -> list[TensorType]:
    if isinstance(type_, tuple):
        return [tensor for item in type_ for tensor in tensors_in(item)]
    return [type_] if isinstance(type_, TensorType) else []


def inverse(order: list[int]) -> list[int]:
    """The permutation that undoes this one."""
    return [order.index(axis) for axis in range(len(order))]


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are equal for every input."""
    return bool(a == b or (not (isinstance(a, int) and isinstance(b, int)) and sympy.expand(a - b) == 0))
