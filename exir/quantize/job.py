"""Makes the quantized graphs of a file's methods, given a mode for each weight."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, fx

from rushlight.exir.backends.native.transposed import conv_transpose_layer
from rushlight.exir.ir.constants import in_memory_order
from rushlight.exir.ir.editing import copy_graph, drop_constants
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import (
    Facts,
    args_of,
    aten,
    blocks,
    calls,
    constant_of,
    is_call,
    name_of,
    origin_of,
    tensor_key,
    tensor_of,
)
from rushlight.exir.ir.origin import user_path
from rushlight.exir.lowering import Lowered
from rushlight.exir.passes.pipeline import optimized, run_stages
from rushlight.exir.passes.support import refusal, unsupported_calls
from rushlight.exir.quantize.calibration import Batch, observe
from rushlight.exir.quantize.errors import Measurement, measure
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.options import Options
from rushlight.exir.quantize.quantizer import Choice, Layer, Sampled
from rushlight.exir.quantize.ranges import Ranges, Seen
from rushlight.exir.quantize.report import Report
from rushlight.progress import track

# Where a call that is no layer to the backend may still have a weight.
_WEIGHT_ARGUMENT = {
    aten.convolution.default: 1,
    conv_transpose_layer: 1,
    aten.mm.default: 1,
    aten.addmm.default: 2,
    aten.bmm.default: 1,
}

# Stands for a weight, in every method that has it.
Key = object
# The mode of each weight that does not stay in float.
Plan = Mapping[Key, str]


class Job:
    """One method. Its layers are known by their calls in `exact`, the fused float graph."""

    def __init__(self, lowered: Lowered) -> None:
        assert lowered._target.quantizer is not None
        self.lowered, self.quantizer = lowered, lowered._target.quantizer
        self.exact = self.rounded = run_stages(lowered._reference, {"fuse": self.quantizer.fuse})
        self.keys = {
            node: _key(weight) for node in _all_calls(self.exact) if (weight := self.quantizer.weight_of(node))
        }
        self.seen: Seen = {}
        self.calibration: list[Batch] = []  # As much of it as is kept.
        self.batches = [self.examples]  # The inputs to choose with,
        self.trials: list[list[Any]] = []  # and those to measure on.
        self.equalized: set[fx.Node] = set()
        self.groups: dict[fx.Node, int | None] = {}
        self.choices: dict[fx.Node, tuple[Layer, Choice]] = {}
        self.twins: dict[fx.Node, fx.Node] = {}
        self._packed_graphs: list[fx.Graph] = []  # That of the twins, and then the rounded one.

    @property
    def examples(self) -> list[Any]:
        return self.lowered._signature.examples

    def weight(self, node: fx.Node) -> fx.Node:
        weight = self.quantizer.weight_of(node)
        assert weight is not None
        return weight

    def identity(self, node: fx.Node) -> object:
        """Of a layer's weight as it is now. Two models may have one name for different weights."""
        return self.keys[node], tensor_key(tensor_of(self.weight(node)))

    def paths(self) -> set[str]:
        nodes = [node for block in blocks(self.lowered._reference.graph) for node in block.nodes]
        modules = [user_path(name) for name, _ in self.lowered._model.named_modules()]
        return {*modules, *(origin_of(node).module for node in nodes), *map(name_of, nodes)}

    def others(self) -> list[fx.Node]:
        """The calls with a weight that are no layers to the backend."""
        return [node for node in _all_calls(self.exact) if node not in self.keys and _has_weight(node)]

    def unpack(self) -> None:
        """Lets go of the packed weights, which the graphs would hold until Python next collects cycles."""
        for graph in self._packed_graphs:
            drop_constants(graph)
        self.rounded, self.twins, self._packed_graphs = self.exact, {}, []

    def pack(self) -> None:
        """Makes the quantized graph anew."""
        self.unpack()
        graph = copy_graph(self.exact.graph)
        copies = {Facts(copy).source: copy for block in blocks(graph) for copy in calls(block)}
        for node in track(self.choices, "Rounding weights"):
            self.twins[node] = self.quantizer.pack(copies[node], *self.choices[node])
        # The twins stay as they are, to be measured one by one.
        self.rounded = dataclasses.replace(self.exact, graph=copy_graph(graph, keep_sources=True))
        self._packed_graphs = [graph, self.rounded.graph]
        is_static = any(layer.mode == STATIC for layer, _ in self.choices.values())
        for block in blocks(self.rounded.graph):
            self.quantizer.streamline(block)
            if is_static:
                self.quantizer.connect(block, self.seen)

    def measure(self) -> Measurement:
        return measure(self.exact, self.rounded, self.keys, self.twins, self.trials)

    def finish(self, report: Report) -> Lowered:
        target = self.lowered._target
        self.rounded = dataclasses.replace(self.rounded, prepared={})
        method = optimized(self.rounded, target)
        if refused := unsupported_calls(method.graph, target):
            raise refusal(refused, target)
        # Through their sources, the nodes would keep alive the float weights that fusing and equalizing made.
        for graph in self.exact.graph, *self._packed_graphs[:1]:
            drop_constants(graph)
        return dataclasses.replace(self.lowered, _method=method, _reference=self.rounded, _quantization=report)


class Jobs(dict[str, Job]):
    """All the methods, by name. A weight that they share is treated alike in each, and stored once."""

    def __init__(self, methods: Mapping[str, Lowered], options: Options) -> None:
        super().__init__({name: Job(lowered) for name, lowered in methods.items()})
        options.check_patterns({path for job in self.values() for path in job.paths()})
        self.quantizer = next(iter(self.values())).quantizer
        self.sharers: dict[Key, list[fx.Node]] = defaultdict(list)
        self.kept: dict[Key, str] = {}  # Why each must stay in float.
        for job in self.values():
            routers = {node for block in blocks(job.exact.graph) for node in job.quantizer.routers(block)}
            for node, key in job.keys.items():
                self.sharers[key].append(node)
                weight = job.weight(node)
                if options.keeps(origin_of(node).module, name_of(weight)):
                    self.kept[key] = "keep_float covers it"
                elif node in routers:
                    self.kept[key] = "it chooses experts, and its rounding would have tokens take others"
                elif not _is_finite(tensor_of(weight)):
                    self.kept[key] = "its weight is not finite"
        self._memos: dict[object, dict[Any, Any]] = {}
        self._input_ranges: dict[object, dict[fx.Node, Ranges]] = defaultdict(dict)  # Of each weight's layers.

    def layers(self) -> Iterator[tuple[Job, fx.Node, Key]]:
        """Those that may be quantized."""
        return ((job, node, key) for job in self.values() for node, key in job.keys.items() if key not in self.kept)

    def uniform(self, mode: str) -> dict[Key, str]:
        return {key: mode for _, _, key in self.layers()}

    def observe(self, job: Job, batches: Iterable[Batch]) -> None:
        """Finds the ranges that static arithmetic needs, or widens them."""
        axes = {node: self.quantizer.channel_axis(node) for node, key in job.keys.items() if key not in self.kept}
        others = [value for block in blocks(job.exact.graph) for value in self.quantizer.observed(block)]
        seen = observe(job.exact, batches, {node: axis for node, axis in axes.items() if axis is not None}, others)
        job.seen = {**job.seen, **seen, **{key: job.seen[key].merged(seen[key]) for key in job.seen.keys() & seen}}
        for block in blocks(job.exact.graph):
            job.seen = {**job.seen, **self.quantizer.weigh(block, job.seen)}
        for node, axis in axes.items():
            if axis is not None and (ranges := job.seen.get((args_of(node)[0], axis))):
                self._input_ranges[job.identity(node)][node] = ranges
        self._memos.clear()  # What was rounded for the old ranges.

    def choose(self, job: Job, node: fx.Node, mode: str) -> tuple[Layer, Choice] | None:
        """What the backend makes of a layer in that mode."""
        weight = job.identity(node)
        seen, ranges = (job.seen, self._input_ranges[weight]) if mode == STATIC else ({}, {})
        memo, sharers = self._memos.setdefault((weight, mode), {}), self.sharers[job.keys[node]]
        layer = Layer(node, job.weight(node), mode, ranges.get(node), sharers, memo, seen, ranges, job.groups.get(node))
        choice = self.quantizer.choose(layer)
        return None if choice is None else (layer, choice)

    def pack(self, plan: Plan, refines: bool = True) -> None:
        """A weight whose mode is that of the plan before is not rounded again. No other packed weights are kept."""
        for job in self.values():
            chosen = {node: self.choose(job, node, plan[key]) for node, key in job.keys.items() if key in plan}
            job.choices = {node: pair for node, pair in chosen.items() if pair}
            job.unpack()
        in_use = {id(layer.memo) for job in self.values() for layer, _ in job.choices.values()}
        self._memos = {key: memo for key, memo in self._memos.items() if refines and id(memo) in in_use}
        if refines:
            methods = [Sampled(job.exact, job.choices, job.batches, bool(job.calibration)) for job in self.values()]
            self.quantizer.refine(methods)
        for job in self.values():
            job.pack()


def module_of(node: fx.Node) -> str:
    """A name for `keep_float`. A layer that the model itself computes goes by its weight's."""
    return origin_of(node).module or next(filter(None, map(name_of, node.all_input_nodes)), "the model")


def _key(weight: fx.Node) -> Key:
    """Each method has its own node for a weight, so only the name shows that they are one."""
    return name_of(weight) or weight


def _is_finite(weight: Tensor) -> bool:
    """In any other order than memory's, `aminmax` would copy the weight first."""
    return all(map(math.isfinite, in_memory_order(weight).aminmax()))


def _all_calls(method: Method) -> list[fx.Node]:
    return [node for block in blocks(method.graph) for node in calls(block)]


def _has_weight(node: fx.Node) -> bool:
    if node.target not in _WEIGHT_ARGUMENT:
        return False
    weight = args_of(node)[_WEIGHT_ARGUMENT[node.target]]
    return constant_of(weight.args[0] if is_call(weight, aten.permute.default) else weight) is not None
