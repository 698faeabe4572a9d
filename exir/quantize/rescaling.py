"""Multiplies the channels of a value for nothing, by changing the constants that it is made with."""

import math
import operator
from collections.abc import Collection
from typing import NamedTuple

from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.ir.deferred import Deferred
from rushlight.exir.ir.editing import erase, insert_constant
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    constant_of,
    first_result_alone,
    is_call,
    is_tensor,
    name_of,
    named_args,
    tensor_of,
    tensor_type,
)
from rushlight.exir.ir.types import same_size
from rushlight.exir.quantize.job import Job

# The axis of their channels, and the arguments that scale and shift those.
_AFFINE = {
    operators.layer_norm: (-1, ("weight", "bias")),
    operators.rms_norm: (-1, ("weight",)),
    aten.native_layer_norm.default: (-1, ("weight", "bias")),
    operators.group_norm: (1, ("weight", "bias")),
    operators.channel_affine: (1, ("scale", "shift")),
}
_POOLS = (operators.max_pool2d, operators.spatial_mean)


class Rescaler:
    """Multiplies constants along an axis. Calls that shared one share its product too."""

    def __init__(self, factors: Tensor, axis: int) -> None:
        self._factors, self._axis = factors, axis
        self._nodes: dict[fx.Node, fx.Node] = {}

    def apply(self, node: fx.Node, position: int) -> None:
        """To an argument of the call. None stands for ones."""
        old = args_of(node)[position]
        if old is None:
            node.update_arg(position, insert_constant(node, self._factors))
            return
        if old not in self._nodes:
            self._nodes[old] = insert_constant(old, self._product(tensor_of(old)), name_of(old))
        node.update_arg(position, self._nodes[old])
        if not old.users:
            erase(old)

    def _product(self, tensor: Tensor) -> Tensor:
        factors = self._factors.view(-1, *[1] * (tensor.ndim - 1 - self._axis))
        return Deferred(tensor, factors) if tensor.ndim > 1 else tensor * factors


class Absorber(NamedTuple):
    """A call whose result's channels are in proportion to the first axis of some of its arguments."""

    node: fx.Node
    positions: list[int]


def absorber_of(value: fx.Node, axis: int, readers: Collection[fx.Node], job: Job) -> Absorber | None:
    """None if there is no such call, or if another call than the `readers` would see the change."""
    others = [user for user in value.users if not is_call(user, aten.sym_size.int)]
    if value.op != "call_function" or any(user not in readers or user.args.count(value) > 1 for user in others):
        return None
    type_, arguments = tensor_type(value), args_of(value)
    axis %= type_.rank
    if value.target is operator.getitem:
        is_norm = is_call(arguments[0], *_AFFINE) and first_result_alone(arguments[0]) is value
        return _affine(arguments[0], axis - type_.rank, *_AFFINE[arguments[0].target]) if is_norm else None
    if value.target in _AFFINE:
        own_axis, names = _AFFINE[value.target]
        return _affine(value, axis - type_.rank if own_axis < 0 else axis, own_axis, names)
    if value in job.keys and job.quantizer.channel_axis(value) is not None:
        own_axis = type_.rank - 1 if tensor_type(job.weight(value)).rank == 2 else 1
        return _affine(value, axis, own_axis, ("weight", "bias"))
    if value.target is aten.mul.Tensor and axis == type_.rank - 1:
        for position, factor in enumerate(arguments):
            if constant_of(factor) is not None and tensor_type(factor).shape == type_.shape[-1:]:
                return Absorber(value, [position])
    for source, source_axis in _carriers(value, axis):
        if absorber := absorber_of(source, source_axis, [value], job):
            return absorber
    return None


def _affine(node: fx.Node, axis: int, own_axis: int, names: tuple[str, ...]) -> Absorber | None:
    """The first name is that of the scale."""
    arguments = named_args(node)
    given = [name for name in names if name == names[0] or arguments.get(name) is not None]
    are_constant = all(arguments[name] is None or constant_of(arguments[name]) is not None for name in given)
    # f(s * x) = s * f(x) for these.
    is_homogeneous = (
        arguments.get("residual") is None
        and arguments.get("activation", "none") in ("none", "relu", "leaky_relu")
        and all(abs(arguments.get(bound, 0)) in (0, math.inf) for bound in ("low", "high"))
    )
    fits = axis == own_axis and len(arguments.get("normalized_shape", [0])) == 1
    return Absorber(node, [*map(list(arguments).index, given)]) if are_constant and is_homogeneous and fits else None


def _carriers(value: fx.Node, axis: int) -> list[tuple[fx.Node, int]]:
    """The arguments whose channels those of the value are in proportion to, and the axis that they have there."""
    type_, arguments = tensor_type(value), args_of(value)
    if value.target is aten.permute.default:
        return [(arguments[0], arguments[1][axis])]
    if value.target is aten.relu.default or (value.target in _POOLS and axis == 1):
        return [(arguments[0], axis)]
    if value.target is aten.slice.Tensor and arguments[1] % type_.rank != axis:
        return [(arguments[0], axis)]
    if value.target is aten.mul.Tensor:
        return [(factor, axis) for factor in arguments if is_tensor(factor) and tensor_type(factor) == type_]
    if value.target in (aten.view.default, aten.unsqueeze.default, aten.squeeze.dims):
        shape, inner = tensor_type(arguments[0]).shape, math.prod(type_.shape[axis + 1 :])
        return [
            (arguments[0], other)
            for other, size in enumerate(shape)
            if same_size(size, type_.shape[axis]) and same_size(math.prod(shape[other + 1 :]), inner)
        ]
    return []
