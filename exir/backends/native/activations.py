"""Recognizes activations, be they one operator or a formula that the model spells out."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy
from torch import fx

from rushlight.exir.backends.native.matching import ADD, DIV, MUL, SUB, has_plain_options, is_float32, number_of
from rushlight.exir.ir.editing import rewrite
from rushlight.exir.ir.nodes import args_of, aten, type_of
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules


class Activation(NamedTuple):
    """The last three arguments of a fused operator."""

    name: str = "none"
    alpha: float = 0.0
    beta: float = 0.0


def _clamp(low: float | None, high: float | None) -> Activation:
    return Activation("clamp", -math.inf if low is None else float(low), math.inf if high is None else float(high))


_OPERATORS: dict[object, Callable[..., Activation]] = {
    aten.relu.default: lambda: Activation("relu"),
    aten.hardtanh.default: _clamp,
    aten.clamp.default: _clamp,
    aten.leaky_relu.default: lambda slope: Activation("leaky_relu", float(slope)),
    aten.gelu.default: lambda approximate: Activation("gelu_tanh" if approximate == "tanh" else "gelu"),
    aten.silu.default: lambda: Activation("silu"),
    aten.sigmoid.default: lambda: Activation("sigmoid"),
    aten.tanh.default: lambda: Activation("tanh"),
    aten.hardswish.default: lambda: Activation("hardswish"),
    aten.hardsigmoid.default: lambda: Activation("hardsigmoid"),
}


def activation_after(x: fx.Node) -> tuple[fx.Node, Activation]:
    """The node that applies an activation to `x` if nothing else needs `x`, and otherwise `x` with none."""
    users = list(x.users)
    if len(users) == 1 and users[0].target in _OPERATORS and has_plain_options(users[0].args[1:]):
        activation = _OPERATORS[users[0].target](*users[0].args[1:])
        if not (math.isnan(activation.alpha) or math.isnan(activation.beta)):
            return users[0], activation
    # ATen has no operator for this one.
    if len(users) == 2 and _recognize(max(users)) == (x, "quick_gelu"):
        return max(users), Activation("quick_gelu")
    return x, Activation()


# From the end, since one formula can be the start of another.
rules = Rules(backwards=True)


@rules.on(call((*MUL, *DIV, *ADD)))
def _respell_as_operator(node: fx.Node) -> None:
    if (found := _recognize(node)) and found[1] in _RESPELLINGS:
        target, *options = _RESPELLINGS[found[1]]
        rewrite(node, target, found[0], *options)


_x = sympy.Symbol("x")
_sigmoid, _tanh, _erf, _clip = sympy.symbols("sigmoid_ tanh_ erf_ clip_", cls=sympy.Function)

_ALGEBRA: dict[object, Callable[..., Any]] = {
    **dict.fromkeys(ADD, lambda a, b, alpha: a + alpha * b),
    **dict.fromkeys(SUB, lambda a, b, alpha: a - alpha * b),
    **dict.fromkeys(MUL, lambda a, b: a * b),
    **dict.fromkeys(DIV, lambda a, b: a / b),
    aten.pow.Tensor_Scalar: lambda a, b: a ** int(b) if b.is_number and float(b) in (2, 3) else sympy.nan,
    aten.sigmoid.default: _sigmoid,
    aten.tanh.default: _tanh,
    aten.erf.default: _erf,
    aten.hardtanh.default: _clip,
    aten.clamp.default: _clip,
    aten.hardsigmoid.default: lambda a: _clip(a + 3, 0, 6) / 6,
}
_FORMULAS = {
    "gelu": _x / 2 * (1 + _erf(_x / math.sqrt(2))),
    "gelu_tanh": _x / 2 * (1 + _tanh(math.sqrt(2 / math.pi) * (_x + 0.044715 * _x**3))),
    "quick_gelu": _x * _sigmoid(1.702 * _x),
    "silu": _x * _sigmoid(_x),
    "hardswish": _x * _clip(_x + 3, 0, 6) / 6,
    "hardsigmoid": _clip(_x + 3, 0, 6) / 6,
}
_RESPELLINGS: dict[str, tuple[Any, ...]] = {
    "gelu": (aten.gelu.default, "none"),
    "gelu_tanh": (aten.gelu.default, "tanh"),
    "silu": (aten.silu.default,),
    "hardswish": (aten.hardswish.default,),
    "hardsigmoid": (aten.hardsigmoid.default,),
}
# The longest formula, GELU with tanh, takes nine operators.
_MOST_STEPS = 12


def _recognize(last: fx.Node) -> tuple[fx.Node, str] | None:
    """The input and the name of the activation whose formula ends at `last`."""
    steps: list[fx.Node] = []
    pending = {last}
    while pending and len(steps) < _MOST_STEPS:
        step = max(pending)  # The latest, so all its users within the formula are known.
        is_private = step is last or all(user in steps for user in step.users)
        if step.target not in _ALGEBRA or not is_private or not is_float32(step) or type_of(step) != type_of(last):
            return None
        steps.append(step)
        pending = pending - {step} | {item for item in step.all_input_nodes if number_of(item) is None}
        if len(pending) == 1 and len(steps) > 1 and type_of(x := next(iter(pending))) == type_of(last):
            name = _names().get(_normal_form(_expression(x, steps[::-1])))
            if name is not None:
                return x, name
    return None


def _expression(x: fx.Node, steps: list[fx.Node]) -> sympy.Expr:
    values = {x: _x}
    for step in steps:
        numbers = [number_of(item) for item in args_of(step)]
        arguments = [
            values.get(item, sympy.nan) if number is None else sympy.Float(number)
            for item, number in zip(args_of(step), numbers, strict=True)
        ]
        values[step] = _ALGEBRA[step.target](*arguments)
    return values[steps[-1]]


@functools.lru_cache(maxsize=256)
def _normal_form(expression: sympy.Expr) -> sympy.Expr:
    """Multiplied out, with coefficients cut to the six digits in which all spellings of a constant agree."""
    expanded = sympy.expand(expression)
    numbers = [number for number in expanded.atoms(sympy.Number) if number.is_finite]
    return expanded.xreplace({number: sympy.Rational(f"{float(number):.6g}") for number in numbers})


@functools.cache
def _names() -> dict[sympy.Expr, str]:
    return {_normal_form(formula): name for name, formula in _FORMULAS.items()}
