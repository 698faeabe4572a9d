"""What the `backend` argument stands for."""

import dataclasses

from rushlight.errors import ExportError
from rushlight.exir.backends import native
from rushlight.exir.backends.native import gathering
from rushlight.exir.backends.partition import Partitioner, partition
from rushlight.exir.backends.portable import executorch_operators, portable_target
from rushlight.exir.backends.target import Operators, Target
from rushlight.exir.backends.xnnpack import XnnpackPartitioner
from rushlight.exir.backends.xnnpack.quantizer import XnnpackQuantizer
from rushlight.exir.quantize.native import NativeQuantizer

Backend = str | Partitioner


def choose_target(backend: Backend, operators: Operators | None) -> Target:
    """`operators` are the runtime's. Without them only ExecuTorch's are known."""
    if isinstance(backend, Partitioner):
        plain = Target(type(backend).__name__, executorch_operators() if operators is None else operators)
        return _delegating(plain, backend)
    if backend == "xnnpack":
        target = _delegating(portable_target(operators, "xnnpack"), XnnpackPartitioner())
        return dataclasses.replace(target, quantizer=XnnpackQuantizer())
    if backend == "portable":
        return portable_target(operators)
    if backend == "native":
        assert operators is not None
        # Weights are read straight from the mapping, a cache line at a time.
        return Target(
            "native",
            operators,
            strided=True,
            alignment=64,
            preserved=native.PRESERVED,
            rewrites=native.REWRITES,
            stages={"fuse": native.fuse, "pack": native.pack},
            after_layouts={"gather": gathering.rules},
            layouts=native.operators.LAYOUTS,
            quantizer=NativeQuantizer(),
        )
    raise ExportError(f'backend must be "native", "portable", "xnnpack" or a Partitioner, got {backend!r}')


def _delegating(rest: Target, partitioner: Partitioner) -> Target:
    """`rest` runs what the partitioner leaves."""
    preserved = {**rest.preserved, **partitioner.preserved}
    stages = {**rest.stages, "prepare": partitioner.prepare, "partition": lambda graph: partition(graph, partitioner)}
    return dataclasses.replace(rest, preserved=preserved, stages=stages)
