"""Tries the model, and the graph that was traced from it, at other sizes than the example's."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from rushlight.exir.capture.oracle import Memory, Oracle
from rushlight.exir.capture.variations import Variation, bold, extremes, padded, scaled, unchanged, varied
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.interpreter import Interpreter, may_not_end
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import tensor_type
from rushlight.exir.ir.paths import Forced
from rushlight.exir.ir.types import AnyRank
from rushlight.exir.sizes.paths import Path, path_of, turning_points
from rushlight.exir.sizes.rules import Point

# Rounding is verification's matter. This only spares most probes a run in float64.
_SLACK = 8


@dataclass(frozen=True)
class Probe:
    graph: Graph
    method: Method

    def accepts(self, inputs: list[Any]) -> bool:
        return _runs(Oracle(self.graph, self.method, inputs))


@dataclass(frozen=True)
class Comparison:
    """Of the graph with the model, at sizes that tracing does not vouch for as it does for the `usual` ones."""

    probe: Probe
    inputs_at: Callable[[Point], list[Any]]
    usual: Point
    forced: Forced  # Along one of its paths.

    def agrees_at(self, point: Point, is_suspect: bool) -> bool:
        """Where the model may take another path, one draw may hide that."""
        inputs = self.inputs_at(point)
        variations = [unchanged] if may_not_end(self.probe.method.graph) else [padded, scaled, unchanged]
        oracles = (self._oracle(varied(inputs, variation)) for variation in variations)
        first = next(filter(_runs, oracles), None)
        if first is None or not _matches(first, point):
            return False
        if len(variations) == 1:
            return True
        # The state, too, is no longer the initial one, which is often all zeros.
        second = dataclasses.replace(first, inputs=varied(inputs, bold), memory=first.expected.memory)
        if is_suspect and _differs(second, point):
            return False
        numbers = turning_points(path_of(first), self._usual_path)
        return numbers is None or not any(
            self._shows_on(variation, index, point, first.expected.memory)
            for index, value in enumerate(inputs)
            for variation in extremes(value, numbers)
        )

    def _shows_on(self, variation: Variation, index: int, point: Point, memory: Memory) -> bool:
        """A difference that the usual sizes have too is the fault of the values."""

        def differs_at(at: Point) -> bool:
            oracle = self._oracle(varied(self.inputs_at(at), variation, [index]))
            return _differs(dataclasses.replace(oracle, memory=memory), at)

        return differs_at(point) and not differs_at(self.usual)

    @functools.cached_property
    def _usual_path(self) -> Path | None:
        return path_of(self._oracle(self.inputs_at(self.usual)))

    def _oracle(self, inputs: list[Any]) -> Oracle:
        return Oracle(self.probe.graph, self.probe.method, inputs, forced=self.forced)


def _differs(oracle: Oracle, point: Point) -> bool:
    return _runs(oracle) and not _matches(oracle, point)


def _runs(oracle: Oracle) -> bool:
    try:
        return oracle.expected is not None
    except Exception:  # Whatever the model's own code raises.
        return False


def _matches(oracle: Oracle, point: Point) -> bool:
    try:
        return oracle.mismatch(oracle.run_graph(_HoldingToTypes(point)), _SLACK) is None
    except Exception:  # Whatever a kernel raises.
        return False


class _HoldingToTypes(Interpreter):
    """Passes rely on the traced shapes, which a size of 1 can upset: `squeeze` then drops one more axis."""

    def __init__(self, point: Point) -> None:
        super().__init__()
        self._evaluate = functools.cache(lambda size: sympy.sympify(size).subs(point))

    def call(self, node: fx.Node, args: Any) -> Any:
        value = super().call(node, args)
        if isinstance(value, torch.Tensor) and not isinstance(tensor_type(node), AnyRank):
            for size, traced in zip(value.shape, map(self._evaluate, tensor_type(node).shape), strict=True):
                if traced.is_number and traced != size:
                    raise ValueError(f"{node} is not a {tensor_type(node)}")
        return value
