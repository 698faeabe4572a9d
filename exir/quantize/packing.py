"""Rounds a native layer's weight to the format that was chosen, and packs it for the integer kernels."""

import math

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.ir.editing import insert_constant, rewrite_by_name
from rushlight.exir.ir.nodes import name_of, tensor_type
from rushlight.exir.quantize import bounds, operators
from rushlight.exir.quantize.formats import FORMATS, WeightFormat, round_groups, rows_at_once
from rushlight.exir.quantize.quantizer import Choice, Layer

_MANY_ROWS = 16


def pack_integers(node: fx.Node, layer: Layer, choice: Choice) -> fx.Node:
    kernel, row, name = Kernel.of(node), FORMATS[choice.bits], name_of(layer.weight)
    arguments = {**kernel.sizes, **choice._asdict(), "group": row.group, "multipliers": None, "zero_point": 0}
    # A table may also serve a linear layer, and so must be rounded alike.
    is_bounded = row.bits == 8 and (choice.arithmetic == "dynamic" or kernel.name in ("linear", "embedding"))
    key = (memo_key(row, kernel), "bounded") if is_bounded else memo_key(row, kernel)
    if key not in layer.memo:
        layer.memo[key] = _rounded(kernel, row, is_bounded)
    panels, scales = layer.memo[key]
    if choice.arithmetic == "dynamic":
        arguments["arithmetic"] = "bounded" if _may_have_few_rows(node, kernel) else "adaptive"
    # Few rows wait on memory, and gain nothing by longer groups.
    if arguments["arithmetic"] == "adaptive" and not row.has_group_scales:
        arguments["group"] = layer.group or row.group
    arguments |= {"panels": insert_constant(node, panels, name), "scales": insert_constant(node, scales, name)}
    return rewrite_by_name(node, getattr(operators, f"quantized_{kernel.name}"), **arguments)


def memo_key(row: WeightFormat, kernel: Kernel) -> object:
    """Under which a layer's memo has its panels and their scales."""
    return row.bits, kernel.groups


def _may_have_few_rows(node: fx.Node, kernel: Kernel) -> bool:
    """The load sees only the most rows. With few, as in decoding, integers win on any processor by being small."""
    fixed = [size for size in tensor_type(node).shape[:-1] if isinstance(size, int)]
    return kernel.name in ("recurrence", "grouped_linear") or (
        kernel.name == "linear" and math.prod(fixed) < _MANY_ROWS
    )


def _rounded(kernel: Kernel, row: WeightFormat, is_bounded: bool) -> tuple[Tensor, Tensor]:
    """The panels and their scales."""
    parts = (part for matrix in kernel.matrices() for part in matrix.split(rows_at_once(matrix.shape[1])))
    panels, scales = zip(*(_rounded_part(part.contiguous(), row, is_bounded) for part in parts), strict=True)
    return torch.cat(panels).unflatten(0, [kernel.groups, -1]), torch.cat(scales).unflatten(0, [kernel.groups, -1])


def _rounded_part(matrix: Tensor, row: WeightFormat, is_bounded: bool) -> tuple[Tensor, Tensor]:
    group = row.group if row.has_group_scales else matrix.shape[1]
    whole, scales = bounds.round_weights(matrix) if is_bounded else round_groups(matrix, row.bits, group)
    return row.pack(whole)[0], row.pack_scales(scales)[0]
