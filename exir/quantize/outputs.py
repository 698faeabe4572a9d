"""Runs methods for the values that `max_error` applies to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import fx

from rushlight.exir.capture.oracle import Memory, run_graph
from rushlight.exir.ir.closeness import is_inexact
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import Facts, args_of, aten, blocks_in, is_call, is_tensor, results, tensor_type
from rushlight.exir.quantize.job import Job

Result = TypeVar("Result")

_STEPS = (aten.round.default, aten.floor.default, aten.ceil.default, aten.trunc.default, aten.sign.default)
_KEEP_VALUES = (
    *(aten._to_copy.default, aten.view.default, aten.permute.default, aten.expand.default),
    *(aten.squeeze.dims, aten.unsqueeze.default, aten.select.int, aten.slice.Tensor),
)


class Call(NamedTuple):
    job: Job
    inputs: list[Any]


class Reader(Interpreter):
    """Runs a job's float graph or its quantized one.

    A changed label or index is no matter of degree, so the floats that it is taken from stand in for it.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._scores = _behind_labels(job.exact)
        self._seen: dict[object, Any] = {}

    def read(self, method: Method, inputs: list[Any], memory: Memory) -> tuple[dict[object, Any], Memory]:
        self._seen = {}
        outcome = run_graph(method, inputs, memory, self)
        floats: dict[object, Any] = {index: value for index, value in enumerate(outcome.values) if is_inexact(value)}
        return {**floats, **self._seen}, {key: value.detach() for key, value in outcome.memory.items()}

    def call(self, node: fx.Node, args: Any) -> Any:
        result = self.compute(node, args)
        for name in node, Facts(node).source:
            if name in self._scores and is_inexact(result):
                self._seen[name] = result
        return result

    def compute(self, node: fx.Node, args: Any) -> Any:
        return super().call(node, args)


def in_turn(calls: Sequence[Call], run: Callable[[Call, Memory], tuple[Result, Memory]]) -> Iterator[Result]:
    """State goes on from call to call, so that the errors in it count. Where it is full, it starts anew."""
    memory: Memory = {}
    for call in calls:
        try:
            result, memory = run(call, memory)
        except (RuntimeError, IndexError):
            if not memory:
                raise
            result, memory = run(call, {})
        yield result


def interleaved(inputs: Mapping[Job, Sequence[list[Any]]]) -> list[Call]:
    """The methods take turns, since one may read the state that another wrote."""
    rounds = range(max(map(len, inputs.values())))
    return [Call(job, own[index]) for index in rounds for job, own in inputs.items() if index < len(own)]


def _behind_labels(method: Method) -> set[fx.Node]:
    outputs = results(method.graph)[: method.output_structure.num_leaves]
    pending = [node for node in outputs if isinstance(node, fx.Node) and _is_label(node)]
    reached = set(pending)
    while pending:
        node = pending.pop()
        inside = [item for block in blocks_in([node]) for item in results(block) if isinstance(item, fx.Node)]
        inputs = {*node.all_input_nodes, *inside} - reached
        reached |= inputs
        pending += filter(_is_label, inputs)
    return {node for node in reached if not _is_label(node)}


def _is_label(node: fx.Node) -> bool:
    """Whether its values come in steps, whatever their dtype."""
    while is_call(node, *_KEEP_VALUES) and _is_float(node):
        node = args_of(node)[0]
    return not _is_float(node) or is_call(node, *_STEPS)


def _is_float(node: fx.Node) -> bool:
    return is_tensor(node) and is_inexact(torch.empty(0, dtype=tensor_type(node).dtype))
