"""Which operands a call may overwrite with its result, if nothing needs them afterwards."""

from torch import fx

from rushlight.exir.backends.target import Target
from rushlight.exir.ir.nodes import Facts, args_of, is_call, named_args, tensor_type, type_of
from rushlight.exir.passes.aten_layouts import layout_of
from rushlight.exir.passes.strides import REARRANGING_VIEWS, same_strides


def overwritable(node: fx.Node, target: Target) -> list[fx.Node]:
    """Those that its kernel names, and that would have each element just where the result has it."""
    layout = layout_of(node, target)
    if layout is None or not target.strided or Facts(node).home:
        return []
    operands: list[fx.Node] = []
    fx.node.map_arg([named_args(node).get(name) for name in layout.overwrites], operands.append)
    alike = (operand for operand in operands if type_of(operand) == type_of(node) and _is_whole(operand))
    return [x for x in alike if same_strides(tensor_type(x).shape, Facts(x).strides, Facts(node).strides)]


def _is_whole(node: fx.Node) -> bool:
    """Whether it is no part of a larger tensor."""
    while is_call(node, *REARRANGING_VIEWS):
        node = args_of(node)[0]
    return not Facts(node).home and not getattr(node.target, "is_view", False)
