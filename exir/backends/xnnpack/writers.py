"""The table of operators that XNNPACK takes. Each has one function, which writes it or says why it can't."""

from collections.abc import Callable
from typing import TypeVar

from torch import fx

from rushlight.exir.backends.xnnpack.builder import Builder
from rushlight.exir.ir.rules import Declined

# Takes the builder, the node, and then the node's arguments.
Writer = TypeVar("Writer", bound=Callable[..., None])

_WRITERS: dict[object, Callable[..., None]] = {}


def writes(*targets: object) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        _WRITERS.update(dict.fromkeys(targets, writer))
        return writer

    return register


def write(builder: Builder, node: fx.Node) -> None:
    if node.target not in _WRITERS:
        raise Declined("XNNPACK has no such operator")
    _WRITERS[node.target](builder, node, *node.args)
