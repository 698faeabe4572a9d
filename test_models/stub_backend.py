"""The smallest delegate there can be, and the example of how to write one. Tests supply its runtime half."""

from collections.abc import Callable

from torch import fx

from rushlight.exir.backends.partition import Compiled, DelegateBackend, Partitioner
from rushlight.exir.ir.types import Size


class StubBackend(DelegateBackend):
    id = "StubBackend"

    def compile(self, graph: fx.Graph, upper_bound: Callable[[Size], int]) -> Compiled:
        return Compiled(b"StubBackend:data")


class StubPartitioner(Partitioner):
    backend = StubBackend()

    def objection(self, node: fx.Node) -> str | None:
        return None
