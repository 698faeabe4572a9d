"""What a backend implements to take `quantize`."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import fx

from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import tensor_of
from rushlight.exir.quantize.ranges import Channels, Ranges, Seen

AUTO = "auto"  # The mode that mixes the others.
UNFIT = "the backend can't quantize such a layer"


@dataclass(frozen=True)
class Layer:
    node: fx.Node
    weight: fx.Node
    mode: str
    ranges: Ranges | None  # For a static mode, unless calibration never got here or the input is indices.
    sharers: list[fx.Node]  # The calls in any method that use this weight, this one included.
    memo: dict[Any, Any] = field(default_factory=dict)  # One for all the layers that have this weight and mode.
    seen: Seen = field(default_factory=dict)  # The ranges of what is `observed` in its method.
    shared_ranges: Mapping[fx.Node, Ranges] = field(default_factory=dict)  # Those of each layer with this weight.
    group: int | None = None  # So many terms of its input can share a scale in 8 bits, if more than usual.


class Choice(NamedTuple):
    bits: int  # Of the weight's format.
    arithmetic: str  # What is done to the input: "dynamic" or "static" rounding, it is "bytes", or it stays "float".

    @property
    def name(self) -> str:
        return f"int{self.bits}" + ("" if self.arithmetic in ("dynamic", "float") else "-static")


class Sampled(NamedTuple):
    """A fused float graph, what was chosen for its layers, and flat inputs for it."""

    method: Method
    choices: Mapping[fx.Node, tuple[Layer, Choice]]
    batches: Sequence[list[Any]]
    is_calibration: bool  # Otherwise the one batch is the example.


class Quantizer(abc.ABC):
    """The stages are `fuse`, `choose`, `refine`, `pack`, `streamline` and `connect`."""

    modes: tuple[str, ...]
    objection = UNFIT  # Why `choose` leaves a layer in float.
    scales_whole_rows = False  # An input that is rounded on the fly has no scale for each group of a row.

    @abc.abstractmethod
    def fuse(self, graph: fx.Graph) -> None:
        """Bring a functional float graph into the form in which each layer is one call, with its final weight."""

    @abc.abstractmethod
    def weight_of(self, node: fx.Node) -> fx.Node | None:
        """The constant that would be quantized, if this call is a layer."""

    @abc.abstractmethod
    def channel_axis(self, node: fx.Node) -> int | None:
        """That of the layer's first argument, or None if it needs no calibration."""

    @abc.abstractmethod
    def observed(self, graph: fx.Graph) -> list[Channels]:
        """The values of a fused graph, beside the layers' inputs, whose ranges static arithmetic needs."""

    def routers(self, graph: fx.Graph) -> set[fx.Node]:
        """The layers of a fused graph that choose among experts. They stay in float."""
        return set()

    def weigh(self, graph: fx.Graph, seen: Seen) -> Seen:
        """Those of a fused graph's ranges to which it adds gains."""
        return {}

    def float_bytes(self, node: fx.Node, weight: fx.Node) -> int:
        """What the weight would take in the file, were it left alone."""
        return tensor_of(weight).nbytes

    @abc.abstractmethod
    def choose(self, layer: Layer) -> Choice | None:
        """None if the layer must stay in float."""

    def refine(self, methods: Sequence[Sampled]) -> None:  # noqa: B027
        """Round weights with an eye to their inputs, and leave them in `Layer.memo` for `pack`."""

    @abc.abstractmethod
    def pack(self, node: fx.Node, layer: Layer, choice: Choice) -> fx.Node:
        """Replace `node`, a copy of the layer, with one call that takes new constants and its other arguments.

        The file is verified against what the new operator computes in PyTorch.
        """

    def streamline(self, graph: fx.Graph) -> None:  # noqa: B027
        """Save work around the packed layers, such as precision that they would not keep."""

    def connect(self, graph: fx.Graph, seen: Seen) -> None:  # noqa: B027
        """Let packed layers, each of which takes and gives floats, hand integers to each other.

        Its nodes name as their `source` those that were `seen`.
        """
