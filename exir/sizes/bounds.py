"""Bounds for the sizes that depend on data: from what the graph computes them of or else, with a check, assumed."""

import contextlib
import dataclasses
import math
import operator
import warnings
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.exir.capture.dynamic import FROM_DATA
from rushlight.exir.capture.examples import size_along
from rushlight.exir.capture.oracle import run_graph
from rushlight.exir.ir.editing import insert
from rushlight.exir.ir.graph import Signature
from rushlight.exir.ir.interpreter import Interpreter, higher_order
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    blocks,
    blocks_in,
    calls,
    constant_of,
    has_effect,
    operator_name,
    origin_of,
    placeholders,
    results,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.types import NumberType, Size, TensorType, Type, tensors_in
from rushlight.exir.sizes.intervals import ANY, UNIT, ZERO, Call, Interval, as_stored, between, hull, result_of
from rushlight.exir.sizes.rules import SizeRules
from rushlight.schema.program import LARGEST_SIZE

# Their results are no larger than their first operands, though torch records no such bound.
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
# A size that the model predicts may be this many times the example's, and the least, before inputs grow.
_MARGIN, _LEAST_ASSUMED = 8, 256


def bound_sizes(rules: SizeRules, method: Method, signature: Signature, examples: list[Any]) -> None:
    """Narrows the ranges of `rules`, and adds a check to the graph for each bound that is assumed."""
    if not any(_symbols_of(node) - rules.definitions.keys() for block in blocks(method.graph) for node in block.nodes):
        return
    analysis = _Analysis(_as_requested(rules, signature))
    analysis.follow(method.graph)
    while node := analysis.first_unbounded(method.graph, only_predicted=signature.data_bound is None):
        bound = signature.data_bound or _assume(node, analysis, method, examples)
        _insert_check(node, bound)
        analysis.assumed[node] = Interval(-bound, bound)
        analysis.follow(method.graph)
    rules.ranges |= {symbol: analysis.rules.ranges[symbol] for symbol in analysis.sources}


def _as_requested(rules: SizeRules, signature: Signature) -> SizeRules:
    """Sizes at the ends of what was asked for may yet be added to the rules."""
    ranges = dict(rules.ranges)
    for symbol, (axis, scale, offset) in rules.definitions.items():
        if request := signature.requests.get(axis):
            ranges[symbol] |= ValueRanges(*(max(size - offset, 0) // scale for size in (request.min, request.max)))
    return dataclasses.replace(rules, ranges=ranges)


@dataclass
class _Analysis:
    rules: SizeRules
    assumed: dict[fx.Node, Interval] = field(default_factory=dict)
    sources: dict[sympy.Symbol, fx.Node] = field(default_factory=dict)  # The first call that has each symbol.
    # What comes of floats that the graph gets or computes, and not of integer inputs alone.
    predicted: set[fx.Node] = field(default_factory=set)
    _intervals: dict[fx.Node, Any] = field(default_factory=dict)

    def follow(self, graph: fx.Graph) -> None:
        for node in graph.nodes:
            if node.op == "call_function":
                self._follow_call(node)
            elif node.op == "placeholder" and _is_float(type_of(node)):
                self.predicted.add(node)

    def first_unbounded(self, graph: fx.Graph, only_predicted: bool) -> fx.Node | None:
        """The source of a symbol for want of whose bound a tensor has none."""
        tensors = (item for block in blocks(graph) for node in calls(block) for item in tensors_in(type_of(node)))
        for size in dict.fromkeys(size for tensor in tensors for size in tensor.shape):
            for symbol, node in self.sources.items() if self.range_of(size).high > LARGEST_SIZE else ():
                is_open = symbol in size.free_symbols and abs(self.range_of(symbol)).high > LARGEST_SIZE  # type: ignore[union-attr]
                can_assume = node.target in _READ_SIZES and (node in self.predicted or not only_predicted)
                if is_open and can_assume and node not in self.assumed:
                    return node
        return None

    def range_of(self, size: Size) -> Interval:
        return between(*map(float, self.rules.bounds(size)))

    def interval_of(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return hull([self.interval_of(item) for item in value if item is not None])
        if not isinstance(value, fx.Node):
            return between(value) if isinstance(value, int | float) else ANY
        if value not in self._intervals:
            self._intervals[value] = self._typed(_of_constant(constant_of(value)), type_of(value))
        return self._intervals[value]

    def _follow_call(self, node: fx.Node) -> None:
        call = Call(node, self.interval_of, self.range_of)
        interval: Any = self._follow_blocks(node) or result_of(call)
        if node.target is operator.getitem and isinstance(whole := self.interval_of(node.args[0]), tuple):
            interval = whole[args_of(node)[1]]
        is_fed = not self.predicted.isdisjoint(node.all_input_nodes) and node.target is not aten.sym_size.int
        is_learnt = interval is None or node.target is aten.embedding.default
        if is_fed or (is_learnt and _is_float(type_of(node))):
            self.predicted.add(node)
        for symbol in _symbols_of(node) - self.rules.definitions.keys():
            if self.sources.setdefault(symbol, node) is node:
                self._narrow(symbol, self._extent(call, symbol))
                self._narrow(symbol, self.assumed.get(node, ANY))
        self._intervals[node] = self._typed(interval or ANY, type_of(node))

    def _follow_blocks(self, node: fx.Node) -> tuple[Interval, ...] | None:
        """Operands are a call's last argument. What a loop carries may come to be anything."""
        inner = blocks_in(node.all_input_nodes)
        for block in inner:
            for slot, operand in zip(reversed(placeholders(block)), reversed(args_of(node)[-1]), strict=False):
                self._intervals[slot] = self.interval_of(operand)
                self.predicted |= {slot} if operand in self.predicted else set()
            self.follow(block)
        if node.target is not higher_order.cond:
            return None
        return tuple(map(self.interval_of, zip(*map(results, inner), strict=True)))

    def _extent(self, call: Call, symbol: sympy.Symbol) -> Interval:
        """Of a symbol that the call brings in."""
        node, name = call.node, operator_name(call.node.target).partition(".")[0]
        if node.target is aten._local_scalar_dense.default and _number_of(node) == symbol:
            return call[0]
        for index, tensor in enumerate(tensors_in(type_of(node))):
            if symbol not in tensor.shape:
                continue
            axis = tensor.shape.index(symbol)
            if node.target is aten.repeat_interleave.Tensor:
                return call[0] * call.count()
            if name in _SELECTIONS:
                return call.count(0, axis if name == "aten::slice" else None) | ZERO
            if node.target is higher_order.cond:
                ways = [type_of(results(block)[index]) for block in blocks_in(node.all_input_nodes)]
                if all(isinstance(way, TensorType) and way.rank == tensor.rank for way in ways):
                    return hull([self.range_of(way.shape[axis]) for way in ways])  # type: ignore[union-attr]
        return ANY

    def _narrow(self, symbol: sympy.Symbol, interval: Interval) -> None:
        known = self.range_of(symbol)
        low, high = max(known.low, interval.low), min(known.high, interval.high)
        if low <= high and (low, high) != (known.low, known.high):
            self.rules.ranges[symbol] = ValueRanges(*(_exact(end, symbol) for end in (low, high)))

    def _typed(self, interval: Any, type_: Type) -> Any:
        if isinstance(type_, tuple):
            return interval if isinstance(interval, tuple) else (ANY,) * len(type_)
        if isinstance(type_, TensorType):
            return as_stored(interval, type_.dtype)
        if not isinstance(type_, NumberType) or type_.kind is bool:
            return UNIT
        if type_.kind is not int or type_.value is None:
            return interval
        return self.range_of(type_.value)


_READ_SIZES = (aten._local_scalar_dense.default, aten.repeat_interleave.Tensor)


def _exact(end: float, symbol: sympy.Symbol) -> Any:
    if not symbol.is_integer:
        return sympy.Float(end)
    return int(end) if abs(end) < 2**62 else int_oo if end > 0 else -int_oo


def _of_constant(tensor: torch.Tensor | None) -> Interval:
    if tensor is None or tensor.is_complex():
        return ANY
    values = tensor if tensor.is_floating_point() else tensor.double()
    return between(*map(float, values.aminmax())) if tensor.numel() else ZERO


def _is_float(type_: Type) -> bool:
    return any(tensor.dtype.is_floating_point for tensor in tensors_in(type_))


def _number_of(node: fx.Node) -> Any:
    return type_.value if isinstance(type_ := type_of(node), NumberType) else None


def _symbols_of(node: fx.Node) -> set[sympy.Symbol]:
    sizes = [_number_of(node), *(size for tensor in tensors_in(type_of(node)) for size in tensor.shape)]
    return {symbol for size in sizes if isinstance(size, sympy.Basic) for symbol in size.free_symbols}


def _assume(node: fx.Node, analysis: _Analysis, method: Method, examples: list[Any]) -> int:
    """It grows with the axis of the inputs that can grow the most."""
    watcher = _Watcher(node)
    # The example may take another path, and so never come to the call.
    with contextlib.suppress(Exception):
        run_graph(method, examples, {}, watcher)
    growths = [
        analysis.range_of(size).high / max(size_along(examples[index], axis), 1)
        for (index, axis), size in analysis.rules.axes.items()
    ]
    bound = min(max(math.ceil(_MARGIN * watcher.size * max([1, *growths])), _LEAST_ASSUMED), LARGEST_SIZE)
    warnings.warn(
        f"nothing bounds the size that the model predicts in {origin_of(node)}\nThe file takes up to {bound}, and a "
        f'run that needs more fails. Set another bound with max_sizes={{"{FROM_DATA}": N}}',
        stacklevel=2,
    )
    return bound


class _Watcher(Interpreter):
    """Runs a graph without its checks, up to the call that gives a size."""

    def __init__(self, wanted: fx.Node) -> None:
        super().__init__()
        self.wanted, self.size = wanted, 0.0

    def call(self, node: fx.Node, args: Any) -> Any:
        if node is self.wanted:
            self.size = float(args[0].sum().abs().nan_to_num(0, 0))
            raise RuntimeError("the size is known")
        return None if has_effect(node) and type_of(node) is None else super().call(node, args)


def _insert_check(node: fx.Node, bound: int) -> None:
    """Ahead of the call, whose operand's elements add up to the size."""
    operand = args_of(node)[0]
    total = insert(node, TensorType(torch.float64, ()), aten.sum.dim_IntList, operand, [], False, torch.float64)
    size = insert(node, tensor_type(total), aten.abs.default, total)
    fits = insert(node, TensorType(torch.bool, ()), aten.le.Scalar, size, bound)
    message = f'a size that depends on data is past its bound of {bound}: export with max_sizes={{"{FROM_DATA}": N}}'
    insert(node, None, aten._assert_async.msg, fits, message)
