"""Measures a quantized graph against the float one that it was made from."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.capture.oracle import run_graph
from rushlight.exir.capture.variations import is_constant, padded, varied
from rushlight.exir.ir.closeness import as_tensor, differences, is_inexact, is_near, same_type
from rushlight.exir.ir.interpreter import Interpreter, call_operator, may_not_end
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import Facts, constant_of
from rushlight.exir.quantize.byte_layers import grid_of_layer, takes_bytes_for
from rushlight.outliers import largest_error, ordinary_magnitude

_RUINOUS_OUTPUT_LOSS = 1 / 2
# A result of few elements can be near 0 by chance. Only what would happen this rarely counts as ruin.
_CHANCE = 0.01
# Labels, or fewer numbers than this, tell little. What the last layer is given then speaks for them.
_FEWEST_ELEMENTS = 16


@dataclass(frozen=True)
class Measurement:
    error: float  # Of the worst output, by `largest_error`.
    losses: dict[fx.Node, float]  # Of each float layer that has a twin, and that the inputs reach.
    ruined: dict[str, float]  # The losses of what is left of no use.


@dataclass(frozen=True)
class _Deviation:
    gaps: Tensor
    magnitudes: Tensor  # Of the exact elements; 0 where those are not finite.

    @staticmethod
    def of(rounded: Any, exact: Any) -> "_Deviation":
        gaps = differences(rounded, exact).flatten()
        zeros = torch.zeros_like(as_tensor(exact))
        return _Deviation(gaps, differences(as_tensor(exact), zeros).nan_to_num(0, 0).flatten())

    def error(self) -> float:
        return largest_error(self.gaps.numpy(), self.magnitudes.numpy())

    def loss(self) -> float:
        """The norm of the error over that of the exact result, among the ordinary elements or among the outliers."""
        ordinary = self._ordinary()
        return max(_share(norm_of(self.gaps[part]), norm_of(self.magnitudes[part])) for part in (ordinary, ~ordinary))

    def is_ruinous(self, usual_loss: float, chance: float) -> bool:
        # n elements are all t times smaller than usual about once in t^n. Those count that make up the norm.
        magnitudes = self.magnitudes[self._ordinary()]
        count = _share(norm_of(magnitudes), float(torch.linalg.vector_norm(magnitudes, 4, dtype=torch.float64))) ** 4
        return self.loss() >= max(_RUINOUS_OUTPUT_LOSS, usual_loss / chance ** (1 / max(count, 1)))

    def _ordinary(self) -> Tensor:
        return self.magnitudes <= ordinary_magnitude(self.magnitudes.numpy())


class _Comparer(Interpreter):
    """Gives each quantized layer what its float twin gets, so that none is blamed for the errors before it."""

    def __init__(self, layers: Collection[fx.Node], twins: Mapping[fx.Node, fx.Node]) -> None:
        super().__init__()
        self._layers, self._twins = layers, twins
        self.losses: dict[fx.Node, float] = {}
        self.last_layer: fx.Node | None = None
        self.last_input: Any = None

    def call(self, node: fx.Node, args: Any) -> Any:
        exact = super().call(node, args)
        if node in self._layers:
            self.last_layer, self.last_input = node, args[0]
        if node in self._twins:
            rounded = call_twin(self._twins[node], node, args)
            self.losses[node] = max(_Deviation.of(rounded, exact).loss(), self.losses.get(node, 0))
        return exact


class _Watcher(Interpreter):
    """Keeps the floats that a layer of the float graph is last given in the quantized one."""

    def __init__(self, layer: fx.Node | None, twins: Mapping[fx.Node, fx.Node]) -> None:
        super().__init__()
        self._layer, self._twin = layer, layer and twins.get(layer)
        self.last_input: Any = None

    def call(self, node: fx.Node, args: Any) -> Any:
        if self._twin and takes_bytes_for(node, self._twin):
            self.last_input = grid_of_layer(self._twin).floats_of(args[0])
        elif self._layer and Facts(node).source is self._layer:
            self.last_input = args[0]
        return super().call(node, args)


def call_twin(twin: fx.Node, node: fx.Node, args: Any) -> Any:
    """What the quantized layer gives for the arguments of the float one."""
    values: dict[Any, Any] = {
        item: value for item, value in zip(node.args, args, strict=True) if isinstance(item, fx.Node)
    }
    return call_operator(
        twin.target, fx.node.map_arg(twin.args, lambda item: values.get(Facts(item).source, constant_of(item)))
    )


def loss_of(rounded: Any, exact: Any) -> float:
    """The distance between them over the norm of the exact one, with no help from a mask."""
    return _Deviation.of(rounded, exact).loss() if same_type(rounded, exact) else math.inf


def ordinary_elements(x: Tensor) -> Tensor:
    """Which are finite, and no mask's."""
    magnitudes = x.abs().float().nan_to_num(0, 0)
    return x.isfinite() & (magnitudes <= ordinary_magnitude(magnitudes.numpy()))


def telling_inputs(method: Method, examples: list[Any], samples: list[list[Any]]) -> list[list[Any]]:
    """What to measure on. A constant example, such as zeros, only stands for a shape."""
    tensors = {index: x for index, x in enumerate(examples) if isinstance(x, Tensor) and x.numel()}
    constant = [index for index, x in tensors.items() if is_constant(x)]
    is_blank = len(constant) == len(tensors)
    if samples:
        # Made-up values would lie outside the calibrated ranges.
        others = [sample for sample in samples if not all(map(_is_same, sample, examples))]
        return samples if is_blank else [examples, *others]
    # Beside real values, constant integers are a mask or the like.
    inputs = varied(examples, padded, [index for index in constant if is_blank or is_inexact(tensors[index])])
    if all(map(_is_same, inputs, examples)) or may_not_end(method.graph):
        return [examples]
    try:
        run_graph(method, inputs, {}, Interpreter())
    except (RuntimeError, IndexError):
        return [examples]
    return [examples, inputs]


def measure(
    exact: Method,
    rounded: Method,
    layers: Collection[fx.Node],
    twins: Mapping[fx.Node, fx.Node],
    trials: list[list[Any]],
) -> Measurement:
    """The worst over `trials`. `layers` are calls in `exact`, and the quantized ones have `twins` in `rounded`."""
    each = [_measure_once(exact, rounded, layers, twins, inputs, _CHANCE / len(trials)) for inputs in trials]
    losses, ruined = _worst(item.losses for item in each), _worst(item.ruined for item in each)
    return Measurement(max(item.error for item in each), losses, ruined)


def _measure_once(
    exact: Method,
    rounded: Method,
    layers: Collection[fx.Node],
    twins: Mapping[fx.Node, fx.Node],
    inputs: list[Any],
    chance: float,
) -> Measurement:
    comparer = _Comparer(layers, twins)
    expected = run_graph(exact, inputs, {}, comparer).values
    watcher = _Watcher(comparer.last_layer, twins)
    values = run_graph(rounded, inputs, {}, watcher).values
    pairs = {
        index: pair
        for index, pair in enumerate(zip(values, expected, strict=True))
        if pair[1] is not None and not isinstance(pair[1], str)
    }
    deviations = {index: _Deviation.of(*pair) for index, pair in pairs.items() if same_type(*pair)}
    # A changed index or label is no matter of degree, so those count only if there is nothing else.
    inexact = [index for index, pair in pairs.items() if is_inexact(pair[1])]
    errors = [deviations[index].error() if index in deviations else math.inf for index in inexact or pairs]

    judged = {f"output {index}": deviations[index] for index in inexact if index in deviations}
    last_inputs = watcher.last_input, comparer.last_input
    tells_little = all(len(deviation.gaps) < _FEWEST_ELEMENTS for deviation in judged.values())
    if tells_little and is_inexact(last_inputs[0]) and same_type(*last_inputs):
        judged["the input of the last layer"] = _Deviation.of(*last_inputs)
    usual_loss = max(comparer.losses.values(), default=0)
    ruined = {name: item.loss() for name, item in judged.items() if item.is_ruinous(usual_loss, chance)}
    return Measurement(max(errors, default=0.0), comparer.losses, ruined)


def _worst(tables: Iterable[Mapping[Any, float]]) -> dict[Any, float]:
    worst: dict[Any, float] = {}
    for table in tables:
        worst |= {key: max(loss, worst.get(key, 0)) for key, loss in table.items()}
    return worst


def _is_same(a: Any, b: Any) -> bool:
    return is_near(a, b, slack=0)


def norm_of(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else part
