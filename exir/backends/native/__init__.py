"""Rushlight's own fused operators, and the passes that find work for them."""

from collections.abc import Callable

from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.native.activations import respell_activations
from rushlight.exir.backends.native.attention import fuse_attention, is_fusable_attention
from rushlight.exir.backends.native.convolution import fuse_convolutions
from rushlight.exir.backends.native.images import fuse_image_operators, is_fusable_instance_norm
from rushlight.exir.backends.native.linear import fuse_linear_layers, is_fusable_linear
from rushlight.exir.backends.native.norms import fuse_norms
from rushlight.exir.backends.native.separable import fuse_separable_convolutions
from rushlight.exir.backends.native.training import keep_images_channels_last
from rushlight.exir.ir.nodes import aten

# Operators that stay whole for `fuse`, if the function says so of their arguments.
PRESERVED: dict[OpOverload, Callable[..., bool]] = {
    aten.instance_norm.default: is_fusable_instance_norm,
    aten.linear.default: is_fusable_linear,
    aten.scaled_dot_product_attention.default: is_fusable_attention,
}


def fuse(graph: fx.Graph) -> None:
    """Replace patterns of ATen operators with fused ones."""
    respell_activations(graph)
    fuse_attention(graph)
    fuse_norms(graph)
    fuse_linear_layers(graph)
    fuse_convolutions(graph)
    fuse_image_operators(graph)
    keep_images_channels_last(graph)


def optimize(graph: fx.Graph) -> None:
    """As `fuse`, and then joins layers, which a quantizer has to see one by one."""
    fuse(graph)
    fuse_separable_convolutions(graph)
