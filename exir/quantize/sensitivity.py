"""Measures how much of the outputs' error each quantized layer causes, for all layers at once.

A layer's rounding error e moves an output by about J e, where J is the output's derivative. For a random normal v,
the mean of (v J e)² is |J e|², and one backward pass gives v J e for every layer. The errors of different layers
are all but unrelated, so their squares add up.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from rushlight.exir.capture.oracle import Memory
from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.quantize.errors import call_twin, norm_of, ordinary_elements
from rushlight.exir.quantize.job import Job, Key
from rushlight.exir.quantize.outputs import Call, Reader, in_turn
from rushlight.progress import track

_PROBES = 4
# This leads past the wrapper that hides a fused operator's definition from autograd.
_TO_THE_DEFINITION = torch.DispatchKeySet(torch.DispatchKey.CPU)


@dataclass
class Sensitivity:
    """Of a layer, on each input that reaches it."""

    variances: list[float] = field(default_factory=list)  # The square of the error that it alone gives the outputs.
    losses: list[float] = field(default_factory=list)  # The error of its own result.
    results: list[int] = field(default_factory=list)  # The elements that it gave, in each call.


def sensitivities(calls: Sequence[Call], description: str) -> dict[fx.Node, Sensitivity]:
    """Of the layers that the calls reach. One that has no twin now has only `results`."""
    found: dict[fx.Node, Sensitivity] = defaultdict(Sensitivity)
    generator = torch.Generator().manual_seed(0)

    def probe(call: Call, memory: Memory) -> tuple[None, Memory]:
        prober = _Prober(call.job)
        with torch.inference_mode(False):
            values, memory = prober.read(call.job.exact, call.inputs, memory)
            variances = _variances(list(values.values()), prober.shares, generator)
        uses = Counter(call.job.keys[node] for node in prober.losses)
        for node, loss in prober.losses.items():
            variance = variances.get(call.job.keys[node], 0) / uses[call.job.keys[node]]
            # What has no derivative, or reaches only the state, is taken to hand its error on as it is.
            found[node].variances.append(variance if 0 < variance < math.inf else loss**2)
            found[node].losses.append(loss)
        for node, results in prober.results.items():
            found[node].results += results
        return None, memory

    for _ in track(in_turn(calls, probe), description, len(calls)):
        pass
    return dict(found)


class _Prober(Reader):
    """Adds to each layer's result a share of its rounding error. The share is 0: only its gradient is wanted."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._twins, self._keys = job.twins, job.keys
        self.shares: dict[Key, Tensor] = {}  # The layers of one weight repeat its error.
        self.losses: dict[fx.Node, float] = {}
        self.results: dict[fx.Node, list[int]] = defaultdict(list)

    def compute(self, node: fx.Node, args: Any) -> Any:
        exact = self._differentiable(node, args)
        if node in self._keys:
            self.results[node].append(exact.numel())
        if node not in self._twins:
            return exact
        with torch.no_grad():
            gaps = (call_twin(self._twins[node], node, args) - exact).nan_to_num(0, 0, 0)
            loss = norm_of(gaps) / (norm_of(exact.nan_to_num(0, 0, 0)) or 1)
        self.losses[node] = max(min(loss, 1), self.losses.get(node, 0))
        with torch.enable_grad():
            return exact + self.shares.setdefault(self._keys[node], torch.zeros((), requires_grad=True)) * gaps

    def _differentiable(self, node: fx.Node, args: Any) -> Any:
        target, args = node.target, fx.node.map_aggregate(args, _recordable)
        try:
            with torch.enable_grad():
                if isinstance(target, OpOverload) and target.namespace == "rushlight":
                    return target.redispatch(_TO_THE_DEFINITION, *args)
                return super().compute(node, args)
        except RuntimeError:
            if not isinstance(target, OpOverload):
                raise
            with torch.no_grad():
                return call_operator(target, args)


def _recordable(value: Any) -> Any:
    """Autograd takes no tensor that was made in inference mode."""
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


def _variances(values: list[Any], shares: Mapping[Key, Tensor], generator: torch.Generator) -> dict[Key, float]:
    outputs = [value for value in values if isinstance(value, Tensor) and value.requires_grad]
    weights = []
    for output in outputs:
        counted = ordinary_elements(output.detach())
        weights.append(counted / (norm_of(output.detach()[counted].abs()) or 1))
    variances: dict[Key, float] = defaultdict(float)
    for _ in range(_PROBES if outputs else 0):
        probes = [
            torch.randn(output.shape, generator=generator, dtype=output.dtype) * weight.to(output.dtype)
            for output, weight in zip(outputs, weights, strict=True)
        ]
        try:
            gradients = torch.autograd.grad(outputs, [*shares.values()], probes, retain_graph=True, allow_unused=True)
        except RuntimeError:  # Some operator has no derivative.
            return {}
        for key, gradient in zip(shares, gradients, strict=True):
            variances[key] += 0 if gradient is None else float(gradient) ** 2 / _PROBES
    return variances
