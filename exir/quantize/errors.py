"""Measures a quantized graph against the float one that it was made from."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.capture.oracle import run_graph
from rushlight.exir.ir.closeness import differences, distance, is_inexact, magnitude, same_type
from rushlight.exir.ir.interpreter import Interpreter, call_operator
from rushlight.exir.ir.method import Method


class _Comparer(Interpreter):
    """Gives each quantized layer what its float twin gets, so that none is blamed for the errors before it."""

    def __init__(self, twins: Mapping[fx.Node, fx.Node]) -> None:
        super().__init__()
        self._twins = twins
        self.losses: dict[fx.Node, float] = {}

    def call(self, node: fx.Node, args: Any) -> Any:
        exact = super().call(node, args)
        if node in self._twins:
            twin = self._twins[node]
            values: dict[Any, Any] = {
                item: value for item, value in zip(node.args, args, strict=True) if isinstance(item, fx.Node)
            }
            rounded = call_operator(
                twin.target,
                fx.node.map_arg(twin.args, lambda item: values.get(item.meta.get("source"), item.meta.get("constant"))),
            )
            loss = _share(_norm(differences(rounded, exact)), _norm(exact.nan_to_num(0, 0, 0)))
            self.losses[node] = max(loss, self.losses.get(node, 0))
        return exact


def measure(
    exact: Method, rounded: Method, twins: Mapping[fx.Node, fx.Node], inputs: list[Any]
) -> tuple[float, dict[fx.Node, float]]:
    """The error of the worst output, and the loss of each float layer among `twins` that the inputs reach."""
    comparer = _Comparer(twins)
    expected = run_graph(exact, inputs, {}, comparer).values
    values = run_graph(rounded, inputs, {}, Interpreter()).values
    pairs = [
        pair for pair in zip(values, expected, strict=True) if pair[1] is not None and not isinstance(pair[1], str)
    ]
    # A changed index or label is no matter of degree, so those count only if there is nothing else.
    pairs = [pair for pair in pairs if is_inexact(pair[1])] or pairs
    errors = [_share(distance(*pair), magnitude(pair[1])) if same_type(*pair) else torch.inf for pair in pairs]
    return max(errors, default=0.0), comparer.losses


def _norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else part
