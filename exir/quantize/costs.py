"""Guesses how long a native layer takes, and how large it is. One file is for every processor, so this is rough."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import fx

from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.ir.nodes import aten, tensor_of, tensor_type
from rushlight.exir.quantize.job import Job
from rushlight.exir.quantize.native import suits_winograd
from rushlight.exir.quantize.quantizer import Choice

# Timed on a Zen 5, as multiples of float32's speed on many rows.
_SPEEDS = {"int16": 1.6, "int8": 2.7, "int4": 2.1, "int8-static": 3.0}
_WINOGRAD_SPEED = 1.7
# So many multiply-adds in float32 take as long as a byte takes to come from memory.
_TIME_OF_A_BYTE = 3.0


class Cost(NamedTuple):
    time: float  # In multiply-adds of float32.
    bytes: float


def cost_of(job: Job, node: fx.Node, choice: Choice | None, results: Sequence[int]) -> Cost:
    """`results` has the number of elements that each call of the layer gave. No choice means float."""
    weight = tensor_of(job.weight(node))
    in_float: float = min(job.quantizer.float_bytes(node, job.weight(node)), weight.nbytes)
    stored = in_float if choice is None else weight.numel() * choice.bits / 8
    if node.target is aten.embedding.default:
        return Cost(0, stored)
    if choice is None or choice.arithmetic == "float":
        kernel = Kernel.of(node)
        is_winograd = kernel.name == "conv2d" and suits_winograd(node, kernel)
        speed, read = _WINOGRAD_SPEED if is_winograd else 1, in_float if choice is None else weight.nbytes
    else:
        speed, read = _SPEEDS[choice.name], stored
    # A method that keeps state and takes any length is a decoder, which mostly gets one token.
    decodes = job.exact.written and weight.ndim == 2 and not tensor_type(node).is_static
    rows = [1 if decodes else count / len(weight) for count in results]
    return Cost(sum(max(count * weight.numel() / speed, read * _TIME_OF_A_BYTE) for count in rows), stored)
