"""Upper bounds for the sizes that depend on data."""

import sympy
from torch import fx
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.exir.ir.nodes import blocks, calls, operator_name, tensor_type, type_of
from rushlight.exir.ir.types import tensors_in
from rushlight.exir.sizes.rules import SizeRules

_SELECTIONS = {
    "aten::slice",
    "aten::masked_select",
    "aten::nonzero",
    "aten::_unique2",
    "aten::unique_consecutive",
    "aten::unique_dim",
    "torchvision::nms",
    "rushlight::batched_nms",
}


def bound_by_inputs(rules: SizeRules, graph: fx.Graph) -> None:
    """Some sizes that depend on data can't pass the input's own, though torch records no bound for them."""
    for node in (node for block in blocks(graph) for node in calls(block)):
        name = operator_name(node.target).partition(".")[0]
        if name not in _SELECTIONS:
            continue
        source = tensor_type(node.args[0])
        for tensor in tensors_in(type_of(node)):
            for axis, size in enumerate(tensor.shape):
                limit = rules.upper_bound(source.shape[axis] if name == "aten::slice" else source.numel)
                if isinstance(size, sympy.Symbol) and size not in rules.definitions and limit is not None:
                    rules.ranges[size] &= ValueRanges(0, limit)
