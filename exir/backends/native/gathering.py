"""Makes one pass over memory of a chain of calls that only move elements, such as a roll and a split into windows.

PyTorch runs the chain on the elements' positions, which tells where each comes from. That needs fixed sizes, and the
layouts, since those decide which views need a copy.
"""

import itertools
import math
import operator

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import has_plain_options
from rushlight.exir.ir.editing import insert, insert_constant, insert_permute, replace
from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import (
    Facts,
    args_of,
    aten,
    common_origin,
    constant_of,
    dim_order_of,
    is_call,
    only_user,
    tensor_type,
)
from rushlight.exir.ir.patterns import call, only_if
from rushlight.exir.ir.rules import Rules
from rushlight.exir.ir.types import inverse
from rushlight.exir.passes.strides import REARRANGING_VIEWS

VIEWS = (*REARRANGING_VIEWS, aten.slice.Tensor, aten.select.int, aten.expand.default, aten.unfold.default)
COPIES = (
    aten.clone.default,
    aten.constant_pad_nd.default,
    aten.flip.default,
    aten.index_select.default,
    aten.pixel_shuffle.default,
    aten.pixel_unshuffle.default,
    aten.reflection_pad1d.default,
    aten.reflection_pad2d.default,
    aten.repeat.default,
    aten.replication_pad1d.default,
    aten.replication_pad2d.default,
    aten.roll.default,
)
# Export holds the positions of this many elements at most, in float64.
_MOST_ELEMENTS = 2**24
# Shorter runs are slower to gather than to transpose twice, as a shuffle of channels showed on a Zen 5.
_SHORTEST_RUN = 16

rules = Rules(backwards=True)


@operators.define("Tensor input, Tensor starts, int blocks, int[] sizes", operators.ON_ROWS)
def gather_runs(x: Tensor, starts: Tensor, blocks: int, sizes: list[int]) -> Tensor:
    """The input and the result are cut into `blocks`. Each of the result's holds a run from each start in the input's.

    A negative start gives zeros.
    """
    run = math.prod(sizes) // blocks // len(starts)
    positions = starts[:, None] + torch.arange(run, device=starts.device)
    is_blank = starts[:, None] < 0
    return x.reshape(blocks, -1)[:, positions.masked_fill(is_blank, 0)].masked_fill(is_blank, 0).reshape(sizes)


def only_moves(node: fx.Node) -> bool:
    """Whether each element of its result is a zero, or is from a place in its first argument that is known now."""
    if not is_call(node, *VIEWS, *COPIES):
        return False
    x, *options = args_of(node)
    if node.target is aten.constant_pad_nd.default and repr(options[1]) not in ("0", "0.0"):
        return False
    types = tensor_type(x), tensor_type(node)
    is_small = all(type_.is_static and 0 < type_.numel <= _MOST_ELEMENTS for type_ in types)
    return is_small and has_plain_options([option for option in options if constant_of(option) is None])


@rules.on(only_if(call(COPIES), only_moves))
def _chain(last: fx.Node) -> None:
    chain = [last]
    while only_moves(source := args_of(chain[0])[0]) and only_user(source) is chain[0]:
        chain.insert(0, source)
    copies = [step for step in chain if step.target in COPIES]
    while only_moves(source) and source.target in VIEWS:
        chain.insert(0, source)
        source = args_of(source)[0]
    is_dense = not getattr(source.target, "is_view", False) and not Facts(source).home
    if len(copies) < 2 or not is_dense or Facts(last).home:
        return
    source_order, order = list(dim_order_of(source)), list(dim_order_of(last))
    try:
        positions = _positions(source, chain).permute(order)
    except (RuntimeError, IndexError):
        return  # It then fails when it runs, with its line.
    blocks, starts = _as_runs(
        positions.flatten(), [int(size) for size in tensor_type(source).permuted(source_order).shape]
    )
    if positions.numel() // blocks // len(starts) < _SHORTEST_RUN:
        return
    # It reads the source when the first copy did, since state may be written after that.
    first, type_ = copies[0], tensor_type(last).permuted(order)
    arguments = insert_permute(first, source, source_order), insert_constant(first, starts), blocks, list(type_.shape)
    gathered = insert(first, type_, gather_runs, *arguments, origin=common_origin(copies))
    result = insert_permute(first, gathered, inverse(order))
    Facts(result).strides = Facts(last).strides
    replace(last, result)


def _positions(source: fx.Node, chain: list[fx.Node]) -> Tensor:
    """Where in the source's memory each element of the chain's result is, or -1 for a zero."""
    order = list(dim_order_of(source))
    shape = [int(size) for size in tensor_type(source).permuted(order).shape]
    values = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64).view(shape).permute(inverse(order))
    for step in chain:
        values = call_operator(step.target, (values, *fx.node.map_arg(args_of(step)[1:], constant_of)))
    return values.int() - 1


def _as_runs(positions: Tensor, source_shape: list[int]) -> tuple[int, Tensor]:
    """The most blocks that are all alike, cut along outer axes of the source, and where the first one's runs start."""
    is_blank, total = positions < 0, math.prod(source_shape)
    for blocks in reversed([1, *itertools.accumulate(source_shape, operator.mul)]):
        if len(positions) % blocks == 0:
            depth = total // blocks
            within = positions.view(blocks, -1) - torch.arange(0, total, depth, dtype=torch.int32)[:, None]
            stays_inside = (is_blank.view(blocks, -1) | ((within >= 0) & (within < depth))).all()
            first = within.clamp_(min=-1)[0]
            # A block of a few elements would make the runs short.
            if (depth >= _SHORTEST_RUN or blocks == 1) and stays_inside and (within == first).all():
                break
    goes_on = torch.where(first[:-1] < 0, first[1:] < 0, first[1:] == first[:-1] + 1)
    run = math.gcd(len(first), *(goes_on.logical_not().nonzero()[:, 0] + 1).tolist())
    return blocks, first[::run].clone()
