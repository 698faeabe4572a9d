"""Operators of an app's own, whose kernels it will supply when it loads the file."""

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from rushlight.errors import ExportError
from rushlight.exir.backends.kernels import out_variants
from rushlight.exir.backends.target import Target
from rushlight.schema import dtypes

# The letters of a kernel's signature in rushlight.h, by the type in the operator's schema.
_LETTERS = {"Tensor": "T", "int": "n", "float": "n", "bool": "n", "number": "n", "str": "s", "List[int]": "D"}


@dataclass(frozen=True)
class CustomKernel:
    op: OpOverload
    name: str
    signature: str


def read_custom_operators(given: Iterable[Any]) -> list[CustomKernel]:
    items = [given] if isinstance(given, str) or callable(given) or not isinstance(given, Iterable) else given
    return [_kernel_of(op) for item in items for op in _overloads(item)]


def with_custom_kernels(target: Target, kernels: Collection[CustomKernel]) -> Target:
    operators = {**target.operators, **{kernel.name: frozenset(dtypes.NAME.values()) for kernel in kernels}}
    return dataclasses.replace(target, operators=operators, custom=frozenset(kernel.op for kernel in kernels))


def _overloads(item: Any) -> list[OpOverload]:
    found = getattr(item, "_opoverload", item)  # What torch.library.custom_op returns.
    if isinstance(item, str):
        namespace, _, name = item.partition("::")
        found = getattr(getattr(torch.ops, namespace, None), name, None) if name else None
    if isinstance(found, OpOverloadPacket):
        overloads = [getattr(found, name) for name in found.overloads()]
        return [op for op in overloads if not any(argument.is_out for argument in op._schema.arguments)]
    if not isinstance(found, OpOverload):
        raise ExportError(
            f'expected an operator that torch.library has registered, or its name as "myapp::scale", got {item!r:.80}'
        )
    return [found]


def _kernel_of(op: OpOverload) -> CustomKernel:
    def refusal(reason: str) -> ExportError:
        return ExportError(f"{op._schema} can't be a custom operator: {reason}")

    if op._schema.is_mutable or op.is_view:
        raise refusal("it must return new tensors, and leave its arguments as they are")
    if {str(result.type) for result in op._schema.returns} != {"Tensor"}:
        raise refusal("it must return a tensor, or a tuple of tensors")
    if not out_variants(op):
        raise refusal("its `out` overload must take the same arguments, and one for each result")
    letters = []
    for argument in op._schema.arguments:
        is_optional = isinstance(argument.type, torch.OptionalType)
        kind = str(argument.type.getElementType() if is_optional else argument.type)
        if kind not in _LETTERS:
            raise refusal(f"a kernel takes tensors, numbers, strings and lists of ints, but {argument.name} is {kind}")
        letters.append(_LETTERS[kind] + "?" * is_optional)
    return CustomKernel(op, out_variants(op)[0][0], "".join(letters) + "O" * len(op._schema.returns))
