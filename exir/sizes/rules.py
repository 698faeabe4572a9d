"""The ranges and conditions that torch assumed of dynamic sizes while it traced."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from rushlight.errors import ExportError
from rushlight.exir.capture.examples import resized, size_along
from rushlight.exir.capture.integers import fitted
from rushlight.exir.ir.graph import Axis, Signature
from rushlight.exir.ir.nodes import args_of, aten, calls, tensor_type
from rushlight.exir.ir.types import Size, size_of

# A value for each symbol of the inputs.
Point = dict[sympy.Symbol, int]


def _fake_inputs(exported: ExportedProgram) -> list[Any]:
    nodes = exported.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, exported.graph_signature.input_specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind is InputKind.USER_INPUT]


def dynamic_axes(exported: ExportedProgram) -> dict[Axis, sympy.Expr]:
    sizes: dict[Axis, Size] = {}
    for index, value in enumerate(_fake_inputs(exported)):
        if isinstance(value, torch.Tensor):
            sizes |= {(index, axis): size_of(size) for axis, size in enumerate(value.shape)}
        elif isinstance(value, torch.SymInt):
            sizes[index, -1] = size_of(value)
    return {axis: size for axis, size in sizes.items() if not isinstance(size, int)}


@dataclass
class SizeRules:
    axes: dict[Axis, sympy.Expr]
    # Both ends included; also for the sizes that depend on data, which may have no upper end.
    ranges: dict[sympy.Symbol, ValueRanges[sympy.Expr]]
    conditions: list[sympy.Basic]
    # For each symbol of the inputs, the axis from which it is read: size = scale * symbol + offset.
    definitions: dict[sympy.Symbol, tuple[Axis, int, int]] = field(default_factory=dict)

    def bounds(self, size: Size) -> tuple[Any, Any]:
        """The least and the greatest that `size` can be; infinite where nothing limits it."""
        if isinstance(size, int):
            return size, size
        bounds = bound_sympy(size, self.ranges)
        return bounds.lower, bounds.upper

    def upper_bound(self, size: Size) -> int | None:
        # Ranges alone would let the channels `6 * a // b` grow, though a layer that reads them has fixed them at 6.
        equalities = (item.args for item in self.conditions if isinstance(item, sympy.Eq))
        fixed = {left: right for sides in equalities for left, right in (sides, sides[::-1]) if right.is_Integer}
        upper = self.bounds(size if isinstance(size, int) else size.xreplace(fixed))[1]
        return None if upper >= 2**62 else int(upper)

    def violated(self, point: Point) -> list[sympy.Basic]:
        values = {symbol: sympy.Integer(value) for symbol, value in point.items()}
        return [condition for condition in self.conditions if not _holds(condition, values)]

    def admits(self, point: Point) -> bool:
        return all(value in self.ranges[symbol] for symbol, value in point.items()) and not self.violated(point)

    def compiled(self) -> Callable[[dict[Axis, int]], bool]:
        """Whether a file takes inputs of these sizes."""
        given = {axis: sympy.Symbol(f"size{index}", integer=True) for index, axis in enumerate(self.axes)}
        tests = [sympy.Eq(given[axis], size, evaluate=False) for axis, size in self.axes.items()]
        holds = predicate([*tests, *self.conditions])
        bounds = {symbol: tuple(map(int, self.bounds(symbol))) for symbol in self.definitions}

        def accepts(sizes: dict[Axis, int]) -> bool:
            point = {s: (sizes[axis] - offset) // scale for s, (axis, scale, offset) in self.definitions.items()}
            is_inside = all(low <= point[symbol] <= high for symbol, (low, high) in bounds.items())
            return is_inside and holds(point | {symbol: sizes[axis] for axis, symbol in given.items()})

        return accepts

    def in_terms_of(self, sizes: dict[Axis, Any]) -> dict[sympy.Symbol, Any]:
        """Each symbol of the inputs, worked out from the sizes of their axes."""
        return {
            symbol: FloorDiv(sympy.sympify(sizes[axis] - offset), sympy.Integer(scale))
            for symbol, (axis, scale, offset) in self.definitions.items()
        }

    def point_of(self, inputs: list[Any]) -> Point:
        sizes = {axis: size_along(inputs[axis[0]], axis[1]) for axis in self.axes}
        return {symbol: int(value) for symbol, value in self.in_terms_of(sizes).items()}

    def families(self, example: Point) -> list[list[sympy.Symbol]]:
        """Symbols that users are likely to move together, such as the batch of some tokens and that of their mask."""
        families = defaultdict(list)
        for symbol, ((_, axis), _, _) in self.definitions.items():
            families[axis, example[symbol]].append(symbol)
        return list(families.values())

    def inputs_at(self, point: Point, examples: list[Any]) -> list[Any]:
        inputs = list(examples)
        for (index, axis), size in self.axes.items():
            inputs[index] = resized(inputs[index], axis, max(int(size.subs(point)), 0))
        return fitted(examples, inputs)

    def describe(self, expression: sympy.Basic, signature: Signature) -> str:
        symbols = {axis: sympy.Symbol(signature.describe(axis), integer=True) for axis in self.axes}
        return readable(expression.xreplace(self.in_terms_of(symbols)))


def readable(expression: sympy.Basic) -> str:
    return str(PythonPrinter().doprint(expression))


def predicate(conditions: list[sympy.Basic]) -> Callable[[Point], bool]:
    """Whether all of them hold. Unlike sympy, it is quick enough for thousands of points."""
    texts = [f"({readable(sympy.to_nnf(condition, simplify=False))})" for condition in conditions]
    code = compile(" and ".join(texts) or "True", "<size rules>", "eval")

    def holds(point: Point) -> bool:
        try:
            return bool(eval(code, {"math": math, "torch": torch}, {s.name: value for s, value in point.items()}))
        except (ArithmeticError, ValueError):
            return False

    return holds


def _holds(condition: sympy.Basic, values: dict[sympy.Symbol, sympy.Integer]) -> bool:
    try:
        return bool(condition.xreplace(values))
    except (ZeroDivisionError, AssertionError):  # Torch asserts that a remainder is of no negative number.
        return False


def read_rules(exported: ExportedProgram, signature: Signature) -> SizeRules:
    """Call this after the last use of torch's tracer, each of which may assume more."""
    rules = SizeRules(dynamic_axes(exported), {}, [])
    mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in exported.graph.nodes])
    if mode is None or mode.shape_env is None:
        return rules
    env = mode.shape_env
    rules.ranges = dict(env.var_to_range)
    for axis, size in sorted(rules.axes.items(), key=lambda item: not item[1].is_Symbol):
        _define(rules, axis, size, signature)
    for axis, size in rules.axes.items():
        if not size.free_symbols <= rules.definitions.keys():
            raise ExportError(
                f"{signature.describe(axis)} was traced as {size}, which can't be worked out from the inputs"
            )
    assumed = [guard.expr for guard in env.guards]
    assumed += [check.expr for checks in env.deferred_runtime_asserts.values() for check in checks]
    conditions = dict.fromkeys(env.replace(condition) for condition in assumed)
    rules.conditions = [c for c in conditions if c.free_symbols and c.free_symbols <= rules.definitions.keys()]
    return rules


def _define(rules: SizeRules, axis: Axis, size: sympy.Expr, signature: Signature) -> None:
    offset, rest = size.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    if not (symbol.is_Symbol and scale.is_Integer and scale > 0):
        return
    rules.definitions.setdefault(symbol, (axis, int(scale), int(offset)))
    request = signature.requests.get(axis)
    least, greatest = (-((offset - request.min) // scale), (request.max - offset) // scale) if request else (0, int_oo)
    rules.ranges[symbol] &= ValueRanges(least, greatest)


def require_kept_axes(rules: SizeRules, graph: fx.Graph) -> None:
    """Tracing takes a dynamic size for not being 1 where `squeeze` meets it, and records no such condition."""
    for node in calls(graph, aten.squeeze.dims):
        tensor, axes = args_of(node)
        shape = tensor_type(tensor).shape
        for size in (shape[axis] for axis in axes if shape):
            if not isinstance(size, int) and size.free_symbols <= rules.definitions.keys():
                rules.conditions += {sympy.Ne(size, 1)} - {sympy.true}
