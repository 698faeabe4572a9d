"""What a backend implements to take `quantize`."""

import abc
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, fx

from rushlight.exir.ir.nodes import tensor_of


@dataclass(frozen=True)
class Ranges:
    """The least and the greatest value that calibration saw in each channel of a layer's input."""

    low: Tensor
    high: Tensor
    result: tuple[float, float] = (0.0, 0.0)  # The same of its whole result and 0.


@dataclass(frozen=True)
class Layer:
    node: fx.Node
    weight: fx.Node
    mode: str
    ranges: Ranges | None  # For a static mode, unless calibration never got here or the input is indices.
    sharers: list[fx.Node]  # The calls in any method that use this weight, this one included.
    memo: dict[Any, Any] = field(default_factory=dict)  # One for all the layers of a graph that have this weight.


class Choice(NamedTuple):
    bits: int  # Of the weight's format.
    arithmetic: str  # What is done to the input: "dynamic" or "static" rounding, or it stays "float".


class Quantizer(abc.ABC):
    """The stages are `fuse`, `choose` and `pack`."""

    modes: tuple[str, ...]

    @abc.abstractmethod
    def fuse(self, graph: fx.Graph) -> None:
        """Bring a functional float graph into the form in which each layer is one call, with its final weight."""

    @abc.abstractmethod
    def weight_of(self, node: fx.Node) -> fx.Node | None:
        """The constant that would be quantized, if this call is a layer."""

    @abc.abstractmethod
    def channel_axis(self, node: fx.Node) -> int | None:
        """That of the layer's first argument, or None if it needs no calibration."""

    def float_bytes(self, node: fx.Node, weight: fx.Node) -> int:
        """What the weight would take in the file, were it left alone."""
        return tensor_of(weight).nbytes

    @abc.abstractmethod
    def choose(self, layer: Layer) -> Choice | None:
        """None if the layer must stay in float."""

    @abc.abstractmethod
    def pack(self, node: fx.Node, layer: Layer, choice: Choice) -> fx.Node:
        """Replace `node`, a copy of the layer, with one call that takes new constants and its other arguments.

        The file is verified against what the new operator computes in PyTorch.
        """
