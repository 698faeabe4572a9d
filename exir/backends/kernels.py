"""Which kernel of the file's runtime computes a node, and with which arguments."""

import enum
import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.target import Operators, Target
from rushlight.exir.ir.nodes import args_of, aten, dim_order_of, named_args


class Style(enum.Enum):
    OUT = enum.auto()  # Writes into planned tensors, which follow its arguments.
    VIEW = enum.auto()  # Its result is another look at argument 0.
    IN_PLACE = enum.auto()  # Changes argument 0, which is also its result.
    NUMBER = enum.auto()  # Writes one number, or nothing.


@dataclass(frozen=True)
class Kernel:
    name: str
    args: tuple[Any, ...]
    style: Style
    types: tuple[str, ...] = ()  # Those of `args` in the operator's schema, if it has one.


def require(condition: bool, message: str) -> None:
    """The operator that checks at run time what tracing assumed."""
    if not condition:
        raise RuntimeError(message)


_PRIMS: dict[object, str] = {
    **{getattr(operator, name): name for name in ["add", "sub", "mul", "truediv", "floordiv", "neg", "pow"]},
    **{getattr(operator, name): name for name in ["eq", "lt", "le", "gt", "ge"]},
    **{getattr(torch, name): name for name in ["sym_max", "sym_min", "sym_not", "sym_float", "sym_int", "sym_ite"]},
    torch._sym_sqrt: "sym_sqrt",  # type: ignore[attr-defined]
    math.ceil: "ceil",
    math.trunc: "trunc",
    round: "round",
}
_NUMBER_KERNELS: dict[object, str] = {
    **{target: f"executorch_prim::{name}.Scalar" for target, name in _PRIMS.items()},
    **{op: op.name() for op in [aten.sym_size.int, aten.sym_numel.default, aten._local_scalar_dense.default]},
    require: "rushlight::require",
}
_DIM_ORDER_KERNELS = {
    aten.clone.default: "dim_order_ops::_clone_dim_order.out",
    aten._to_copy.default: "dim_order_ops::_to_dim_order_copy.out",
}
# An out variant may lack these, since its out tensor says as much.
_IMPLIED_BY_OUT = {"dtype", "layout", "device", "pin_memory"}


def select_kernel(node: fx.Node, target: Target) -> Kernel | None:
    op = node.target
    candidates = []
    if op in _NUMBER_KERNELS:
        candidates = [Kernel(_NUMBER_KERNELS[op], args_of(node), Style.NUMBER)]
    elif op in _DIM_ORDER_KERNELS:
        candidates = [Kernel(_DIM_ORDER_KERNELS[op], (node.args[0], False, list(dim_order_of(node))), Style.OUT)]
    elif isinstance(op, OpOverload):
        values = named_args(node)
        types = {argument.name: str(argument.type) for argument in op._schema.arguments}
        for name, parameters, style in _spellings(op, target.strided):
            args = tuple(values[parameter] for parameter in parameters)
            candidates.append(Kernel(name, args, style, tuple(types[parameter] for parameter in parameters)))
    return next((kernel for kernel in candidates if kernel.name in target.operators), None)


def is_view(node: fx.Node, target: Target) -> bool:
    if node.op != "call_function" or not getattr(node.target, "is_view", False):
        return False
    kernel = select_kernel(node, target)
    return kernel is not None and kernel.style is Style.VIEW


def has_kernel(op: OpOverload, operators: Operators) -> bool:
    return op in _DIM_ORDER_KERNELS or any(name in operators for name, _ in out_variants(op))


@functools.cache
def _spellings(op: OpOverload, strided: bool) -> list[tuple[str, tuple[str, ...], Style]]:
    parameters = tuple(argument.name for argument in op._schema.arguments)
    if op._schema.is_mutable:
        return [(op.name(), parameters, Style.IN_PLACE)]
    views = [op.name()] if op.is_view and strided else []
    views += ["executorch_prim::et_view.default"] if op is aten.view.default else []
    return [(name, parameters, Style.VIEW) for name in views] + [(*out, Style.OUT) for out in out_variants(op)]


@functools.cache
def out_variants(op: OpOverload) -> list[tuple[str, tuple[str, ...]]]:
    """The names under which a runtime may have `op`, each with the names of the arguments that it takes."""
    packet = getattr(aten, f"{op._opname}_copy", op.overloadpacket) if op.is_view else op.overloadpacket
    own = {argument.name: str(argument.type) for argument in op._schema.arguments}
    variants = []
    for overload in packet.overloads():
        schema = getattr(packet, overload)._schema
        taken = {argument.name: str(argument.type) for argument in schema.arguments if not argument.is_out}
        if (
            len(schema.arguments) - len(taken) == len(op._schema.returns) > 0
            and taken.items() <= own.items()
            and own.keys() - taken.keys() <= _IMPLIED_BY_OUT
        ):
            variants.append((f"{schema.name}.{overload}", tuple(taken)))
    # Operators from outside ATen seldom declare an out variant.
    if not variants and "out" not in packet.overloads():
        overload = op._schema.overload_name
        variants.append((f"{op._schema.name}.{overload + '_' if overload else ''}out", tuple(own)))
    return variants
