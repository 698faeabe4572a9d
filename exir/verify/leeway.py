"""Some quantized operators leave it to the processor whether they round. This accepts either choice."""

from typing import Any

from torch import fx

from rushlight.exir.ir.closeness import is_near, is_within, operator_scale, same_type
from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import is_call
from rushlight.exir.quantize import operators

# Of the largest result. A typical element is off by a thousandth of the typical size.
_ROUNDED_ATTENTION = 0.02
# The values are rounded with one scale, which shows where they cancel to less than this share of the largest.
_LEAST_SHARE_OF_VALUES = 1 / 32
# Floats are mostly chosen for Winograd's convolution, whose transforms add their own roundings.
_WINOGRAD_SLACK = 8


def is_another_choice(node: fx.Node, value: Any, expected: Any, operands: Any) -> bool:
    """`expected` is what the operator's definition makes of `operands`."""
    if is_call(node, operators.quantized_attention) and same_type(value, expected):
        least = _LEAST_SHARE_OF_VALUES * operator_scale(operands[2])
        return is_within(value, expected, _ROUNDED_ATTENTION, lambda x: max(operator_scale(x), least))
    if not is_call(node, operators.quantized_linear, operators.quantized_conv2d) or "adaptive" not in node.args:
        return False
    in_float = ["float" if name == "adaptive" else item for name, item in zip(node.args, operands, strict=True)]
    return is_near(value, call_operator(node.target, in_float), _WINOGRAD_SLACK, operator_scale)
