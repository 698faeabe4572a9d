"""Guesses how long a native layer takes, and how large it is. One file is for every processor, so this is rough."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import fx

from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.ir.nodes import aten, tensor_of, tensor_type
from rushlight.exir.quantize.job import Job
from rushlight.exir.quantize.native import suits_winograd
from rushlight.exir.quantize.quantizer import Choice

# Timed on a Zen 5, as multiples of float32's speed on many rows: between those with VNNI and those with AVX2 alone.
_SPEEDS = {"int16": 1.7, "int8": 3.0, "int4": 2.6, "int8-static": 3.4}
_WINOGRAD_SPEED = 1.7
# In multiply-adds of float32: rounding a term of the input on the fly, and fetching a byte from memory.
_TIME_OF_ROUNDING, _TIME_OF_A_BYTE = 18, 3
# Weights that take no more than this in float stay in the cache.
_CACHED_BYTES = 2**20


class Cost(NamedTuple):
    time: float  # In multiply-adds of float32.
    bytes: float


class Costs:
    """Of one method's layers."""

    def __init__(self, job: Job, results: Mapping[fx.Node, Sequence[int]]) -> None:
        """`results` has the number of elements that each call of a layer gave."""
        self._job = job
        self._rows = {node: [n / len(Kernel.of(node).weight) for n in results.get(node, ())] for node in job.keys}
        # A method that keeps state and takes any length is a decoder. It writes as many tokens as it reads, singly.
        linears = [node for node in job.keys if Kernel.of(node).name == "linear"]
        decodes = job.exact.written and not all(tensor_type(node).is_static for node in linears)
        self._tokens = max(sum(self._rows[node]) for node in linears) if decodes else 0
        multiplied = {job.weight(node) for node in job.keys if node.target is not aten.embedding.default}
        is_cached = sum(tensor_of(weight).nbytes for weight in multiplied) <= _CACHED_BYTES
        self._time_of_a_byte = 0 if is_cached else _TIME_OF_A_BYTE

    def of(self, node: fx.Node, choice: Choice | None) -> Cost:
        """No choice means float."""
        job, kernel = self._job, Kernel.of(node)
        weight = kernel.weight
        in_float: float = min(job.quantizer.float_bytes(node, job.weight(node)), weight.nbytes)
        stored = in_float if choice is None else weight.numel() * choice.bits / 8
        if kernel.name == "embedding":
            return Cost(0, stored)
        experts, groups = (kernel.groups, 1) if kernel.has_experts else (1, kernel.groups)
        products = weight.numel() / experts
        if choice is None or choice.arithmetic == "float":
            is_winograd = kernel.name == "conv2d" and suits_winograd(node, kernel)
            of_a_row = products / (_WINOGRAD_SPEED if is_winograd else 1)
            read = in_float if choice is None else weight.nbytes
        else:
            rounded = groups * products / len(weight) if choice.arithmetic == "dynamic" else 0
            of_a_row, read = products / _SPEEDS[choice.name] + rounded * _TIME_OF_ROUNDING, stored

        def time(rows: float) -> float:
            share = min(rows / experts, 1) if kernel.has_experts else 1  # Of the weight, that those rows reach.
            return max(rows * of_a_row, share * read * self._time_of_a_byte)

        tokens = self._tokens if kernel.name in ("linear", "grouped_linear") else 0
        rows_of_a_token = sum(self._rows[node]) / tokens if tokens and kernel.has_experts else 1
        return Cost(sum(map(time, self._rows[node])) + tokens * time(rows_of_a_token), stored)
