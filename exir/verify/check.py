"""Decides whether a file's results are the model's, and says where they are not."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from rushlight import runtime
from rushlight.errors import ExportError, LoadError, RunError
from rushlight.exir.backends.custom import CustomKernel
from rushlight.exir.capture.eager import copies_of
from rushlight.exir.capture.oracle import Memory, Outcome, run_graph, run_model, untraced_state
from rushlight.exir.emitter.method import MethodEmitter
from rushlight.exir.emitter.program import Program
from rushlight.exir.ir.closeness import as_tensor, distance, is_as_accurate, is_inexact, is_near, magnitude, same_type
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.nodes import calls, is_random, operator_name, origin_of, results
from rushlight.exir.ir.types import type_of_value
from rushlight.exir.verify.bridge import from_numpy, load_with_pytorch_kernels
from rushlight.exir.verify.replay import Recording, replay
from rushlight.exir.verify.trials import Trial, may_not_end, trials

# A few of them, as a share of the largest element.
_STEPS_OF_INT8 = 4 / 127
_UNCHECKED_LOSS = (
    "with the same seed, the file's loss or gradients are not the model's. It may only draw other random numbers, or "
    "the model may depend on something that tracing can't see: to tell which, export it once without its randomness"
)


def verify(program: Program, methods: Sequence[MethodEmitter], custom: Sequence[CustomKernel] = ()) -> None:
    try:
        module = load_with_pytorch_kernels(program.buffer, custom) if custom else runtime.load(program.buffer)
    except LoadError as error:
        raise ExportError(f"the exported file does not load: {error}") from error
    # The model's state goes from trial to trial as the file's does, so that each checks the writes before it.
    memory: Memory = {}
    for method in methods:
        for trial in trials(method.lowered):
            memory = _Check(module, method, trial, memory).run()
    # Otherwise nothing would read the writes of the last method, or of one that has a single trial.
    stateful = [method for method in methods if method.lowered._reference.states]
    for method in stateful:
        if len(stateful) > 1 or may_not_end(method.lowered):
            again = Trial("the example inputs, once the state has changed", method.lowered._signature.examples)
            memory = _Check(module, method, again, memory).run()


class _Check:
    def __init__(self, module: runtime.Module, method: MethodEmitter, trial: Trial, memory: Memory) -> None:
        self.module, self.method, self.trial = module, method, trial
        self.reference = method.lowered._reference
        self.is_random = any(map(is_random, calls(self.reference.graph)))
        self.run_model = functools.partial(run_model, method.lowered, self.reference, trial.inputs, memory)
        self.run_graph = functools.partial(run_graph, self.reference, trial.inputs, memory)
        self.memory = memory

    def run(self) -> Memory:
        try:
            expected = self.run_model()
            lost = (
                untraced_state(self.method.lowered, self.reference, self.trial.inputs) if self.trial.is_example else []
            )
        except Exception as error:
            if self.trial.is_example:
                raise self._failure(f"the model itself fails: {type(error).__name__}: {error}") from error
            return self.memory
        if lost:
            raise self._failure(
                f"the model keeps state in plain attributes ({', '.join(lost)}), which a file would forget after "
                "each run; hold it in a buffer, with nn.Buffer"
            )
        before = self.module.snapshot()
        try:
            values = self._run_file()
        except RunError as error:
            if self.trial.is_example or self._graph_runs():
                raise self._failure(str(error)) from error
            # The traced graph holds an assumption that these made-up inputs break, and the file says so.
            self.module.restore(before)
            return self.memory
        if len(values) != len(expected.values):
            raise self._failure(f"the model gave {len(expected.values)} values, but {len(values)} when it was traced")
        if self.method.lowered._quantization is not None:
            # A value that rounds the other way moves all that follows, so only single operators can be compared.
            self.module.restore(before)
            return self._check_operators().memory
        agrees = all(map(is_near, values, expected.values)) or self._is_accurate(values, expected)
        # A running mean may be nothing but rounding noise, so the next trial must start from the file's own.
        if agrees and not (self.reference.trainable and self.reference.written):
            return expected.memory
        self.module.restore(before)
        replayed = self._check_operators()
        if not agrees:
            self._check_capture(values, expected)
        # The file took another turn at a near-tie or a random number, and its state with it.
        return replayed.memory

    def _graph_runs(self) -> bool:
        try:
            self.run_graph(Interpreter())
        except (RuntimeError, IndexError):
            return False
        return True

    def _run_file(self, recording: Recording | None = None) -> list[Any]:
        inputs = copies_of(self.trial.inputs)
        self.module.seed(0)
        if recording is None:
            outputs = self.module.run(self.method.name, inputs)
        else:
            outputs = self.module._run_traced(
                self.method.name, inputs, lambda index, written: recording.add(index, list(map(from_numpy, written)))
            )
        outputs = self.reference.comparable(list(map(from_numpy, outputs)))
        return [*outputs, *(inputs[index] for index in self.reference.changed_inputs)]

    @functools.cached_property
    def truth(self) -> Outcome | None:
        """The model's results in float64, unless its code can't run in that."""
        try:
            return self.run_model(wide=True)
        except Exception:
            return None

    def _is_accurate(self, values: list[Any], expected: Outcome) -> bool:
        if self.is_random or self.truth is None:
            return False
        if not all(map(is_near, self.run_model().values, expected.values)):
            raise self._failure("the model gives other results each time, in a way that tracing can't see")
        triples = zip(values, expected.values, self.truth.values, strict=True)
        return all(is_near(value, wanted) or is_as_accurate(value, wanted, truth) for value, wanted, truth in triples)

    def _check_operators(self) -> Outcome:
        recording = Recording(self.method.code.steps)
        values = self._run_file(recording)
        # Inside a quantized delegate, values that round the other way add up to about the error of quantizing.
        report = self.method.lowered._quantization
        delegate_error = 0 if report is None else max(4 * report.error, _STEPS_OF_INT8)
        divergence, outcome = replay(recording, self.run_graph, delegate_error)
        if divergence is not None:
            node = divergence.node
            name = node.meta["backend"].id if "backend" in node.meta else operator_name(node.target)
            difference = _describe(divergence.value, divergence.expected)
            raise self._failure(f"the first operator that diverges is {name}, in {origin_of(node)}\n  {difference}")
        if outcome is None:
            raise self._failure("PyTorch can't run the traced graph on the file's intermediate values")
        self._require(values, outcome.values, "each operator agrees with PyTorch, but")
        return outcome

    def _check_capture(self, values: list[Any], expected: Outcome) -> None:
        """The file is the traced graph, up to rounding. That graph must also be the model."""
        pairs = list(zip(values, expected.values, strict=True))
        for index, (value, wanted) in enumerate(pairs):
            if getattr(value, "dtype", type(value)) != getattr(wanted, "dtype", type(wanted)):
                raise self._failure(f"output {index} {_describe(value, wanted)}")
        if self.is_random and self.method.lowered._trains:
            if self.trial.is_example and not all(map(is_near, self.run_graph(Interpreter()).values, expected.values)):
                warnings.warn(_UNCHECKED_LOSS, stacklevel=2)
            return
        traced = self._unless_random(self.run_graph(Interpreter()).values, expected.values)
        if all(map(is_near, traced, expected.values)):
            return
        if self.truth is not None and not any(_overflows(value, wanted) for value, wanted in pairs):
            # Near-ties all but vanish in float64. Constants keep float32's error.
            wide = self._unless_random(self.run_graph(Interpreter(wide=True)).values, self.truth.values)
            pairs = list(zip(wide, self.truth.values, strict=True))
            if all(is_near(_narrowed(value), _narrowed(wanted)) for value, wanted in pairs):
                return
        self._require(
            traced,
            expected.values,
            "the traced graph is not the model, which may depend on something that tracing can't see "
            "(NumPy, Python state, a branch on torch.compiler.is_exporting):",
        )

    def _unless_random(self, values: list[Any], otherwise: list[Any]) -> list[Any]:
        """A decomposed operator may draw other numbers than the model's own, so what those reach can't be compared."""
        reached: set[object] = set()
        for node in calls(self.reference.graph):
            if is_random(node) or not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        if not reached:
            return values
        nodes, written = results(self.reference.graph), self.reference.written
        count = len(nodes) - len(written)
        nodes = nodes[:count] + [nodes[count + written.index(index)] for index in self.reference.changed_inputs]
        return [
            other if node in reached else value for node, value, other in zip(nodes, values, otherwise, strict=True)
        ]

    def _require(self, values: list[Any], expected: list[Any], preamble: str) -> None:
        for index, (value, wanted) in enumerate(zip(values, expected, strict=True)):
            if not is_near(value, wanted):
                raise self._failure(f"{preamble} output {index} {_describe(value, wanted)}")

    def _failure(self, reason: str) -> ExportError:
        return ExportError(f"{self.method.name} does not match eager PyTorch on {self.trial.description}: {reason}")


def _narrowed(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and is_inexact(value):
        return value.to(torch.complex64 if value.is_complex() else torch.float32)
    return value


def _overflows(value: Any, expected: Any) -> bool:
    if not same_type(value, expected) or not is_inexact(value):
        return False
    return bool((as_tensor(expected).isfinite() & ~as_tensor(value).isfinite()).any())


def _describe(value: Any, expected: Any) -> str:
    if not same_type(value, expected):
        return f"is a {type_of_value(value)}, where PyTorch has a {type_of_value(expected)}"
    if not isinstance(value, torch.Tensor):
        return f"is {value!r}, where PyTorch has {expected!r}"
    return f"is off by up to {distance(value, expected):.3g}, where PyTorch's values reach {magnitude(expected):.3g}"
