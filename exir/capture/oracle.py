"""Runs the model, and the graph that was captured from it, on the same inputs."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from rushlight.exir.capture.branches.reads import forcing
from rushlight.exir.capture.eager import copies_of, run_eagerly
from rushlight.exir.capture.snapshot import History, with_private_state
from rushlight.exir.capture.substitutes.encoder import without_fast_path
from rushlight.exir.capture.torch_export import grad_mode_for, torch_export_settings
from rushlight.exir.ir.closeness import as_tensor, is_as_accurate, is_inexact, is_near, same_type
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.interpreter import Interpreter, PathFinder, PathFound, widened
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import TensorKey, calls, is_random, results
from rushlight.exir.ir.paths import Forced, Path

# Not one that a model would choose if it seeded torch itself, which a file does not do.
SEED = 0x5EED_CA57

# The current value of each piece of state that is no longer at its initial one.
Memory = dict[TensorKey, torch.Tensor]


@dataclass(frozen=True)
class Outcome:
    """What a run gave: the flat outputs, and then the inputs that it changed."""

    values: list[Any]
    memory: Memory
    history: History = field(default_factory=dict)


@dataclass(frozen=True)
class Mismatch:
    what: str
    value: Any
    expected: Any


class _InFloat64(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("__get__", "__set__"):
            # A layer may compare its input's dtype with its weight's, as nn.RNN does.
            attribute = function(*args)
            return widened(attribute) if isinstance(attribute, torch.dtype) else attribute
        args, kwargs = pytree.tree_map(widened, (args, kwargs or {}))
        result = function(*args, **kwargs)
        return widened(result) if isinstance(result, torch.Tensor) else result


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(SEED)
        yield


def run_graph(method: Method, inputs: list[Any], memory: Memory, interpreter: Interpreter) -> Outcome:
    """`method` is functional. Its gradients come after the model's outputs."""
    before = method.state_values(memory)
    with torch.no_grad(), seeded():
        values = interpreter.run(method.graph, [*copies_of(inputs), *before])
    count = len(values) - len(method.written)
    written = dict(zip(method.written, values[count:], strict=True))
    states = {state.key: written[slot] for slot, state in method.state_at.items() if slot in written}
    outputs = method.comparable(values[:count])
    return Outcome([*outputs, *(written[index] for index in method.changed_inputs)], memory | states)


@dataclass(frozen=True)
class Oracle:
    """One call of a method, after the calls that left `memory` and `history`."""

    graph: Graph
    method: Method
    inputs: list[Any]
    memory: Memory = field(default_factory=dict)
    history: History = field(default_factory=dict)
    forced: Forced = field(default_factory=dict)

    def run_model(self, wide: bool = False, mode: TorchFunctionMode | None = None) -> Outcome:
        inputs, history = self.inputs, dict(self.history)
        before = {state.key: self.memory.get(state.key, state.initial) for state in self.method.states}
        if wide:
            inputs, before = pytree.tree_map(widened, (inputs, before))
        with (
            grad_mode_for(self.graph._model, self.graph._trains),
            with_private_state(self.graph._model, before, history) as read_state,
            without_fast_path() if wide else contextlib.nullcontext(),
            seeded(),
        ):
            with forcing(self.forced, []), _InFloat64() if wide else mode or contextlib.nullcontext():
                outputs, changed = run_eagerly(self.graph, inputs)
            memory = self.memory | read_state()
        values = [*self.method.comparable(outputs), *(changed[index] for index in self.method.changed_inputs)]
        return Outcome(values, memory, history)

    def run_graph(self, interpreter: Interpreter) -> Outcome:
        interpreter.forced = self.forced
        return run_graph(self.method, self.inputs, self.memory, interpreter)

    @functools.cached_property
    def path(self) -> Path | None:
        """The one that the graph takes, unless it fails before it has chosen."""
        try:
            self.run_graph(PathFinder())
        except PathFound as found:
            path: Path = found.args[0]
            return path
        except (RuntimeError, IndexError):
            pass
        return None

    @functools.cached_property
    def expected(self) -> Outcome:
        return self.run_model()

    @functools.cached_property
    def truth(self) -> Outcome | None:
        """The model's results in float64, unless its code can't run in that."""
        try:
            return self.run_model(wide=True)
        except Exception:
            return None

    @functools.cached_property
    def is_random(self) -> bool:
        return any(map(is_random, calls(self.method.graph)))

    def mismatch(self, traced: Outcome, slack: float = 1) -> Mismatch | None:
        """Where the graph, which gave `traced`, is another function than the model and not just another rounding."""
        expected = self._named(self.expected)
        if len(traced.values) != len(self.expected.values):
            return Mismatch("the number of outputs", len(traced.values), len(self.expected.values))
        got = self._named(traced)
        suspects = [name for name in expected if not is_near(got[name], expected[name], slack)]
        # A decomposed operator may draw other numbers than the model's own. The program as captured draws the same.
        if drawn := [name for name in suspects if name in self._reached_by_chance()]:
            as_captured = self._named(self._as_captured.expected)
            got |= {name: as_captured[name] for name in drawn}
        for name in suspects:
            if not is_near(got[name], expected[name], slack) and not self._is_rounding(name, got[name], name in drawn):
                return Mismatch(name, got[name], expected[name])
        return None

    def _named(self, outcome: Outcome) -> dict[str, Any]:
        states = {
            f"the state {state.name}": outcome.memory.get(state.key, state.initial) for state in self.method.states
        }
        return {f"output {index}": value for index, value in enumerate(outcome.values)} | states

    def _is_rounding(self, name: str, value: Any, is_drawn: bool) -> bool:
        """Near-ties all but vanish in float64. Constants keep float32's error."""
        expected = self._named(self.expected)[name]
        if self.truth is None or _overflows(value, expected):
            return False
        wide = self._as_captured.truth if is_drawn else self._wide_graph
        if wide is None:
            return False
        ours, truth = self._named(wide)[name], self._named(self.truth)[name]
        if is_near(_narrowed(ours), _narrowed(truth)):
            return True
        # What cancels out is noise in float64 too. Eager's own error tells that, unless it drew other numbers.
        is_comparable = isinstance(expected, torch.Tensor) and not is_drawn and same_type(value, expected)
        return is_comparable and is_as_accurate(ours.to(expected.dtype), expected, truth)

    @functools.cached_property
    def _wide_graph(self) -> Outcome:
        return self.run_graph(Interpreter(wide=True))

    @functools.cached_property
    def _as_captured(self) -> "Oracle":
        with torch_export_settings("reading the traced program"):
            module: Any = (self.path.exported if self.path else self.graph.exported).module(check_guards=False)
        module.validate_inputs = False
        return dataclasses.replace(self, graph=dataclasses.replace(self.graph, _model=module), history={}, forced={})

    def _reached_by_chance(self) -> set[str]:
        reached: set[object] = set()
        for node in calls(self.method.graph):
            if is_random(node) or not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        flags = [torch.tensor([node in reached]) for node in results(self.method.graph)]
        count = len(flags) - len(self.method.written)
        written = dict(zip(self.method.written, flags[count:], strict=True))
        values = [*self.method.comparable(flags[:count]), *(written[index] for index in self.method.changed_inputs)]
        memory = {state.key: written[index] for index, state in self.method.state_at.items() if index in written}
        unwritten = {state.key: torch.tensor([False]) for state in self.method.states}
        return {name for name, flag in self._named(Outcome(values, unwritten | memory)).items() if flag.any()}


def _narrowed(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and is_inexact(value):
        return value.to(torch.complex64 if value.is_complex() else torch.float32)
    return value


def _overflows(value: Any, expected: Any) -> bool:
    if not same_type(value, expected) or not is_inexact(value):
        return False
    return bool((as_tensor(expected).isfinite() & ~as_tensor(value).isfinite()).any())
