"""From lowered float methods to quantized ones."""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from rushlight.errors import ExportError
from rushlight.exir.emitter.storage import bytes_of
from rushlight.exir.ir.editing import copy_graph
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
    tensor_of,
    tensor_type,
)
from rushlight.exir.ir.origin import user_path
from rushlight.exir.lowering import Lowered, optimized, run_stages
from rushlight.exir.passes.support import refusal, unsupported_calls
from rushlight.exir.quantize.calibration import calibrate
from rushlight.exir.quantize.errors import measure, telling_inputs
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.options import Options
from rushlight.exir.quantize.quantizer import Choice, Layer
from rushlight.exir.quantize.ranges import Seen
from rushlight.exir.quantize.report import Report, ranking

# Where a call that is no layer to the backend may still have a weight.
_WEIGHT_ARGUMENT = {aten.convolution.default: 1, aten.mm.default: 1, aten.addmm.default: 2, aten.bmm.default: 1}
# In 4 bits, the layers of BERT, GPT-2 and SmolLM2 lose up to a fifth.
_RUINOUS_LAYER_LOSS = 1 / 3
# While an output is ruined, the worst one in so many layers stays in float. With more, little would be saved.
_SPARED_ONE_IN = (8, 4, 2)


def quantize_methods(methods: Mapping[str, Lowered], options: Options) -> dict[str, Lowered]:
    """All together, so that a weight which they share is treated alike in each, and stored once."""
    jobs = {name: _Job(lowered) for name, lowered in methods.items()}
    _check_dtypes(list(jobs.values()))
    options.check_patterns({path for job in jobs.values() for path in job.paths()})
    sharers: dict[object, list[fx.Node]] = defaultdict(list)
    kept = set()
    for job in jobs.values():
        for node, weight in job.weights.items():
            sharers[_key(weight)].append(node)
            if options.keeps(origin_of(node).module, name_of(weight)) or not tensor_of(weight).isfinite().all():
                kept.add(_key(weight))

    samples = _by_method(options.calibration, list(jobs)) if options.mode == STATIC else {}
    for name, job in jobs.items():
        job.keep(kept)
        batches = job.calibrate(samples[name]) if samples else []
        job.trials = telling_inputs(job.exact, job.lowered._signature.examples, batches)
        job.choose(options.mode, sharers)
        job.pack()
    _spare_worst_layers(jobs, options.mode)
    report = _report(options.mode, list(jobs.values()))
    return {name: job.finish(report) for name, job in jobs.items()}


class _Job:
    def __init__(self, lowered: Lowered) -> None:
        assert lowered._target.quantizer is not None
        self.lowered, self.quantizer = lowered, lowered._target.quantizer
        self.exact = run_stages(lowered._reference, {"fuse": self.quantizer.fuse})
        self.layers = {node: weight for node in _all_calls(self.exact) if (weight := self.quantizer.weight_of(node))}
        self.weights = self.layers
        self.seen: Seen = {}
        self.trials: list[list[Any]] = []
        self.choices: dict[fx.Node, tuple[Layer, Choice]] = {}
        self.twins: dict[fx.Node, fx.Node] = {}

    def paths(self) -> set[str]:
        nodes = [node for block in blocks(self.lowered._reference.graph) for node in block.nodes]
        modules = [user_path(name) for name, _ in self.lowered._model.named_modules()]
        return {*modules, *(origin_of(node).module for node in nodes), *map(name_of, nodes)}

    def keep(self, keys: set[object]) -> None:
        self.weights = {node: weight for node, weight in self.weights.items() if _key(weight) not in keys}

    def calibrate(self, samples: object) -> list[list[Any]]:
        axes = {node: axis for node in self.weights if (axis := self.quantizer.channel_axis(node)) is not None}
        others = [value for block in blocks(self.exact.graph) for value in self.quantizer.observed(block)]
        self.seen, batches = calibrate(self.exact, self.lowered._signature, samples, axes, others)
        return batches

    def choose(self, mode: str, sharers: Mapping[object, list[fx.Node]]) -> None:
        memos: dict[fx.Node, dict[Any, Any]] = defaultdict(dict)
        for node, weight in self.weights.items():
            axis = self.quantizer.channel_axis(node)
            ranges = None if axis is None else self.seen.get((args_of(node)[0], axis))
            layer = Layer(node, weight, mode, ranges, sharers[_key(weight)], memos[weight], self.seen)
            if choice := self.quantizer.choose(layer):
                self.choices[node] = layer, choice

    def pack(self) -> None:
        """Makes the quantized graph anew, and measures it."""
        self.rounded, self.twins = dataclasses.replace(self.exact, graph=copy_graph(self.exact.graph)), {}
        for copy in _all_calls(self.rounded):
            if (node := Facts(copy).source) and node in self.weights and node in self.choices:
                self.twins[node] = self.quantizer.pack(copy, *self.choices[node])
        # The twins stay as they are, to be measured one by one.
        self.rounded = dataclasses.replace(self.rounded, graph=copy_graph(self.rounded.graph, keep_sources=True))
        for block in blocks(self.rounded.graph):
            self.quantizer.connect(block, self.seen)
        self.measurement = measure(self.exact, self.rounded, self.layers, self.twins, self.trials)

    def left_in_float(self) -> list[str]:
        others = [node for node in _all_calls(self.exact) if node not in self.layers and _has_weight(node)]
        return [_module(node) for node in [*self.layers, *others] if node not in self.twins]

    def finish(self, report: Report) -> Lowered:
        target = self.lowered._target
        method = optimized(self.rounded, target)
        if refused := unsupported_calls(method.graph, target):
            raise refusal(refused, target)
        return dataclasses.replace(self.lowered, _method=method, _reference=self.rounded, _quantization=report)


def _check_dtypes(jobs: list[_Job]) -> None:
    """Many models load in 16-bit floats, and would otherwise come out as they went in."""
    others = {tensor_type(node).dtype for job in jobs for node in _all_calls(job.exact) if _has_weight(node)}
    others = {dtype for dtype in others if dtype.is_floating_point and dtype is not torch.float32}
    if others and not any(job.layers for job in jobs):
        raise ExportError(f"only float32 layers are quantized, but the model's are {others.pop()}: call model.float()")


def _report(mode: str, jobs: list[_Job]) -> Report:
    before, after = {}, {}
    worst = 0.0
    losses: dict[str, float] = defaultdict(float)
    for job in jobs:
        for node, twin in job.twins.items():
            weight = job.weights[node]
            added = [constant_of(item) for item in twin.all_input_nodes if name_of(item) == name_of(weight)]
            # Names can repeat, but the file stores equal bytes once.
            digest = hashlib.sha256(bytes_of(tensor_of(weight))).digest()
            before[digest] = job.quantizer.float_bytes(node, weight)
            after[digest] = sum(tensor.nbytes for tensor in added if tensor is not None)
        worst = max(worst, job.measurement.error)
        for node, loss in job.measurement.losses.items():
            losses[_module(node)] = max(losses[_module(node)], loss)
    ranked = dict(sorted(losses.items(), key=lambda item: -item[1]))
    left = dict.fromkeys(module for job in jobs for module in job.left_in_float())
    return Report(mode, sum(before.values()), sum(after.values()), worst, ranked, list(left))


def _spare_worst_layers(jobs: Mapping[str, _Job], mode: str) -> None:
    """Puts layers back in float until nothing is ruined. A layer's loss does not depend on the others."""
    losses = [(loss, _key(job.weights[node])) for job in jobs.values() for node, loss in job.measurement.losses.items()]
    ranked = list(dict.fromkeys(key for _, key in sorted(losses, key=lambda pair: -pair[0])))
    least = len({key for loss, key in losses if loss >= _RUINOUS_LAYER_LOSS})
    refusal = None
    for count in sorted({least, *(max(least, len(ranked) // part) for part in _SPARED_ONE_IN)}):
        for job in jobs.values() if count else ():
            job.keep(set(ranked[:count]))
            job.pack()
        if not any(job.measurement.ruined for job in jobs.values()):
            return
        refusal = refusal or _refusal(jobs, mode)
    raise ExportError(refusal)


def _refusal(jobs: Mapping[str, _Job], mode: str) -> str:
    method, what, loss = next((name, *item) for name, job in jobs.items() for item in job.measurement.ruined.items())
    examples = "calibration and example inputs" if mode == STATIC else "example inputs"
    return (
        f'quantize="{mode}" ruins {what} of {method}: the error is up to {loss:.2g} times as large as the '
        f"float result. The modules that lose most are {ranking(_report(mode, list(jobs.values())).losses)}. Choose "
        f"a mode with more bits, or name the sensitive modules in keep_float. If the {examples} are not real ones, "
        "give some that are"
    )


def _by_method(calibration: Any, names: list[str]) -> Mapping[str, object]:
    if isinstance(calibration, Mapping) and calibration.keys() == set(names):
        return calibration
    if len(names) > 1:
        raise ExportError(f"with several methods, calibration must be a dict whose keys are {names}")
    return {names[0]: calibration}


def _all_calls(method: Method) -> list[fx.Node]:
    return [node for block in blocks(method.graph) for node in calls(block)]


def _has_weight(node: fx.Node) -> bool:
    if node.target not in _WEIGHT_ARGUMENT:
        return False
    weight = args_of(node)[_WEIGHT_ARGUMENT[node.target]]
    return constant_of(weight.args[0] if is_call(weight, aten.permute.default) else weight) is not None


def _key(weight: fx.Node) -> object:
    """Each method has its own node for a weight, so only the name shows that they are one."""
    return name_of(weight) or weight


def _module(node: fx.Node) -> str:
    """A name for `keep_float`. A layer that the model itself computes goes by its weight's."""
    return origin_of(node).module or next(filter(None, map(name_of, node.all_input_nodes)), "the model")
