"""The layers of a mixture of experts, whose rows are sorted by expert. Each expert multiplies only its own."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from rushlight.exir.backends.native.matching import FUSED_DTYPES
from rushlight.exir.backends.native.operators import ON_ROWS, define
from rushlight.exir.backends.native.panels import pack_panels, unpack_panels
from rushlight.exir.backends.native.storage import narrowest
from rushlight.exir.ir.editing import insert, insert_constant, replace
from rushlight.exir.ir.nodes import aten, constant_of, name_of, named_args, operator_name, tensor_type
from rushlight.exir.ir.patterns import call, named
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.ir.types import TensorType

rules = Rules()

# transformers calls its own while it is traced, unless the weights are bfloat16.
_PRODUCTS = ("aten::_grouped_mm", "transformers::grouped_mm_fallback")


@define("Tensor input, Tensor panels, int features, Tensor ends", ON_ROWS)
def grouped_linear(x: Tensor, panels: Tensor, features: int, ends: Tensor) -> Tensor:
    """Each group has `features` of its own, for the rows up to its end. Rows after the last group give zeros."""
    bounds = [0, *ends.tolist()]
    if bounds != sorted(bounds) or bounds[-1] > len(x):
        raise RuntimeError(f"the ends of the groups must rise from 0 to at most {len(x)}")
    result = x.new_zeros(len(x), features)
    for group, (start, end) in zip(panels.split(1), itertools.pairwise(bounds), strict=True):
        result[start:end] = F.linear(x[start:end], unpack_panels(group, features).to(x.dtype))
    return result


torch.library.register_fake(grouped_linear, lambda x, panels, features, ends: x.new_empty(x.shape[0], features))


def _is_grouped_product(node: fx.Node) -> bool:
    return operator_name(node.target) in _PRODUCTS


@rules.on(named("product", call((), "x", "weight", "ends"), where=_is_grouped_product))
def _pack(node: fx.Node, x: fx.Node, weight: fx.Node, ends: fx.Node | None, **_: object) -> None:
    experts, rows, result = constant_of(weight), tensor_type(x), tensor_type(node)
    require(experts is not None and experts.numel(), "its weight is no constant")
    assert experts is not None
    require((rows.rank, experts.ndim) == (2, 3) and named_args(node).get("bias") is None, "it is no layer of experts")
    require(rows.dtype in FUSED_DTYPES, "it is in float64")
    dtype = experts.dtype if experts.dtype is not torch.float32 else narrowest(experts).dtype
    panels = pack_panels(experts.mT.flatten(0, 1), len(experts), dtype)
    arguments = _cast(node, x, torch.float32), insert_constant(node, panels, name_of(weight)), experts.shape[2], ends
    product = insert(node, TensorType(torch.float32, result.shape), grouped_linear, *arguments)
    replace(node, _cast(node, product, result.dtype))


def _cast(before: fx.Node, x: fx.Node, dtype: torch.dtype) -> fx.Node:
    type_ = tensor_type(x)
    return (
        x if type_.dtype is dtype else insert(before, TensorType(dtype, type_.shape), aten._to_copy.default, x, dtype)
    )
