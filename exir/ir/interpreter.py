"""Runs a graph with PyTorch's own kernels."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir import zero_pages
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.nodes import Facts, aten, blocks, calls, constant_of, placeholders, results, tensor_type
from rushlight.exir.ir.paths import Forced, Path

higher_order = torch.ops.higher_order

# A node and the values of its arguments.
Step = tuple[fx.Node, Any]


def widened(value: Any) -> Any:
    """A floating-point tensor or dtype in the widest of its kind, and anything else as it is."""
    if isinstance(value, torch.Tensor):
        # Under torch.func's transforms, `to` gives another tensor even if it has nothing to do.
        return value if widened(value.dtype) == value.dtype else value.to(widened(value.dtype))
    if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
        return torch.complex128 if value.is_complex else torch.float64
    return value


def call_operator(target: Any, args: Sequence[Any]) -> Any:
    if not isinstance(target, OpOverload):
        return target(*args)
    if target is aten.view.default:
        # Passes choose layouts that PyTorch's kernels do not, so whether this needs a copy may differ.
        return args[0].reshape(args[1])
    if target in (aten.index_put.default, aten.slice_scatter.default) and not args[0].requires_grad:
        return _updated(target, zero_pages.copy_of(args[0]), *args[1:])
    pairs = list(zip(target._schema.arguments, args, strict=True))
    positional = [value for argument, value in pairs if not argument.kwarg_only]
    return target(*positional, **{argument.name: value for argument, value in pairs if argument.kwarg_only})


def _updated(target: OpOverload, copy: torch.Tensor, *args: Any) -> torch.Tensor:
    """A write to a cache, which stays as sparse as it was."""
    if target is aten.index_put.default:
        aten.index_put_.default(copy, *args)
    else:
        aten.slice.Tensor(copy, *args[1:]).copy_(args[0])
    return copy


@dataclass
class Interpreter:
    wide: bool = False  # Compute in float64, to tell rounding from error.
    forced: Forced = field(default_factory=dict)

    def run(self, graph: fx.Graph, inputs: Sequence[Any]) -> list[Any]:
        steps = self.steps(graph, inputs, results(graph))
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return list(end.value)

    def steps(self, graph: fx.Graph, inputs: Sequence[Any], wanted: list[Any]) -> Generator[Step, None, Any]:
        """Stops before each call and at the end, and returns the values of `wanted`. No other outlives its last use."""
        values = dict(zip(placeholders(graph), map(self._convert, inputs), strict=True))
        last_use = {used: node for node in calls(graph) for used in [*node.all_input_nodes, node]}
        fx.node.map_arg(wanted, lambda node: last_use.pop(node, None))
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = Facts(node).block or constant_of(node)  # Widened at each use, and not all at once.
            elif node.op == "call_function":
                args = fx.node.map_arg(node.args, values.__getitem__)
                yield node, args
                values[node] = self.call(node, args)
                for used in [*node.all_input_nodes, node]:
                    if last_use.get(used) is node:
                        del values[used]
                trim_heap()
        yield graph.output_node(), ()
        return fx.node.map_arg(wanted, lambda node: self._convert(values[node]))

    def call(self, node: fx.Node, args: Any) -> Any:
        """Apply one node to the values of its arguments."""
        if (read := Facts(node).read) and read in self.forced:
            return self.forced[read]
        if node.target in _CONTROL_FLOW:
            return _CONTROL_FLOW[node.target](self, *args)
        if self.wide and node.target is aten.view.dtype:
            return widened(args[0].to(tensor_type(node.args[0]).dtype).view(args[1]))
        return self._convert(call_operator(node.target, fx.node.map_aggregate(args, self._convert)))

    def _convert(self, value: Any) -> Any:
        return widened(value) if self.wide else value


def delegate(block: fx.Graph, operands: Sequence[Any]) -> list[Any]:
    """The operator that stands for a partition which a backend has compiled."""
    return Interpreter().run(block, operands)


def _cond(interpreter: Interpreter, predicate: Any, if_true: fx.Graph, if_false: fx.Graph, operands: Any) -> Any:
    return interpreter.run(if_true if predicate else if_false, operands)


def _while_loop(interpreter: Interpreter, condition: fx.Graph, body: fx.Graph, carried: Any, operands: Any) -> Any:
    while interpreter.run(condition, [*carried, *operands])[0]:
        carried = interpreter.run(body, [*carried, *operands])
    return carried


def _scan(interpreter: Interpreter, body: fx.Graph, carried: Any, sequences: Any, operands: Any) -> Any:
    steps = []
    for items in zip(*sequences, strict=True):
        outputs = interpreter.run(body, [*carried, *items, *operands])
        carried = outputs[: len(carried)]
        steps.append(outputs[len(carried) :])
    return [*carried, *map(torch.stack, zip(*steps, strict=True))]


_CONTROL_FLOW: dict[object, Callable[..., Any]] = {
    higher_order.cond: _cond,
    higher_order.while_loop: _while_loop,
    higher_order.scan: _scan,
    delegate: Interpreter.run,
}


def paths_of(graph: fx.Graph) -> list[Path]:
    return [path for block in blocks(graph) if (path := Facts(block.output_node()).path)]


class PathFound(Exception):
    """Its argument is the path."""


class PathFinder(Interpreter):
    """It runs no more than the questions on the way."""

    def run(self, graph: fx.Graph, inputs: Sequence[Any]) -> list[Any]:
        if path := Facts(graph.output_node()).path:
            raise PathFound(path)
        return super().run(graph, inputs)


def may_not_end(graph: fx.Graph) -> bool:
    """On values that the user never chose."""
    return any(any(calls(block, higher_order.while_loop)) for block in blocks(graph))


def has_blocks(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target in _CONTROL_FLOW
