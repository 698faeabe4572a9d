"""Counts the floating-point operations of the operators that multiply matrices, two for each multiply-add."""

import math
from collections.abc import Callable, Mapping, Sequence

Shape = Sequence[int]
Shapes = Mapping[int, Shape]
# Each takes the shapes of the call's tensors by position, inputs first, and the shape of its result. Where it can,
# it reads the weight's shape and not the input's, which may be dynamic.
_Count = Callable[[Shapes, Shape], int]
# Where a quantized operator names the width of its weights, and a convolution says that it is transposed.
_BITS = {
    "rushlight::quantized_linear.out": 4,
    "rushlight::quantized_grouped_linear.out": 5,
    "rushlight::quantized_conv2d.out": 8,
    "rushlight::quantized_depthwise_conv2d.out": 8,
}
_TRANSPOSED = 6


def _attention(tensors: Shapes, out: Shape) -> int:
    key = tensors[1]
    return math.prod(out[:-1]) * key[-2] * (key[-1] + out[-1])


def _convolution(tensors: Shapes, out: Shape) -> int:
    return math.prod(out) * math.prod(tensors[1][1:])


def _transposed_convolution(tensors: Shapes, out: Shape) -> int:
    return _convolution(tensors, tensors[0])


def _fused_transposed_convolution(tensors: Shapes, out: Shape) -> int:
    batch, _, *pixels = tensors[0]
    return batch * math.prod(pixels) * out[1] * tensors[1][2]


def _quantized_product(tensors: Shapes, out: Shape) -> int:
    """In words of 32 bits, each of which holds several weights."""
    return math.prod(out) * tensors[1][2]


def _separable(tensors: Shapes, out: Shape) -> int:
    """The depthwise weight alone has three axes. An expansion comes before it, and a projection after."""
    x, *others = (shape for shape in tensors.values() if len(shape) > 2)
    place = [len(shape) for shape in others].index(3)
    *kernel, channels = others[place]
    expansion = math.prod(x) * channels if place else 0
    projection = out[1] if any(shape != out for shape in others[place + 1 :]) else 0
    return expansion + math.prod(out) // out[1] * channels * (math.prod(kernel) + projection)


_MULTIPLY_ADDS: dict[str, _Count] = {
    "aten::mm.out": lambda tensors, out: math.prod(out) * tensors[1][-2],
    "aten::bmm.out": lambda tensors, out: math.prod(out) * tensors[1][-2],
    "aten::addmm.out": lambda tensors, out: math.prod(out) * tensors[2][-2],
    "aten::convolution.out": _convolution,
    "rushlight::linear.out": lambda tensors, out: math.prod(out) * tensors[1][2],
    "rushlight::grouped_linear.out": lambda tensors, out: math.prod(out) * tensors[1][2],
    "rushlight::conv2d.out": lambda tensors, out: math.prod(out) * tensors[1][2],
    "rushlight::conv_transpose2d.out": _fused_transposed_convolution,
    "rushlight::depthwise_conv2d.out": lambda tensors, out: math.prod(out) * math.prod(tensors[1][:2]),
    "rushlight::separable_conv2d.out": _separable,
    **dict.fromkeys(_BITS, _quantized_product),
    "rushlight::byte_conv2d.out": lambda tensors, out: 4 * _quantized_product(tensors, out),
    "rushlight::byte_depthwise_conv2d.out": lambda tensors, out: 4 * _quantized_product(tensors, out),
    "rushlight::attention.out": _attention,
}


def count_flops(operator: str, tensors: Sequence[Shape | None], numbers: Mapping[int, int]) -> int:
    """0 for the other operators, and if a shape that it needs is unknown. The result is the last tensor.

    `numbers` are the arguments that are integers or truth values, by their positions in the call.
    """
    is_transposed = operator == "aten::convolution.out" and numbers.get(_TRANSPOSED)
    count = _transposed_convolution if is_transposed else _MULTIPLY_ADDS.get(operator)
    known = {position: shape for position, shape in enumerate(tensors) if shape is not None}
    try:
        per_word = max(32 // numbers[_BITS[operator]], 0) if operator in _BITS else 1
        return 2 * per_word * count(known, known[len(tensors) - 1]) if count else 0
    except (LookupError, ValueError, ZeroDivisionError):
        return 0
