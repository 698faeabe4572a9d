"""Takes in the calls that follow a linear layer or a convolution, so that its kernel does their work."""

from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.activations import Activation, activation_after
from rushlight.exir.backends.native.matching import (
    ADD,
    DIV,
    MUL,
    SUB,
    inverse,
    is_float32,
    operands,
    other_operand,
    per_channel,
    permuted,
)
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    constant_of,
    first_result_alone,
    insert_constant,
    is_call,
    only_user,
    replace,
    tensor_type,
    type_of,
)


class Epilogue:
    """What follows `product`, as activation(product * scale + bias + residual) and then a permutation.

    `last` is the node with that value. The caller multiplies its weight by `scale`, inserts a call before `last` that
    ends with `arguments()`, and hands the result to `finish`.
    """

    def __init__(self, product: fx.Node, channel_axis: int, bias: fx.Node | None, may_scale: bool) -> None:
        self.last = product
        self.scale: Tensor | None = None
        self._channel_axis = channel_axis
        self._order = list(range(tensor_type(product).rank))
        self._bias_node = bias
        self._bias: Tensor | None = None  # Replaces the node.
        self._may_scale = may_scale
        self._residual: tuple[fx.Node, list[int]] | None = None
        self._activation = Activation()

        while self._take_affine() or self._take_permute():
            pass
        self._take_residual()
        if match := activation_after(self.last):
            self.last, self._activation = match

    def scaled(self, weight: Tensor) -> Tensor:
        """`weight` has the channels on its first axis."""
        if self.scale is None:
            return weight.detach()
        return (weight.detach() * self.scale.view(-1, *[1] * (weight.ndim - 1))).float()

    def arguments(self, name: str) -> list[Any]:
        bias = self._bias_node
        if self._bias is not None:
            bias = insert_constant(self.last, self._bias.float(), name if bias is None else bias.meta.get("name", ""))
        return [bias, self._residual and permuted(self.last, *self._residual), *self._activation]

    def finish(self, result: fx.Node) -> None:
        replace(self.last, permuted(self.last, result, self._order))

    def _take_permute(self) -> bool:
        user = only_user(self.last)
        if user is None or not is_call(user, aten.permute.default):
            return False
        self._order = [self._order[axis] for axis in args_of(user)[1]]
        self.last = user
        return True

    def _take_affine(self) -> bool:
        user = only_user(self.last)
        if user is None or (self._bias_node is not None and constant_of(self._bias_node) is None):
            return False
        result = first_result_alone(user) if isinstance(type_of(user), tuple) else user
        if result is None or type_of(result) != type_of(self.last):
            return False
        scale, shift = self._affine_of(user)
        if (scale is None and shift is None) or (scale is not None and not self._may_scale):
            return False
        bias = self._bias if self._bias is not None else constant_of(self._bias_node)
        if scale is not None:
            self.scale = scale if self.scale is None else self.scale * scale
            bias = None if bias is None else bias.detach() * scale
        if shift is not None:
            bias = shift if bias is None else bias.detach() + shift
        self._bias, self.last = bias, result
        return True

    def _affine_of(self, user: fx.Node) -> tuple[Tensor | None, Tensor | None]:
        """The scale and the shift that `user` applies to each channel."""
        axis = self._order.index(self._channel_axis)

        def along_channels(value: object) -> Tensor | None:
            return per_channel(value, tensor_type(self.last), axis)

        if is_call(user, aten._native_batch_norm_legit_no_training.default) and axis == 1:
            return batch_norm_as_affine(*user.args[1:])
        if (sides := operands(user, *SUB)) and (term := along_channels(sides[1])) is not None:
            return None, -term
        if (sides := operands(user, *DIV)) and (divisor := along_channels(sides[1])) is not None:
            return (1 / divisor if divisor.all() else None), None
        factor, term = (along_channels(other_operand(user, self.last, *targets)) for targets in (MUL, ADD))
        return factor, term

    def _take_residual(self) -> None:
        user = only_user(self.last)
        other = other_operand(user, self.last, *ADD)
        if user is not None and is_float32(other) and type_of(other) == type_of(self.last):
            self._residual = other, inverse(self._order)
            self.last = user


def batch_norm_as_affine(*arguments: Any) -> tuple[Tensor | None, Tensor | None]:
    *tensors, _, eps = arguments
    if any(tensor is not None and constant_of(tensor) is None for tensor in tensors):
        return None, None
    weight, bias, mean, variance = (
        torch.tensor(default) if (constant := constant_of(tensor)) is None else constant.detach().double()
        for tensor, default in zip(tensors, (1.0, 0.0, 0.0, 1.0), strict=True)
    )
    scale = weight / (variance + eps).sqrt()
    shift = bias - mean * scale
    return (scale, shift) if shift.isfinite().all() else (None, None)
