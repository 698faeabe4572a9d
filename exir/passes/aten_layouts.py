"""How the runtime's ATen kernels have their tensors in memory. One that is not named here takes any strides."""

from dataclasses import replace

from torch import fx

from rushlight.exir.backends.target import KernelLayout, Target
from rushlight.exir.ir.nodes import aten, is_pointwise

RESIZINGS = (
    aten._upsample_nearest_exact2d.default,
    aten.upsample_bicubic2d.default,
    aten.upsample_bilinear2d.vec,
    aten.upsample_linear1d.default,
    aten.upsample_nearest1d.default,
    aten.upsample_nearest2d.vec,
)

_IN_ORDER = KernelLayout(dense=False, follows_input=True)
_COPY = replace(_IN_ORDER, strided_result=True)
_ELEMENTWISE = replace(_COPY, overwrites=("self", "other"))
# It writes any strides too, but is only quick if those have the order of its input.
_RESAMPLING = replace(_IN_ORDER, gaps=("result",))

_LAYOUTS: dict[object, KernelLayout] = {
    aten.as_strided.default: KernelLayout(),
    **dict.fromkeys((aten.reflection_pad2d.default, aten.replication_pad2d.default), _IN_ORDER),
    **dict.fromkeys((aten._to_copy.default, aten.cat.default, aten.constant_pad_nd.default), _COPY),
    # PyTorch does not tag these as pointwise.
    **dict.fromkeys((aten.hardswish.default, aten.hardtanh_backward.default), _ELEMENTWISE),
    **dict.fromkeys((aten._adaptive_avg_pool2d.default, aten.avg_pool2d.default, *RESIZINGS), _RESAMPLING),
}


def layout_of(node: fx.Node, target: Target) -> KernelLayout | None:
    """That of any call's kernel, if something is known of it."""
    if node.target in target.custom:
        return _IN_ORDER if is_pointwise(node) else None
    layout = target.layouts.get(node.target) or _LAYOUTS.get(node.target)
    return layout or (_ELEMENTWISE if is_pointwise(node) else None)
