"""Spells ATen's element-wise operators, and a layer's activation, as steps of a program."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from rushlight.exir.backends.native.activations import Activation
from rushlight.exir.backends.native.matching import ADD, DIV, MUL, SUB, is_float32, mul, number_of
from rushlight.exir.backends.native.programs import Writer
from rushlight.exir.ir.nodes import aten, is_tensor, tensor_type
from rushlight.exir.ir.patterns import call, match

Chain = set[fx.Node]  # Calls of one shape, of which only the last has other users.
Value = Any  # A letter or a number.


def _times(step: Writer, x: Value, factor: Value) -> Value:
    return x if factor == 1 else step("mul", x, factor)


def _clamp(step: Writer, x: Value, low: Value, high: Value) -> Value:
    x = x if low in (None, -math.inf) else step("max", x, low)
    return x if high in (None, math.inf) else step("min", x, high)


def _hinge(step: Writer, x: Value, below: Value) -> Value:
    return step("where", step("lt", 0, x, is_seamless=True), x, below)


def _elu(step: Writer, x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    below = step("expm1", _times(step, step("min", x, 0), input_scale))
    return _times(step, _hinge(step, x, _times(step, below, alpha)), scale)


def _power(step: Writer, x: Value, exponent: Value) -> Value:
    """PyTorch has the same special cases, which differ from `pow` at -0 and -inf."""
    if exponent in (2, 3, -2):
        square = step("mul", x, x)
        return square if exponent == 2 else step("mul", square, x) if exponent == 3 else step("div", 1, square)
    if exponent == 1:
        return x
    if exponent in (0.5, -0.5):
        return step("sqrt" if exponent > 0 else "rsqrt", x)
    return step("div", 1, x) if exponent == -1 else step("pow", x, exponent)


def _plain(name: str) -> Callable[..., Value]:
    return lambda step, *arguments: step(name, *arguments)


_ACTIVATIONS = ("relu", "silu", "sigmoid", "tanh", "hardswish", "hardsigmoid")
_FUNCTIONS = ("abs", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "erf")

# These compute in the dtype of their result.
_ARITHMETIC: dict[object, Callable[..., Value]] = {
    **{getattr(aten, name).default: _plain(name) for name in _ACTIVATIONS + _FUNCTIONS},
    **dict.fromkeys(ADD, lambda step, a, b, alpha: step("add", a, _times(step, b, alpha))),
    **dict.fromkeys(SUB, lambda step, a, b, alpha: step("sub", a, _times(step, b, alpha))),
    **dict.fromkeys(MUL, _plain("mul")),
    **dict.fromkeys(DIV, _plain("div")),
    **dict.fromkeys((aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default), _clamp),
    **dict.fromkeys((aten.pow.Scalar, aten.pow.Tensor_Tensor), _plain("pow")),
    aten.pow.Tensor_Scalar: _power,
    aten.rsub.Scalar: lambda step, a, b, alpha: step("sub", b, _times(step, a, alpha)),
    aten.neg.default: lambda step, x: step("mul", x, -1),
    aten.reciprocal.default: lambda step, x: step("div", 1, x),
    aten.minimum.default: _plain("min"),
    aten.maximum.default: _plain("max"),
    aten.where.self: _plain("where"),
    aten.masked_fill.Scalar: lambda step, x, mask, value: step("where", mask, value, x),
    aten.gelu.default: lambda step, x, approximate: step("gelu_tanh" if approximate == "tanh" else "gelu", x),
    aten.leaky_relu.default: lambda step, x, slope: _hinge(step, x, step("mul", x, slope)),
    aten.elu.default: _elu,
    aten._to_copy.default: lambda step, x, *options: x,
}

_COMPARISONS: dict[object, Callable[..., Value]] = {
    overload: spelling
    for op, spelling in {
        aten.lt: _plain("lt"),
        aten.le: _plain("le"),
        aten.eq: _plain("eq"),
        aten.gt: lambda step, a, b, **options: step("lt", b, a, **options),
        aten.ge: lambda step, a, b: step("le", b, a),
        aten.ne: lambda step, a, b: step("sub", 1, step("eq", a, b)),
    }.items()
    for overload in (op.Scalar, op.Tensor)
}

_LOGIC: dict[object, Callable[..., Value]] = {
    **dict.fromkeys((aten.logical_and.default, aten.bitwise_and.Tensor), _plain("min")),
    **dict.fromkeys((aten.logical_or.default, aten.bitwise_or.Tensor), _plain("max")),
    **dict.fromkeys((aten.logical_not.default, aten.bitwise_not.default), lambda step, x: step("sub", 1, x)),
}

_SPELLINGS = _ARITHMETIC | _COMPARISONS | _LOGIC

# PReLU and softplus, as PyTorch decomposes them.
_SEAMLESS = call(aten.where.self, call(aten.gt.Scalar, "x", 0), "x", mul("x", ...)) | call(
    aten.where.self, call(aten.gt.Scalar, "x", 20), "x", call(aten.log1p.default, call(aten.exp.default, "x"))
)


def is_step(node: fx.Node) -> bool:
    """Whether the call gives the same if all its arguments are first cast to float32."""
    if node.op != "call_function" or not all(map(is_tensor, node.all_input_nodes)):
        return False
    dtypes = {tensor_type(item).dtype for item in node.all_input_nodes}
    if node.target in _COMPARISONS:
        return dtypes == {torch.float32} and not isinstance(node.args[1], complex)
    if node.target in _LOGIC:
        return dtypes == {torch.bool}
    return node.target in _ARITHMETIC and is_float32(node) and not any(dtype.is_complex for dtype in dtypes)


def write_chain(step: Writer, chain: Chain, letters: dict[fx.Node, Value]) -> str:
    """`letters` has what the chain reads, but for numbers."""
    for node in sorted(chain):
        letters[node] = _spell(step, node, letters)
    return step.program(letters[max(chain)])


def _spell(step: Writer, node: fx.Node, letters: dict[fx.Node, Value]) -> Value:
    arguments = fx.node.map_arg(node.args, lambda item: letters[item] if item in letters else number_of(item))
    if node.target is aten.gt.Scalar and all(match(_SEAMLESS, user) for user in node.users):
        return _COMPARISONS[node.target](step, *arguments, is_seamless=True)
    return _SPELLINGS[node.target](step, *arguments)


def spell_activation(step: Writer, x: Value, activation: Activation) -> Value:
    name, alpha, beta = activation
    if name == "clamp":
        return _clamp(step, x, alpha, beta)
    if name == "leaky_relu":
        return _hinge(step, x, step("mul", x, alpha))
    if name == "quick_gelu":
        return step("mul", x, step("sigmoid", step("mul", x, 1.702)))
    return x if name == "none" else step(name, x)
