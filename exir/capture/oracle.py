"""Runs the model, and the graph that was captured from it, on the same inputs."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from rushlight.exir.capture.eager import contents, copies_of, own_attributes, run_eagerly, with_private_state
from rushlight.exir.ir.closeness import is_near
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.interpreter import Interpreter, widened
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import TensorKey, tensor_type
from rushlight.exir.ir.origin import user_path

# The current value of each piece of state that is no longer at its initial one.
Memory = dict[TensorKey, torch.Tensor]


@dataclass(frozen=True)
class Outcome:
    """What a run gave: the flat outputs, and then the inputs that it changed."""

    values: list[Any]
    memory: Memory


class _InFloat64(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") == "__get__":
            return function(*args)
        args, kwargs = pytree.tree_map(widened, (args, kwargs or {}))
        result = function(*args, **kwargs)
        return widened(result) if isinstance(result, torch.Tensor) else result


def run_model(graph: Graph, method: Method, inputs: list[Any], memory: Memory, wide: bool = False) -> Outcome:
    before = {state.key: memory.get(state.key, state.initial) for state in method.states}
    if wide:
        inputs, before = pytree.tree_map(widened, (inputs, before))
    with with_private_state(graph._model, before) as read_state, torch.random.fork_rng():
        torch.manual_seed(0)
        with _InFloat64() if wide else contextlib.nullcontext():
            outputs, changed = run_eagerly(graph, inputs)
        outputs = method.comparable(outputs)
        return Outcome([*outputs, *(changed[index] for index in method.changed_inputs)], memory | read_state())


def untraced_state(graph: Graph, method: Method, inputs: list[Any]) -> list[str]:
    """The plain attributes that a run changes, if the next run then gives other results. A cache does not count."""

    def attributes() -> dict[str, list[Any]]:
        return {
            user_path(f"{path}.{name}").lstrip("."): contents(value)
            for path, module in graph._model.named_modules()
            for name, value in own_attributes(module).items()
        }

    def changed_since(before: dict[str, list[Any]]) -> list[str]:
        return [name for name, held in attributes().items() if [*map(id, held)] != [*map(id, before.get(name, []))]]

    initial = {state.key: state.initial for state in method.states}
    with with_private_state(graph._model, initial) as read_state, torch.random.fork_rng():
        at_first = attributes()
        run_eagerly(graph, inputs)
        changed, after_one = changed_since(at_first), attributes()
        if not changed:
            return []
        memory = {key: value.clone() for key, value in read_state().items()}
        torch.manual_seed(0)
        second = method.comparable(run_eagerly(graph, inputs)[0])
        now = attributes()
    # A count or a history may only matter after more runs than these.
    for name in changed:
        numbers = [[item for item in held[name] if type(item) is int] for held in (after_one, now)]
        if numbers[0] != numbers[1] or len(after_one[name]) != len(now[name]):
            warnings.warn(f"each run of the model changes {name}, which stays as it is in the file", stacklevel=2)
    return [] if all(map(is_near, second, run_model(graph, method, inputs, memory).values)) else changed


def run_graph(method: Method, inputs: list[Any], memory: Memory, interpreter: Interpreter) -> Outcome:
    """`method` is functional. Its gradients come after the model's outputs."""
    before = [memory.get(state.key, state.initial) for state in method.states]
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        values = interpreter.run(method.graph, [*copies_of(inputs), *before])
    count = len(values) - len(method.written)
    written = dict(zip(method.written, values[count:], strict=True))
    states = {state.key: written[slot] for slot, state in enumerate(method.states, len(inputs)) if slot in written}
    outputs = method.comparable(values[:count])
    return Outcome([*outputs, *(written[index] for index in method.changed_inputs)], memory | states)


class _HoldingToTypes(Interpreter):
    """Passes rely on the traced shapes, which a size of 1 can upset: `squeeze` then drops one more axis."""

    def __init__(self, point: dict[sympy.Symbol, int]) -> None:
        super().__init__()
        self._evaluate = functools.cache(lambda size: sympy.sympify(size).subs(point))

    def call(self, node: fx.Node, args: Any) -> Any:
        value = super().call(node, args)
        if isinstance(value, torch.Tensor):
            for size, traced in zip(value.shape, map(self._evaluate, tensor_type(node).shape), strict=True):
                if traced.is_number and traced != size:
                    raise ValueError(f"{node} is not a {tensor_type(node)}")
        return value


def agrees_with_model(graph: Graph, method: Method, inputs: list[Any], point: dict[sympy.Symbol, int]) -> bool:
    """Whether both take the same path on these inputs. Another path is another function, not another rounding."""
    try:
        expected = run_model(graph, method, inputs, {})
        got = run_graph(method, inputs, {}, _HoldingToTypes(point))
    except Exception:  # Whatever the model's own code raises.
        return False
    count = len(got.values) - len(method.changed_inputs)
    pairs = [*zip(got.values[:count], expected.values, strict=False)]
    pairs += [(value, expected.memory[key]) for key, value in got.memory.items()]
    same_count = len(expected.values) == len(got.values)
    return same_count and all(is_near(value, wanted, slack=8) for value, wanted in pairs)
