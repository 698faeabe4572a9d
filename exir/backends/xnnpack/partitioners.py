"""The two halves of the delegate interface, for XNNPACK."""

from collections.abc import Callable
from types import MappingProxyType

from torch import fx

from rushlight.exir.backends.partition import Compiled, DelegateBackend, Partitioner
from rushlight.exir.backends.xnnpack import elementwise, images, layers, rows, shapes  # noqa: F401 (they fill the table)
from rushlight.exir.backends.xnnpack.builder import Builder
from rushlight.exir.backends.xnnpack.prepare import prepare
from rushlight.exir.backends.xnnpack.writers import write
from rushlight.exir.ir.nodes import aten, calls, constant_of, is_call, named_args, placeholders, results
from rushlight.exir.ir.rules import Declined
from rushlight.exir.ir.types import Size
from rushlight.schema import xnnpack


class XnnpackBackend(DelegateBackend):
    id = xnnpack.BACKEND_ID

    def compile(self, graph: fx.Graph, upper_bound: Callable[[Size], int]) -> Compiled:
        builder = Builder()
        for node in calls(graph):
            write(builder, node)
        return builder.finish(placeholders(graph), results(graph), upper_bound)


class XnnpackPartitioner(Partitioner):
    """Takes every call that XNNPACK has a node for."""

    backend = XnnpackBackend()
    preserved = MappingProxyType(
        {
            aten.linear.default: rows.is_writable_linear,
            aten.hardswish.default: rows.is_writable,
            aten._prelu_kernel.default: rows.is_writable,
        }
    )

    def prepare(self, graph: fx.Graph) -> None:
        prepare(graph)

    def objection(self, node: fx.Node) -> str | None:
        # Writing the call on its own is the test, so what is accepted and what can be written never differ.
        try:
            write(Builder(), node)
        except Declined as error:
            return str(error)
        if all(constant_of(item) is not None for item in node.all_input_nodes):
            return "it depends on constants alone"
        return None


class XnnpackFloatingPointPartitioner(XnnpackPartitioner):
    """Takes floating-point operators, but leaves transposed convolution alone, as it does 3-D convolution."""

    def objection(self, node: fx.Node) -> str | None:
        if is_call(node, aten.convolution.default) and named_args(node)["transposed"]:
            return "this partitioner leaves transposed convolution alone"
        return super().objection(node)
