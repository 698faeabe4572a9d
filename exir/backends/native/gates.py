"""Moves a gate on a convolution's channels, as in squeeze-and-excitation, from its input to a copy of its weights."""

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import float32, is_float32, mul
from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.backends.native.panels import PANEL, pack_panels
from rushlight.exir.backends.native.separable import is_pointwise
from rushlight.exir.ir.editing import insert, insert_constant, insert_permute, rewrite_by_name
from rushlight.exir.ir.nodes import Facts, aten, name_of, named_args, origin_of, tensor_type
from rushlight.exir.ir.patterns import call, named
from rushlight.exir.ir.rules import Rules

# Timed on a Zen 5. With fewer pixels for each feature, it is as quick to multiply the image in place.
_FEWEST_PIXELS = 16

rules = Rules()

_GATES = named("gates", where=lambda value: is_float32(value) and tensor_type(value).shape[2:] == (1, 1))


@rules.on(call(operators.conv_layer, named("gated", mul(float32("x"), _GATES))))
def _gated_convolution(node: fx.Node, gated: fx.Node, x: fx.Node, gates: fx.Node) -> None:
    """An image with no other reader is left to the layer or the chain before it. Each of a batch would need a copy."""
    if not is_pointwise(node) or len(gated.users) > 1 or len(x.users) == 1 or tensor_type(x) != tensor_type(gated):
        return
    _, channels, height, width = tensor_type(x).shape
    kernel, pixels = Kernel.of(node), height * width
    is_large = isinstance(pixels, int) and pixels >= _FEWEST_PIXELS * max(len(kernel.weight), PANEL)
    if not is_large or tensor_type(x).shape[0] != 1 or tensor_type(gates).shape[:2] != (1, channels):
        return
    panels = insert_constant(node, pack_panels(kernel.weight), name_of(named_args(node)["weight"]))
    along_depth = insert_permute(node, gates, [0, 2, 1, 3])
    scaled = insert(node, tensor_type(panels), aten.mul.Tensor, panels, along_depth, origin=origin_of(gated))
    Facts(scaled).objection = "it scales the weights of the next layer, in place of that layer's larger input"
    rewrite_by_name(node, operators.conv2d, input=x, panels=scaled, **kernel.sizes)
