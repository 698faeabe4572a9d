"""Some operators leave a choice open: whether they round, which way at a tie, or a vector's sign. This takes any."""

from typing import Any

from torch import fx

from rushlight.exir.ir.closeness import is_inexact, is_near, is_within, operator_scale, same_type
from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import aten, is_call, named_args
from rushlight.exir.quantize import byte_operators, operators
from rushlight.exir.verify.signs import has_other_signs

# Of the largest result. A typical element is off by a thousandth of the typical size.
_ROUNDED_ATTENTION = 0.02
# The values are rounded with one scale, which shows where they cancel to less than this share of the largest.
_LEAST_SHARE_OF_VALUES = 1 / 32
# Of the largest result. After one tie has gone the other way, the rounding errors of later steps are unrelated.
_ROUNDED_RECURRENCE = 0.05
_OTHER_ARITHMETICS = {"bounded": ["dynamic"], "adaptive": ["dynamic", "float"]}
# Nothing here is checked against float64, so this allows for long sums, and for Winograd's transforms.
_SLACK = 8
# In levels of a byte. A sum is a float by the time that it gets its bias, and may be thousands of levels until then.
_TIE = 0.01
# PyTorch cuts these short, so that they lack some of float64's digits.
_SHORT_SERIES, _SERIES_ERROR = (aten.polygamma.default, aten.igamma.default, aten.igammac.default), 1e-8


def is_another_choice(node: fx.Node, value: Any, expected: Any, operands: Any) -> bool:
    """`expected` is what the operator's definition makes of `operands`."""
    if is_call(node, *_SHORT_SERIES) and same_type(value, expected):
        return is_within(value, expected, _SERIES_ERROR, operator_scale)
    if has_other_signs(node, value, expected, operands):
        return True
    if is_call(node, operators.quantized_attention) and same_type(value, expected):
        least = _LEAST_SHARE_OF_VALUES * operator_scale(operands[2])
        return is_within(value, expected, _ROUNDED_ATTENTION, lambda x: max(operator_scale(x), least))
    if is_call(node, operators.quantized_recurrence) and same_type(value, expected):
        return is_within(value, expected, _ROUNDED_RECURRENCE, operator_scale)
    if is_call(node, *byte_operators.ROUNDING) and same_type(value, expected) and not is_inexact(value):
        unrounded = call_operator(node.target, [*operands[:-2], False, None])
        return bool(((unrounded.clamp(0, 255) - value).abs() <= 0.5 + _TIE).all())
    if not is_call(node, operators.quantized_linear, operators.quantized_grouped_linear, operators.quantized_conv2d):
        return False
    arithmetic = named_args(node)["arithmetic"]
    for other in _OTHER_ARITHMETICS.get(arithmetic, ()):
        changed = [other if arg == arithmetic else item for arg, item in zip(node.args, operands, strict=True)]
        if is_near(value, call_operator(node.target, changed), _SLACK, operator_scale):
            return True
    return False
