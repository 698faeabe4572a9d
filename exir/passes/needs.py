"""What the kernels that read a value need of its layout."""

from torch import fx

from rushlight.exir.backends.target import KernelLayout, Target
from rushlight.exir.ir.nodes import args_of, aten, is_call, tensor_type
from rushlight.exir.ir.types import DimOrder
from rushlight.exir.passes.aten_layouts import layout_of
from rushlight.exir.passes.strides import (
    REARRANGING_VIEWS,
    Strides,
    dense_strides,
    has_gaps_only,
    is_dense,
    order_of,
    source_strides,
)


def takes(layout: KernelLayout, name: str, value: fx.Node, strides: Strides | None) -> bool:
    """Whether a kernel reads that argument with these strides."""
    shape, order = tensor_type(value).shape, layout.order_of(name) or tensor_type(value).contiguous
    return not layout.dense or (has_gaps_only if name in layout.gaps else is_dense)(shape, strides, order)


def order_for_readers(node: fx.Node, target: Target) -> DimOrder | None:
    """That which the first kernel with a need has of the value, or of a view of it."""
    for user in node.users:
        layout, order = layout_of(user, target), None
        if layout and layout.dense and user.args[0] is node:
            order = layout.order or tensor_type(node).contiguous
        elif is_call(user, aten.slice.Tensor):
            order = order_for_readers(user, target)
        elif is_call(user, *REARRANGING_VIEWS):
            order = order_of_source(user, order_for_readers(user, target))
        if order:
            return order
    return None


def order_of_source(view: fx.Node, order: DimOrder | None) -> DimOrder | None:
    """That in which its source must be dense, for one of the REARRANGING_VIEWS to be dense in `order`."""
    strides = source_strides(view, dense_strides(tensor_type(view).shape, order)) if order else None
    shape = tensor_type(args_of(view)[0]).shape
    found = order_of(shape, strides)
    return found if found and is_dense(shape, strides, found) else None
