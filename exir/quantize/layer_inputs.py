"""Gives what each layer gets from all batches, layer by layer, so that little is held at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, fx

from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import blocks, blocks_in, calls


class Reached(NamedTuple):
    """A layer, with its arguments in each call."""

    layer: fx.Node
    given: list[Any]  # With the layers before it rounded.
    exact: list[Any]  # In float, if that is known and may differ.


class _Runs(Interpreter):
    """Those of all batches, in step. Each starts from the initial state."""

    def __init__(self, method: Method, batches: Sequence[list[Any]], layers: Collection[fx.Node]) -> None:
        super().__init__()
        states = method.state_values({})
        self.runs = [self.steps(method.graph, [*batch, *states], wanted=[]) for batch in batches]
        self.weights: dict[fx.Node, Tensor] = {}  # To use in place of a layer's own.
        self.nested: dict[fx.Node, list[Any]] = defaultdict(list)
        self._nested_layers = {layer for layer in layers if layer.graph is not method.graph}

    def call(self, node: fx.Node, args: Any) -> Any:
        if node in self._nested_layers:
            self.nested[node].append(args)
        return super().call(node, (args[0], self.weights[node], *args[2:]) if node in self.weights else args)

    def advance(self, node: fx.Node, most_bytes: float) -> list[Any]:
        """Up to that node, whose arguments it gives. The last runs are given up if layers would get too many bytes."""
        arguments: list[Any] = []
        for run in self.runs:
            arguments.append(next(args for step, args in run if step is node))
            held = [args[0] for given in (arguments, *self.nested.values()) for args in given if args]
            if sum(x.nbytes for x in held if isinstance(x, Tensor)) > most_bytes:
                break
        del self.runs[len(arguments) :]
        self.weights.clear()
        return arguments


class Walk:
    """Over a method's `layers`. If it `follows` rounding, a batch runs twice: in float, and with `use`'s weights."""

    def __init__(
        self, method: Method, layers: Collection[fx.Node], batches: Sequence[list[Any]], most_bytes: int, follows: bool
    ) -> None:
        self._graph, self._layers, self._most_bytes = method.graph, layers, most_bytes
        self._given, self._exact = _Runs(method, batches, layers), _Runs(method, batches if follows else [], ())

    def use(self, layer: fx.Node, weight: Tensor) -> None:
        """For the layer that was reached last."""
        self._given.weights[layer] = weight

    def __iter__(self) -> Iterator[Reached]:
        nested: list[fx.Node] = []  # In the call before.
        for node in [*calls(self._graph), self._graph.output_node()]:
            if nested or node in self._layers:
                given = self._given.advance(node, self._most_bytes)
                del self._exact.runs[len(given) :]
                yield from (Reached(layer, self._given.nested.pop(layer, []), []) for layer in nested)
            if node in self._layers:
                yield Reached(node, given, self._exact.advance(node, float("inf")))
            inner = (block for child in blocks_in(node.all_input_nodes) for block in blocks(child))
            nested = [call for block in inner for call in calls(block) if call in self._layers]
