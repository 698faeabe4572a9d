"""Which operands a call may overwrite with its result, if nothing needs them afterwards."""

from torch import fx

from rushlight.exir.backends.target import Target
from rushlight.exir.ir.nodes import Facts, args_of, dim_order_of, is_call, named_args, tensor_type, type_of
from rushlight.exir.passes.strides import REARRANGING_VIEWS, Strides, dense_strides, is_dense, view_strides


def overwritable(node: fx.Node, target: Target) -> list[fx.Node]:
    """Those that its kernel names, and that would have each element just where the result has it."""
    layout = target.layouts.get(node.target)
    if layout is None or Facts(node).home:
        return []
    operands: list[fx.Node] = []
    fx.node.map_arg([named_args(node)[name] for name in layout.overwrites], operands.append)
    alike = (operand for operand in operands if type_of(operand) == type_of(node))
    return [x for x in alike if is_dense(tensor_type(x).shape, _strides_if_whole(x), dim_order_of(node))]


def _strides_if_whole(node: fx.Node) -> Strides | None:
    """None for a part of a tensor."""
    if is_call(node, *REARRANGING_VIEWS):
        return view_strides(node, _strides_if_whole(args_of(node)[0]))
    if Facts(node).home or getattr(node.target, "is_view", False):
        return None
    return dense_strides(tensor_type(node).shape, dim_order_of(node))
