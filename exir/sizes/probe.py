"""Tries the model, and the graph that was traced from it, at other sizes than the example's."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from rushlight.exir.capture.oracle import Oracle
from rushlight.exir.capture.variations import bold, padded, scaled, unchanged, varied
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.interpreter import Interpreter, may_not_end
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import tensor_type
from rushlight.exir.sizes.rules import Point

# Rounding is verification's matter. This only spares most probes a run in float64.
_SLACK = 8


@dataclass(frozen=True)
class Probe:
    graph: Graph
    method: Method

    def accepts(self, inputs: list[Any]) -> bool:
        return _runs(Oracle(self.graph, self.method, inputs))

    def agrees(self, inputs: list[Any], point: Point, is_suspect: bool) -> bool:
        """Whether both compute the same. Where the model is known to take another path, one draw may hide that."""
        variations = [unchanged] if may_not_end(self.method.graph) else [padded, scaled, unchanged]
        oracles = (Oracle(self.graph, self.method, varied(inputs, variation)) for variation in variations)
        first = next(filter(_runs, oracles), None)
        if first is None or not _matches(first, point):
            return False
        if not is_suspect or len(variations) == 1:
            return True
        # The state, too, is no longer the initial one, which is often all zeros.
        second = dataclasses.replace(first, inputs=varied(inputs, bold), memory=first.expected.memory)
        return not _runs(second) or _matches(second, point)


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
        if isinstance(value, torch.Tensor):
            for size, traced in zip(value.shape, map(self._evaluate, tensor_type(node).shape), strict=True):
                if traced.is_number and traced != size:
                    raise ValueError(f"{node} is not a {tensor_type(node)}")
        return value
