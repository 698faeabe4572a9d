"""The layers of a mixture of experts, whose rows are sorted by expert. Each expert multiplies only its own."""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from rushlight.exir.backends.native.matching import FUSED_DTYPES
from rushlight.exir.backends.native.operators import ON_ROWS, define, linear_layer
from rushlight.exir.backends.native.panels import unpack_panels
from rushlight.exir.ir.deferred import Deferred
from rushlight.exir.ir.editing import insert, insert_constant, replace
from rushlight.exir.ir.nodes import aten, calls, constant_of, name_of, named_args, operator_name, tensor_type, type_of
from rushlight.exir.ir.patterns import call, named
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.ir.types import TensorType, tensors_in

rules = Rules()

GROUPED = "Tensor input, Tensor panels, int features, Tensor ends"
# transformers calls its own while it is traced, unless the weights are bfloat16.
_PRODUCTS = ("aten::_grouped_mm", "transformers::grouped_mm_fallback")


def rows_of_groups(x: Tensor, ends: Tensor) -> list[Tensor]:
    bounds = [0, *ends.tolist()]
    if bounds != sorted(bounds) or bounds[-1] > len(x):
        raise RuntimeError(f"the ends of the groups must rise from 0 to at most {len(x)}")
    return [x[start:end] for start, end in itertools.pairwise(bounds)]


def by_group(x: Tensor, ends: Tensor, features: int, multiply: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Each group has `features` of its own, for the rows up to its end. Rows after the last group give zeros."""
    parts = [multiply(rows, group) for group, rows in enumerate(rows_of_groups(x, ends)) if len(rows)]
    return torch.cat([*parts, x.new_zeros(len(x) - sum(map(len, parts)), features)])


@define("Tensor input, Tensor weight, Tensor ends")
def experts_layer(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    """The weight is [features, depth, experts], so that its first axes are those of any other layer's."""
    return by_group(x, ends, len(weight), lambda rows, expert: F.linear(rows, weight.select(2, expert)))


@define(GROUPED, ON_ROWS)
def grouped_linear(x: Tensor, panels: Tensor, features: int, ends: Tensor) -> Tensor:
    def multiply(rows: Tensor, group: int) -> Tensor:
        return F.linear(rows, unpack_panels(panels[group, None], features).to(x.dtype))

    return by_group(x, ends, features, multiply)


def empty_result(x: Tensor, panels: Tensor, features: int, *_: object) -> Tensor:
    return x.new_empty(x.shape[0], features)


torch.library.register_fake(experts_layer, lambda x, weight, ends: empty_result(x, weight, len(weight)))
torch.library.register_fake(grouped_linear, empty_result)


def routers(graph: fx.Graph) -> set[fx.Node]:
    """The last linear layers on the way to the choice of experts."""
    pending = [named_args(layer)["ends"] for layer in calls(graph, experts_layer)]
    reached = set(pending)
    while pending:
        if (node := pending.pop()).target is not linear_layer:
            pending += (found := {item for item in node.all_input_nodes if tensors_in(type_of(item))} - reached)
            reached |= found
    return {node for node in reached if node.target is linear_layer}


def _is_grouped_product(node: fx.Node) -> bool:
    return operator_name(node.target) in _PRODUCTS


@rules.on(named("product", call((), "x", "weight", "ends"), where=_is_grouped_product))
def _experts(node: fx.Node, x: fx.Node, weight: fx.Node, ends: fx.Node | None, **_: object) -> None:
    experts, rows, result = constant_of(weight), tensor_type(x), tensor_type(node)
    require(experts is not None and experts.numel(), "its weight is no constant")
    assert experts is not None
    require((rows.rank, experts.ndim) == (2, 3) and named_args(node).get("bias") is None, "it is no layer of experts")
    require(rows.dtype in FUSED_DTYPES, "it is in float64")
    turned = experts.permute(2, 1, 0)
    weight = insert_constant(node, turned if turned.dtype is torch.float32 else Deferred(turned), name_of(weight))
    arguments = _cast(node, x, torch.float32), weight, ends
    layer = insert(node, TensorType(torch.float32, result.shape), experts_layer, *arguments)
    replace(node, _cast(node, layer, result.dtype))


def _cast(before: fx.Node, x: fx.Node, dtype: torch.dtype) -> fx.Node:
    type_ = tensor_type(x)
    return (
        x if type_.dtype is dtype else insert(before, TensorType(dtype, type_.shape), aten._to_copy.default, x, dtype)
    )
