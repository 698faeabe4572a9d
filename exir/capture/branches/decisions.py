"""Answers what one trace of a model asks about its data, and records what it asked."""

import contextlib
import linecache
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType
from typing import Any, NoReturn
from unittest import mock

import sympy
import torch
from torch import SymBool, SymFloat, SymInt, Tensor, fx, nn
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode, wrap_node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_false, statically_known_true
from torch.utils import _pytree as pytree

from rushlight.exir.capture.branches.conversions import Conversions
from rushlight.exir.capture.branches.counting import choices_of, plain_integer
from rushlight.exir.capture.branches.known_values import KnownValues
from rushlight.exir.capture.branches.reads import Reads, asking_frame
from rushlight.exir.capture.branches.strings import formatting_numbers
from rushlight.exir.capture.torch_export import is_the_models
from rushlight.exir.ir.graph import Axis
from rushlight.exir.ir.nodes import TensorKey, aten
from rushlight.exir.ir.origin import Origin, portable_path
from rushlight.exir.ir.paths import READ, Read

# It starts the message of the assertion that a trace holds for a decision.
MARK = "rushlight decision "

_WIDEST_NARROWED = 1024
_TORCH = PurePath(torch.__file__).parent
_BODIES = (str(_TORCH / "_higher_order_ops"), str(_TORCH / "_dynamo/symbolic_convert.py"))

# An instruction of the Python code that asked.
Place = tuple[object, int]


@dataclass(frozen=True)
class Decision:
    place: Place
    origin: Origin
    condition: sympy.Basic  # The question or, if the answer is no, its negation.
    answer: bool
    # The trace asserts the answer at that very place, and nothing before it leans on the answer.
    is_marked: bool
    guards_before: int  # How many assumptions about the inputs' sizes the trace had made.


class Stop(BaseException):
    """Ends a trace at a question, which becomes its result. The model's `except Exception` lets it pass."""


class Retrace(BaseException):
    """The trace has frozen a number that the next one can keep symbolic."""


@dataclass
class Decisions:
    choose: Callable[[Place, list[Decision]], bool | None]  # None ends the trace there.
    conversions: Conversions
    # The weights that are state. With None all are, since they are trained.
    varying: frozenset[TensorKey] | None
    made: list[Decision] = field(default_factory=list)
    reads: dict[sympy.Symbol, tuple[type, list[Read]]] = field(default_factory=dict)  # With the kind of their number.
    assumed: set[TensorKey] = field(default_factory=set)
    froze_at: Origin | None = None
    error: BaseException | None = None  # What the model's own call raised.
    shape_env: Any = None
    _answers: dict[sympy.Basic, bool] = field(default_factory=dict)
    _axes: dict[sympy.Symbol, Axis] = field(default_factory=dict)
    _is_running: bool = False
    _interruption: Stop | Retrace | None = None

    @contextlib.contextmanager
    def answering(self, model: nn.Module) -> Iterator[None]:
        """Trace the model within this."""
        call: Callable[..., Any] = model._call_impl
        weights, reads = _weights_of(model), Reads(self._read)
        guards = {name: getattr(SymNode, name) for name in ("guard_bool", "guard_int", "guard_float")}

        def run(*args: Any, **kwargs: Any) -> Any:
            # A trace with gradients runs the model twice.
            self.made, self._answers, self.reads, self._interruption = [], {}, {}, None
            reads.restart()
            self._axes = _symbols_of(pytree.tree_leaves((args, kwargs)))
            with self._running(model, weights):
                return self._until_stopped(lambda: call(*args, **kwargs))

        def guarding(name: str) -> Callable[..., Any]:
            def guard(node: SymNode, *place: Any) -> Any:
                answer = self._guard(node, name) if self._is_running and node.expr.free_symbols else None
                return guards[name](node, *place) if answer is None else answer

            return guard

        stand_ins: dict[str, Any] = {name: guarding(name) for name in guards}
        with (
            mock.patch.dict(vars(model), _call_impl=run),
            mock.patch.multiple(SymNode, **stand_ins),
            reads,
        ):
            yield

    def guards(self) -> list[tuple[sympy.Basic, dict[sympy.Symbol, Axis]]]:
        conditions = (guard.expr for guard in self.shape_env.guards)
        return [(condition, self._axes) for condition in conditions if condition.free_symbols <= self._axes.keys()]

    @contextlib.contextmanager
    def _running(self, model: nn.Module, weights: dict[str, Tensor]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.varying is not None and (mode := get_proxy_mode()):
                real = {fake: weights[name] for name, fake in _weights_of(model).items() if name in weights}
                known = KnownValues(mode, real, self.varying)
                self.assumed = known.assumed
                stack.enter_context(known.answering())
            stack.enter_context(formatting_numbers(_frames))
            # A model may call itself. And the search for its state must not wander into this trace's.
            stack.callback(vars(model).update, _call_impl=vars(model).pop("_call_impl"))
            self._is_running = True
            try:
                yield
            except (Exception, SystemExit) as error:
                self.error = error
                raise
            finally:
                self._is_running = False

    def _until_stopped(self, call: Callable[[], Any]) -> Any:
        tracer: Any = getattr(get_proxy_mode(), "tracer", None)
        depth = len(tracer.module_stack) if tracer else 0
        # The model may have a `finally` that asks more, or an `except` that takes all.
        try:
            result = call()
        except BaseException:
            if self._interruption is None:
                raise
        if tracer and (self.made or self._interruption):
            _keep_draws(tracer.graph)
        if self._interruption is None:
            return result
        if isinstance(self._interruption, Retrace):
            raise self._interruption
        if tracer:
            _tidy_up(tracer, depth)
        return self._interruption.args[0]

    def _interrupt(self, interruption: Stop | Retrace) -> NoReturn:
        self._interruption = self._interruption or interruption
        raise interruption

    def _read(self, tensor: Tensor, name: Read) -> Any:
        number: Any = tensor.item()
        if isinstance(number, SymBool | SymInt | SymFloat) and free_unbacked_symbols(number):
            for symbol in number.node.expr.free_symbols:
                self.reads.setdefault(symbol, (number.node.pytype, []))[1].append(name)
            node = next(reversed(mode.tracer.graph.nodes)) if (mode := get_proxy_mode()) else None
            if node and node.target in (aten.item.default, aten._local_scalar_dense.default):
                node.meta["custom"] = node.meta.get("custom", {}) | {READ: name}
                if number.node.expr.is_Symbol and (count := choices_of(node.args[0])):
                    number.node.shape_env.constrain_symbol_range(number.node.expr, 0, count - 1)
        return bool(number) if self.conversions.wants_bools and isinstance(number, SymBool) else number

    def _guard(self, node: Any, name: str) -> Any:
        """None leaves the matter to torch, which knows the example's sizes."""
        on_data = bool(free_unbacked_symbols(node.expr))
        if name == "guard_bool":
            value: Any = wrap_node(node)
            return self._decide(value if node.is_bool() else value != 0) if on_data else None
        frame = asking_frame()
        if frame is not None and self.conversions.learn(frame):
            self._interrupt(Retrace())
        if not on_data:
            self.froze_at = self.froze_at or _origin()
        elif name == "guard_int" and not _is_in_a_body():
            return plain_integer(SymInt(node), frame)
        return None

    def _decide(self, question: Any) -> bool | None:
        if statically_known_true(question) or statically_known_false(question):
            return statically_known_true(question)
        expression, self.shape_env = question.node.expr, question.node.shape_env
        if expression in self._answers:
            return self._answers[expression]
        # Torch's cache of fake tensors asks how they lie in memory, and does without an answer.
        if _is_in_a_body() or any(frame.f_code.co_name == "_make_cache_entry" for frame in _frames()):
            return None
        frame = asking_frame() or next(_frames_of_the_model(), sys._getframe())
        place = frame.f_code, frame.f_lasti
        answer = self.choose(place, self.made)
        if answer is None:
            self._interrupt(Stop(question))
        condition = expression if answer else sympy.Not(expression)
        # An integer may be a size, of which later operators need to know. A float may be NaN, which defies reasoning.
        symbols = expression.free_symbols
        is_lesson = all(s.is_integer for s in symbols) and any(self.reads.get(s, (int,))[0] is int for s in symbols)
        is_marked = not is_lesson and get_proxy_mode() is not None
        if is_marked:
            # Torch would take a negated `x > 0` for `x <= 0`.
            truth = torch.scalar_tensor(question, dtype=torch.bool)
            aten._assert_async.msg(truth if answer else truth.logical_not(), f"{MARK}{len(self.made)}")
        self.made.append(Decision(place, _origin(), condition, answer, is_marked, len(self.shape_env.guards)))
        self._answers[expression] = answer
        if all(self.reads.get(symbol, (int,))[0] is bool for symbol in symbols):
            self._answers[sympy.Not(expression)] = not answer
        if is_lesson:
            self.shape_env.guard_or_defer_runtime_assert(condition, "")
            _narrow_range(self.shape_env, condition)
        return answer


def _symbols_of(inputs: list[Any]) -> dict[sympy.Symbol, Axis]:
    sizes = {(index, -1): value for index, value in enumerate(inputs)}
    sizes |= {(i, a): size for i, x in enumerate(inputs) if isinstance(x, Tensor) for a, size in enumerate(x.shape)}
    return {size.node._expr: axis for axis, size in sizes.items() if isinstance(size, SymInt)}


def _keep_draws(graph: fx.Graph) -> None:
    """Random numbers are told apart by their order, so no program of a model that branches may lose an unused one."""
    for node in list(graph.nodes):
        is_draw = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_draw and isinstance(value := node.meta.get("val"), Tensor):
            with graph.inserting_after(node):
                use = graph.call_function(aten._assert_tensor_metadata.default, (node,), {"dtype": value.dtype})
            use.meta = node.meta | {"val": None}


def _tidy_up(tracer: Any, depth: int) -> None:
    """The tracer leaves a module only when that returns, and adds an operator before it has asked its questions."""
    while len(tracer.module_stack) > depth:
        tracer.module_stack.popitem()
    for node in reversed(tracer.graph.nodes):
        if (
            isinstance(node.target, OpOverload)
            and "val" not in node.meta
            and node.target._schema.returns
            and not node.users
        ):
            tracer.graph.erase_node(node)
            break


def _narrow_range(shape_env: Any, condition: sympy.Basic) -> None:
    """Torch does so only where the symbol stands alone on one side, and may not know the condition in another form."""
    symbol, *others = condition.free_symbols
    bounds = shape_env.var_to_range[symbol]
    if others or bounds.upper - bounds.lower > _WIDEST_NARROWED:
        return
    values = range(bounds.lower, bounds.upper + 1)
    ends = [next((k for k in way if condition.subs(symbol, k)), None) for way in (values, reversed(values))]
    if None not in ends:
        shape_env.size_like.discard(symbol)  # It would never learn that such a size is 0 or 1.
        shape_env.constrain_symbol_range(symbol, *ends)


def _weights_of(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def _frames() -> Iterator[FrameType]:
    """From the innermost, up to the call of the model."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not Decisions._until_stopped.__code__:
        yield frame
        frame = frame.f_back


def _frames_of_the_model() -> Iterator[FrameType]:
    return (frame for frame in _frames() if is_the_models(frame.f_code.co_filename))


def _origin() -> Origin:
    frame = next(_frames_of_the_model(), None) or asking_frame()
    if frame is None:
        return Origin()
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Origin(file=portable_path(PurePath(file)), line=line, code=linecache.getline(file, line).strip())


def _is_in_a_body() -> bool:
    """Of `torch.cond` or a loop, whose values the code around it does not have."""
    return any(frame.f_code.co_filename.startswith(_BODIES) for frame in _frames())
