"""Takes in the calls that follow a linear layer or a convolution, so that its kernel does their work."""

from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.activations import activation_after
from rushlight.exir.backends.native.matching import add, div, float32, mul, per_channel, sub
from rushlight.exir.backends.native.storage import scaled
from rushlight.exir.ir.editing import insert, insert_constant, insert_permute, replace
from rushlight.exir.ir.nodes import (
    Facts,
    aten,
    constant_of,
    first_result_alone,
    name_of,
    only_user,
    origin_of,
    tensor_of,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.patterns import Pattern, call, match
from rushlight.exir.ir.types import TensorType, inverse

BATCH_NORM = aten._native_batch_norm_legit_no_training.default
_ONLY_FIRST = "a layer takes in a norm only before its residual and its activation, and if its result has no other use"


class Epilogue:
    """What follows `product`, as activation(product * scale + bias + residual) and then a permutation.

    `last` is the node with that value. The caller inserts a call that takes `arguments()`, and hands it to `finish`.
    """

    def __init__(self, product: fx.Node, channel_axis: int, weight: fx.Node, bias: fx.Node | None) -> None:
        self.last = self._product = product
        self._channel_axis, self._weight, self._bias_node = channel_axis, weight, bias
        self._order = list(range(tensor_type(product).rank))
        self._scale: Tensor | None = None
        self._bias = constant_of(bias)
        self._residual: fx.Node | None = None

        while self._take_affine() or self._take_permute():
            pass
        found = self._next(add("last", float32("other")))
        if found and found.other is not self.last and type_of(found.other) == type_of(self.last):
            self._residual, self.last = found.other, found.user
        self.last, self._activation = activation_after(self.last)
        for user in self.last.users:
            if user.target is BATCH_NORM:
                Facts(user).objection = Facts(user).objection or _ONLY_FIRST

    def arguments(self) -> list[Any]:
        """The weight and the bias, with the scales and shifts in them, the residual and the activation."""
        weight, bias = self._weight, self._bias_node
        if self._scale is not None:
            scale = self._scale.float().contiguous()
            weight = insert_constant(self.last, scaled(tensor_of(weight), scale), name_of(weight))
            Facts(weight).scale = scale
        if self._bias is not None and self._bias is not constant_of(bias):
            bias = insert_constant(self.last, self._bias.float(), name_of(bias or weight))
        residual = self._residual and insert_permute(self.last, self._residual, inverse(self._order))
        return [weight, bias, residual, *self._activation]

    def insert(self, type_: TensorType, target: object, *args: Any) -> fx.Node:
        return insert(self.last, type_, target, *args, origin=origin_of(self._product))

    def finish(self, result: fx.Node) -> None:
        replace(self.last, insert_permute(self.last, result, self._order))

    def _next(self, pattern: Pattern) -> Any:
        user = only_user(self.last)
        return match(pattern, user, last=self.last, user=user)

    def _take_permute(self) -> bool:
        if found := self._next(call(aten.permute.default, "last", "order")):
            self._order, self.last = [self._order[axis] for axis in found.order], found.user
        return bool(found)

    def _take_affine(self) -> bool:
        user = only_user(self.last)
        result = first_result_alone(user) if user and isinstance(type_of(user), tuple) else user
        if user is None or result is None or type_of(result) != type_of(self.last):
            return False
        scale, shift = self._affine_of(user)
        if scale is None and shift is None:
            return False
        if self._bias_node is not None and self._bias is None:
            Facts(user).objection = "the bias of the layer before it is computed at run time"
            return False
        if scale is not None and len(self._weight.users) > 1:
            Facts(user).objection = "the weight before it has other uses, so a scaled copy would be stored too"
            return False
        if scale is not None:
            self._scale = scale if self._scale is None else self._scale * scale
            self._bias = None if self._bias is None else self._bias * scale
        if shift is not None:
            self._bias = shift if self._bias is None else self._bias + shift
        self.last = result
        return True

    def _affine_of(self, user: fx.Node) -> tuple[Tensor | None, Tensor | None]:
        """The scale and the shift that `user` applies to each channel."""
        axis = self._order.index(self._channel_axis)

        def operand(pattern: Pattern) -> Tensor | None:
            found = self._next(pattern)
            return per_channel(found.other, tensor_type(self.last), axis) if found else None

        if user.target is BATCH_NORM and axis == 1:
            return batch_norm_as_affine(*user.args[1:])
        if (term := operand(sub("last", "other"))) is not None:
            return None, -term
        if (divisor := operand(div("last", "other"))) is not None:
            return (1 / divisor if divisor.all() else None), None
        return operand(mul("last", "other")), operand(add("last", "other"))


def batch_norm_as_affine(*arguments: Any) -> tuple[Tensor | None, Tensor | None]:
    *tensors, _, eps = arguments
    if any(tensor is not None and constant_of(tensor) is None for tensor in tensors):
        return None, None
    weight, bias, mean, variance = (
        torch.tensor(default) if tensor is None else tensor_of(tensor).double()
        for tensor, default in zip(tensors, (1.0, 0.0, 0.0, 1.0), strict=True)
    )
    scale = weight / (variance + eps).sqrt()
    shift = bias - mean * scale
    return (scale, shift) if shift.isfinite().all() else (None, None)
