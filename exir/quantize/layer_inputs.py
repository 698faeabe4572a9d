"""Gives what each layer gets from all batches, layer by layer, so that little is held at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from torch import Tensor, fx

from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import blocks, blocks_in, calls


class _Recorder(Interpreter):
    def __init__(self, layers: Collection[fx.Node]) -> None:
        super().__init__()
        self._layers = layers
        self.inputs: dict[fx.Node, list[Tensor]] = defaultdict(list)
        self.size = 0

    def call(self, node: fx.Node, args: Any) -> Any:
        if node in self._layers:
            self.inputs[node].append(args[0])
            self.size += args[0].nbytes
        return super().call(node, args)


def layer_inputs(
    method: Method, layers: Collection[fx.Node], batches: Sequence[list[Any]], most_bytes: int
) -> Iterator[tuple[fx.Node, list[Tensor]]]:
    """Each of `layers` with its first arguments. The runs of all batches go in step, each from the initial state.

    Where those arguments would take over `most_bytes`, the last batches are given up.
    """
    recorder, states = _Recorder(layers), [state.initial for state in method.states]
    runs = [recorder.steps(method.graph, [*batch, *states], wanted=[]) for batch in batches]
    for node in calls(method.graph):
        nested = [call for child in blocks_in(node.all_input_nodes) for block in blocks(child) for call in calls(block)]
        reached = [call for call in [node, *nested] if call in layers]
        recorder.size = 0
        for index, run in enumerate(runs if reached else ()):
            next(step for step in run if step is node)
            if recorder.size > most_bytes:
                del runs[index + 1 :]
        for layer in reached:
            yield layer, recorder.inputs.pop(layer, [])
