"""Spells Python's numbers, and arithmetic on sizes, with the operators that the format has."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.kernels import has_kernel, require, select_kernel
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.editing import insert, insert_constant, replace, rewrite
from rushlight.exir.ir.nodes import Facts, args_of, aten, is_tensor, tensor_type, type_of
from rushlight.exir.ir.patterns import ANY_CALL, call
from rushlight.exir.ir.rules import Rules
from rushlight.exir.ir.types import NumberType, TensorType

lower_numbers = Rules()


def _call(before: fx.Node, function: Callable[..., Any], *args: Any) -> fx.Node:
    return insert(before, type_of(before), function, *args)


_ARITHMETIC: dict[object, Callable[..., fx.Node]] = {
    operator.ne: lambda call, a, b: call(torch.sym_not, call(operator.eq, a, b)),
    operator.and_: lambda call, a, b: call(torch.sym_ite, a, b, False),
    operator.or_: lambda call, a, b: call(torch.sym_ite, a, True, b),
    operator.pos: lambda call, a: a,
    operator.abs: lambda call, a: call(torch.sym_max, a, call(operator.neg, a)),
    math.floor: lambda call, a: call(operator.neg, call(math.ceil, call(operator.neg, a))),
    # The format's own remainder is C's.
    operator.mod: lambda call, a, b: call(operator.sub, a, call(operator.mul, call(operator.floordiv, a, b), b)),
    torch.sym_sum: lambda call, items: functools.reduce(functools.partial(call, operator.add), items),
}
# On integers. The two above are for truth values.
_BITWISE: dict[object, OpOverload] = {operator.and_: aten.bitwise_and.Tensor, operator.or_: aten.bitwise_or.Tensor}


@lower_numbers.on(call(tuple(_ARITHMETIC)))
def _lower_arithmetic(node: fx.Node, target: Target) -> None:
    if node.target in _BITWISE and isinstance(kind := type_of(node), NumberType) and kind.kind is int:
        type_ = TensorType(torch.int64, ())
        operands = [insert(node, type_, aten.scalar_tensor.default, value, torch.int64) for value in args_of(node)]
        rewrite(node, aten._local_scalar_dense.default, insert(node, type_, _BITWISE[node.target], *operands))
    else:
        replace(node, _ARITHMETIC[node.target](functools.partial(_call, node), *node.args))


@lower_numbers.on(call(round, ..., None))
def _lower_round(node: fx.Node, target: Target) -> None:
    node.args = node.args[:1]


@lower_numbers.on(call((aten._assert_scalar.default, aten._assert_async.msg), "condition", "message"))
def _lower_assertion(node: fx.Node, condition: Any, message: str, target: Target) -> None:
    if is_tensor(condition):
        value = insert(node, NumberType(bool), aten._local_scalar_dense.default, condition)
        is_bool = tensor_type(condition).dtype is torch.bool
        condition = value if is_bool else _ARITHMETIC[operator.ne](functools.partial(_call, value.next), value, 0)
    check = rewrite(node, require, condition, message.partition(" on node '")[0])
    if select_kernel(check, target) is None:
        # ExecuTorch has no assertion, but fails on an index that is out of range.
        index = insert(check, NumberType(int), torch.sym_ite, condition, 0, 1)
        probe = rewrite(check, aten.select_copy.int, insert_constant(check, torch.zeros(1)), 0, index)
        # The assertion has no value to compare this one's with.
        Facts(probe).type, Facts(probe).effect, Facts(probe).source = TensorType(torch.float32, ()), True, None


@lower_numbers.on(ANY_CALL)
def _lower_operands(node: fx.Node, target: Target) -> None:
    """Give each number that is an operand to the overload that takes numbers, or else make it a tensor."""
    if not isinstance(op := node.target, OpOverload):
        return
    numbers = tuple(
        index
        for index, (argument, value) in enumerate(zip(op._schema.arguments, node.args, strict=True))
        if (str(argument.type) == "Tensor" or (str(argument.type) == "number" and index < 2))
        and isinstance(type_of(value), NumberType)
    )
    if not numbers:
        return
    scalar_op, tensor_op = _overload(op, numbers, "number"), _overload(op, numbers, "Tensor")
    # The format has no complex number.
    is_real = not any(isinstance(node.args[index], complex) for index in numbers)
    if scalar_op is not None and is_real and has_kernel(scalar_op, target.operators):
        node.target = scalar_op
    elif tensor_op is not None and has_kernel(tensor_op, target.operators):
        node.target = tensor_op
        _make_tensors(node, numbers)


def _make_tensors(node: fx.Node, numbers: tuple[int, ...]) -> None:
    """A number takes less part in type promotion than a tensor would, so it gets the promoted type."""
    operands = [_stand_in(value) for value in node.args[:2]]
    dtype = torch.result_type(operands[0], operands[-1])
    for index in numbers:
        value = args_of(node)[index]
        if isinstance(value, fx.Node):
            tensor = insert(node, TensorType(dtype, ()), aten.scalar_tensor.default, value, dtype)
        else:
            exact = (
                torch.complex128 if isinstance(value, complex) else torch.float64 if isinstance(value, float) else None
            )
            tensor = insert_constant(node, torch.tensor(value, dtype=exact).to(dtype))
        node.update_arg(index, tensor)


def _stand_in(value: Any) -> Any:
    type_ = type_of(value)
    if isinstance(type_, TensorType):
        return torch.empty([1] * type_.rank, dtype=type_.dtype)
    return type_.kind() if isinstance(type_, NumberType) else value


@functools.cache
def _overload(op: OpOverload, positions: tuple[int, ...], kind: str) -> OpOverload | None:
    wanted = [kind if index in positions else str(item.type) for index, item in enumerate(op._schema.arguments)]
    overloads = [op] + [getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()]
    return next((other for other in overloads if [str(item.type) for item in other._schema.arguments] == wanted), None)
