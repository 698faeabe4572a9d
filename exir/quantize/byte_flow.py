"""Lets calibrated convolutions hand bytes to each other, through the calls between them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.activations import Activation, activation_after
from rushlight.exir.backends.native.matching import add, has_plain_options, mul
from rushlight.exir.ir.editing import all_arguments, erase, insert, insert_constant, replace
from rushlight.exir.ir.nodes import Facts, args_of, aten, calls, is_call, named_args, tensor_of, tensor_type
from rushlight.exir.ir.patterns import match, named
from rushlight.exir.ir.types import TensorType
from rushlight.exir.quantize import byte_operators as ops
from rushlight.exir.quantize.byte_layers import as_arguments, grid_of_layer, weight_arguments
from rushlight.exir.quantize.byte_weights import word_order
from rushlight.exir.quantize.grids import Grid, grid_of, is_image, moved_images, passes_bytes
from rushlight.exir.quantize.ranges import Seen


class _Bytes(NamedTuple):
    node: fx.Node
    grid: Grid
    taint: fx.Node


class _Formula(NamedTuple):
    """activation((x * scales + bias) * gates + residual), where `x` is an image or what a call makes of one."""

    x: fx.Node
    scales: Tensor | float = 1.0
    bias: Tensor | float = 0.0
    gates: fx.Node | None = None
    residual: fx.Node | None = None
    activation: Activation = Activation()


def connect(graph: fx.Graph, seen: Seen) -> None:
    if any(calls(graph, ops.calibrated_layer)):
        _Flow(graph, seen).run()


class _Flow:
    def __init__(self, graph: fx.Graph, seen: Seen) -> None:
        self._calls = list(calls(graph))
        sources = {node: source for node in graph.nodes if is_image(node) and (source := Facts(node).source)}
        self._grids = {node: grid for node, source in sources.items() if (grid := grid_of(source, seen))}
        self._movers = {node for node, source in sources.items() if passes_bytes(source, seen)}
        # A layer that shares its weight has a grid of its own, which its input takes if no other image is tied to that.
        for layer in calls(graph, ops.calibrated_layer):
            if not self._movers & {x := args_of(layer)[0], *x.users}:
                self._grids[x] = grid_of_layer(layer)
        # An image is kept as bytes only if nothing needs its floats, so no float is ever made back from a byte.
        self._wanted: set[fx.Node] = set()
        for node in reversed(self._calls):
            # A mean can take bytes, but is no reason to make them.
            users = [user for user in node.users if not is_call(user, operators.spatial_mean)]
            if node in self._grids and users and all(self._takes_bytes(user, node) for user in users):
                self._wanted.add(node)
        self._made: dict[fx.Node, _Bytes] = {}
        self._rounded: dict[fx.Node, _Bytes] = {}
        self._sources: dict[fx.Node, set[fx.Node]] = {}  # Of each taint.

    def run(self) -> None:
        for node in self._calls:
            if is_call(node, ops.calibrated_layer):
                self._convolve(node)
            elif is_call(node, operators.spatial_mean) and node.args[0] in self._made:
                self._finish(node, ops.byte_spatial_mean, _Formula(args_of(node)[0]))
            elif node in self._wanted and node not in self._made and not node._erased:
                self._pass_on(node)
        for node in reversed(self._made):
            erase(node)

    def _takes_bytes(self, user: fx.Node, image: fx.Node) -> bool:
        if is_call(user, ops.calibrated_layer):
            return user.args[0] is not image or self._has_grid_of_input(user)
        if user not in self._wanted:
            return False
        formula = _formula_of(user)
        if formula:
            # Gates shut the channels that are loud before them, whose range would leave the others few levels.
            return formula.gates is None
        return _is_plain_average(user) or (user in self._movers and set(moved_images(user)) <= self._grids.keys())

    def _has_grid_of_input(self, layer: fx.Node) -> bool:
        own, given = grid_of_layer(layer), self._grids.get(args_of(layer)[0])
        return given is not None and own.steps.equal(given.steps) and own.zero_points.equal(given.zero_points)

    def _convolve(self, node: fx.Node) -> None:
        layer = named_args(node)
        x = layer["input"]
        given = self._as_bytes(x, node) if self._has_grid_of_input(node) else self._round(x, grid_of_layer(node), node)
        scales, bias = tensor_of(layer["scales"]).double(), tensor_of(layer["bias"]).double()
        formula = _Formula(x, scales, bias, None, layer["residual"], _last_activation(node))
        self._finish(
            node, ops.byte_depthwise_conv2d if layer["is_depthwise"] else ops.byte_conv2d, formula, given, layer
        )

    def _pass_on(self, node: fx.Node) -> None:
        if formula := _formula_of(node):
            if formula.activation == Activation():
                node, activation = activation_after(node)
                formula = formula._replace(activation=activation)
            if formula.activation == Activation() or {formula.x, formula.residual} & self._made.keys():
                self._finish(node, ops.requantize, formula)
        elif any(image in self._made for image in moved_images(node)):
            self._move(node)
        elif _is_plain_average(node) and node.args[0] in self._made:
            self._average(node)

    def _move(self, node: fx.Node) -> None:
        parts = {image: self._as_bytes(image, node) for image in moved_images(node)}
        arguments = fx.node.map_arg(args_of(node), lambda item: parts[item].node if item in parts else item)
        target = ops.byte_max_pool2d if is_call(node, operators.max_pool2d) else node.target
        taint = self._joined([part.taint for part in parts.values()], node)
        self._made[node] = _Bytes(insert(node, _byte_type(node), target, *arguments), self._grids[node], taint)

    def _average(self, node: fx.Node) -> None:
        """As a depthwise convolution whose weights are all 1."""
        pool, given = named_args(node), self._made[args_of(node)[0]]
        kernel, stride, padding = (
            (sizes * 2)[:2] for sizes in (pool["kernel_size"], pool["stride"] or pool["kernel_size"], pool["padding"])
        )
        ones = torch.ones(len(given.grid.steps), math.prod(kernel))
        order = word_order(kernel, 1, True, len(ones), [1, 1])
        arguments = as_arguments(node, weight_arguments(ones, order, 1, given.grid))
        arguments |= {
            "features": len(ones),
            "kernel": kernel,
            "stride": stride,
            "padding": padding * 2,
            "dilation": [1, 1],
        }
        scales = given.grid.steps / (pool["divisor_override"] or math.prod(kernel))
        formula = _Formula(args_of(node)[0], scales, -scales * given.grid.zero_points * math.prod(kernel))
        self._finish(node, ops.byte_depthwise_conv2d, formula, given, arguments)

    def _finish(
        self,
        node: fx.Node,
        op: Any,
        formula: _Formula,
        summed: _Bytes | None = None,
        more: dict[str, Any] | None = None,
    ) -> None:
        """Computes `node` with `op`. A convolution has `summed` bytes, for whose grid the formula already allows."""
        # An activation may make a number of an infinity, so with floats coming in, it is the result that is looked at.
        operands = {formula.residual, None if summed else formula.x} - {None}
        may_mend = formula.activation != Activation() and not operands <= self._made.keys()
        grid = self._grids[node] if node in self._wanted and not may_mend else None
        result, taint = self._insert(node, tensor_type(node), op, formula, grid, summed, more or {})
        if grid:
            self._made[node] = _Bytes(result, grid, taint)
            return
        if node in self._grids:
            self._grids[result] = self._grids[node]
        replace(node, result)

    def _as_bytes(self, image: fx.Node, user: fx.Node) -> _Bytes:
        if image not in self._made and image not in self._rounded:
            self._rounded[image] = self._round(image, self._grids[image], user)
        return self._made.get(image) or self._rounded[image]

    def _round(self, image: fx.Node, grid: Grid, user: fx.Node) -> _Bytes:
        result, taint = self._insert(user, tensor_type(image), ops.requantize, _Formula(image), grid, None, {})
        return _Bytes(result, grid, taint)

    def _insert(
        self,
        before: fx.Node,
        type_: TensorType,
        op: Any,
        formula: _Formula,
        grid: Grid | None,
        summed: _Bytes | None,
        more: dict[str, Any],
    ) -> tuple[fx.Node, fx.Node]:
        """The call, which gives bytes if there is a grid, and its taint."""
        ones = torch.ones(int(type_.shape[1]), dtype=torch.float64)
        taints = [] if formula.gates is None else [self._taint_of(formula.gates, before)]

        def read(image: fx.Node) -> tuple[fx.Node, Tensor, Tensor]:
            """The image is node * scales + bias."""
            if made := self._made.get(image):
                taints.append(made.taint)
                return made.node, made.grid.steps, -made.grid.steps * made.grid.zero_points
            if grid:
                taints.append(self._taint_of(image, before))
            return image, ones, 0 * ones

        x, scales, bias = (summed.node, ones, 0 * ones) if summed else read(formula.x)
        taints += [summed.taint] if summed else []
        vectors = {"scales": scales * formula.scales, "bias": bias * formula.scales + formula.bias}
        residual, activation = formula.residual, formula.activation
        if residual is not None:
            residual, vectors["residual_scales"], shift = read(residual)
            vectors["bias"] += shift
        bounds = _bounds_of(activation)
        if grid and bounds and grid.lies_within(*bounds) and not (formula.gates and grid.zero_points.any()):
            vectors, activation = {name: vector / grid.steps for name, vector in vectors.items()}, Activation()
            vectors["bias"] += grid.zero_points
        elif grid:
            vectors |= {"multipliers": 1 / grid.steps, "offsets": grid.zero_points}

        taint = self._joined(taints, before)
        arguments = more | {name: insert_constant(before, vector.float()) for name, vector in vectors.items()}
        arguments |= dict(zip(("activation", "alpha", "beta"), activation, strict=True))
        arguments |= {
            "input": x,
            "gates": formula.gates,
            "residual": residual,
            "rounds": bool(grid),
            "taint": None if grid else taint,
        }
        type_ = TensorType(torch.uint8, type_.shape) if grid else type_
        return insert(before, type_, op, *all_arguments(op, (), arguments)), taint

    def _taint_of(self, image: fx.Node, before: fx.Node) -> fx.Node:
        taint = insert(before, tensor_type(image).reshaped(tensor_type(image).shape[0], 1, 1, 1), ops.taint, image)
        self._sources[taint] = {image}
        return taint

    def _joined(self, taints: list[fx.Node], before: fx.Node) -> fx.Node:
        joined, *others = sorted(taints, key=lambda taint: -len(self._sources[taint]))
        for other in others:
            if not self._sources[other] <= (sources := self._sources[joined]):
                joined = insert(before, tensor_type(joined), aten.add.Tensor, joined, other)
                self._sources[joined] = sources | self._sources[other]
        return joined


def _byte_type(image: fx.Node) -> TensorType:
    return TensorType(torch.uint8, tensor_type(image).shape)


def _formula_of(node: fx.Node) -> _Formula | None:
    """If a call on images is element-wise in a way that `requantize` can be."""
    type_ = tensor_type(node)
    alike = [named(name, where=lambda value: is_image(value) and tensor_type(value) == type_) for name in ("x", "y")]
    gates = named("gates", where=lambda value: is_image(value) and tensor_type(value).shape == (*type_.shape[:2], 1, 1))
    if is_call(node, operators.channel_affine):
        x, scales, bias, *activation = args_of(node)
        return _Formula(x, tensor_of(scales).double(), tensor_of(bias).double(), activation=Activation(*activation))
    if found := match(add(*alike), node):
        return _Formula(found.x, residual=found.y)
    if node.target not in operators.LAYOUTS and (lone := _last_activation(node)) != Activation():
        return _Formula(args_of(node)[0], activation=lone)
    found = match(mul(alike[0], gates), node)
    return _Formula(found.x, gates=found.gates) if found else None


def _is_plain_average(node: fx.Node) -> bool:
    """Whether it is pooling that divides every window alike."""
    if not is_call(node, aten.avg_pool2d.default) or not has_plain_options(node.args[1:]):
        return False
    pool = named_args(node)
    return not pool["ceil_mode"] and (pool["count_include_pad"] or not any(pool["padding"]))


def _last_activation(node: fx.Node) -> Activation:
    """The one that a call is, or ends with."""
    if node.target in operators.LAYOUTS and "activation" in (arguments := named_args(node)):
        return Activation(arguments["activation"], arguments["alpha"], arguments["beta"])
    last, activation = (
        activation_after(args_of(node)[0]) if node.args and is_image(node.args[0]) else (None, Activation())
    )
    return activation if last is node else Activation()


def _bounds_of(activation: Activation) -> tuple[float, float] | None:
    """None unless it only clamps."""
    bounds = {"none": (-math.inf, math.inf), "relu": (0.0, math.inf), "clamp": (activation.alpha, activation.beta)}
    return bounds.get(activation.name)
