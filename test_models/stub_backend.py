"""The smallest delegate there can be, and the example of how to write one. Tests supply its runtime half."""

from torch import fx

from rushlight.exir.backends.partition import Compiled, DelegateBackend, Partitioner


class StubBackend(DelegateBackend):
    id = "StubBackend"

    def compile(self, graph: fx.Graph) -> Compiled:
        return Compiled(b"StubBackend:data")


class StubPartitioner(Partitioner):
    backend = StubBackend()

    def objection(self, node: fx.Node) -> str | None:
        return None
