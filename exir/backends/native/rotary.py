"""Fuses rotary position embeddings. For a single token their seven small operators cost more than their arithmetic."""

from typing import Any

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import add, float32, mul
from rushlight.exir.ir.editing import rewrite
from rushlight.exir.ir.nodes import aten, tensor_type, type_of
from rushlight.exir.ir.patterns import Pattern, call, either, named
from rushlight.exir.ir.rules import Rules, require

rules = Rules()

_LAST = either(3, -1)


def _part(name: str, start: Any, end: Any) -> Pattern:
    return named(name, call(aten.slice.Tensor, "x", _LAST, start, end, 1))


_TURNED = call(
    aten.cat.default, [call(aten.neg.default, _part("high", "half", ...)), _part("low", either(0, None), "half")], _LAST
)


@rules.on(add(mul(_TURNED, float32("sin")), mul(float32("x"), float32("cos"))))
def _rotary(node: fx.Node, x: fx.Node, cos: fx.Node, sin: fx.Node, low: fx.Node, high: fx.Node, half: Any) -> None:
    heads = tensor_type(x)
    require(heads.rank == 4 and type_of(node) == heads, "it does not take and give [batch, heads, length, size]")
    are_halves = isinstance(half, int) and heads.shape[3] == 2 * half and type_of(low) == type_of(high)
    require(are_halves, "it does not turn one half with the other")
    rewrite(node, operators.rotary, x, cos, sin)
