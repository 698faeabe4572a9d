"""Decides whether a file's results are the model's, and says where they are not."""

import contextlib
import dataclasses
import enum
import functools
import itertools
import time
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import torch

from rushlight import progress, runtime
from rushlight.errors import ExportError, LoadError, RunError
from rushlight.exir.backends.custom import CustomKernel
from rushlight.exir.capture.eager import check_example_runs, copies_of, own_failure
from rushlight.exir.capture.oracle import SEED, Memory, Oracle, Outcome
from rushlight.exir.capture.snapshot import History
from rushlight.exir.capture.substitutes.encoder import without_fast_path
from rushlight.exir.emitter.method import MethodEmitter
from rushlight.exir.emitter.program import Program
from rushlight.exir.ir.closeness import (
    distance,
    is_as_accurate,
    is_inexact,
    is_near,
    operator_scale,
    same_type,
    typical_scale,
)
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.interpreter import Interpreter, may_not_end, paths_of
from rushlight.exir.ir.nodes import Facts, blocks, operator_name, origin_of
from rushlight.exir.ir.paths import Forced, Path
from rushlight.exir.ir.types import type_of_value
from rushlight.exir.verify import signs, untraced
from rushlight.exir.verify.bridge import from_numpy, load_with_pytorch_kernels
from rushlight.exir.verify.replay import Recording, replay
from rushlight.exir.verify.trials import Rounds, Trial, other_trials, trials_for

# A few of them, as a share of the largest element.
_STEPS_OF_INT8 = 4 / 127
# Beyond this many times the tolerance, a difference is not put down to rounding without a look at each operator.
_ROUGH_SLACK = 256
# A loop gets this many times as long as on the example, and at least the seconds, to end on made-up values.
_PATIENCE, _LEAST_SECONDS = 4, 0.05
_MOST_TRIALS_OF_A_PATH = 4


@progress.stage("Verifying")
def verify(
    program: Program,
    methods: Sequence[MethodEmitter],
    custom: Sequence[CustomKernel] = (),
    ignore_state: Collection[str] = (),
) -> None:
    try:
        module = load_with_pytorch_kernels(program.buffer, custom)
    except LoadError as error:
        for method in methods:
            check_example_runs(method.lowered._model, method.lowered._signature, "loading the file")
        raise ExportError(f"the exported file does not load: {error}") from error
    examples = [Oracle(item.lowered, item.lowered._reference, item.lowered._signature.examples) for item in methods]
    session = _Session(module, examples, ignore_state)
    ran_once = set()
    for method in methods:
        _Check(session, method, Trial("the example inputs", method.lowered._signature.examples, is_example=True)).run()
        if not sum(_check_rounds(session, method, rounds) for rounds in other_trials(method.lowered)):
            ran_once.add(method.name)
        _check_paths(session, method)
        if session.history and len(paths := paths_of(method.lowered._reference.graph)) > 1:
            # What one path has left in Python may change another.
            session.paths.difference_update(paths)
            _check_paths(session, method)
    # Otherwise nothing would read the writes of the last method, or of one that had a single trial.
    stateful = [method for method in methods if method.lowered._reference.states or session.history]
    for method in stateful:
        if len(stateful) > 1 or method.name in ran_once:
            again = Trial("the example inputs, once the state has changed", method.lowered._signature.examples)
            _Check(session, method, again).run()
    session.previous = None  # This cycle would keep the file in memory.
    if session.history:
        untraced.check_inputs_are_forgotten(examples, ignore_state)


@dataclasses.dataclass
class _Session:
    """The model's state goes from trial to trial as the file's does, so that each checks the writes before it."""

    module: runtime.Module
    examples: Sequence[Oracle]
    ignore_state: Collection[str]
    memory: Memory = dataclasses.field(default_factory=dict)
    history: History = dataclasses.field(default_factory=dict)
    example_seconds: float = 0
    previous: "_Check | None" = None
    paths: set[Path | None] = dataclasses.field(default_factory=set)  # Those on which results were compared.


class _Verdict(enum.Enum):
    MATCHES = enum.auto()
    UNFIT = enum.auto()  # The traced graph has no result for these inputs either.
    UNKNOWN = enum.auto()  # Only the model rejects them, so nothing vouches for the file's result.


def _check_rounds(session: _Session, method: MethodEmitter, rounds: Rounds) -> bool:
    """Whether the results of some trial were compared."""
    verdicts = {}
    for trials in rounds:
        for trial in trials:
            check = _Check(session, method, trial)
            verdicts[check.run()] = check
        if _Verdict.MATCHES in verdicts:
            return True
    if _Verdict.UNFIT in verdicts or not verdicts:
        return False
    check = verdicts[_Verdict.UNKNOWN]
    raise ExportError(
        f"{method.name} can't be verified on {check.trial.description}: the model rejects all that were tried "
        f"({type(check.rejection).__name__}: {check.rejection}), in a way that tracing can't see. Let it check its "
        "inputs with torch._check, or not at all while it is exported, or pass verify=False"
    ) from check.rejection


def _check_paths(session: _Session, method: MethodEmitter) -> None:
    """Each that no trial has taken."""
    in_file = {Facts(step.node).read for step in method.code.steps}
    merged = {Facts(node).read for block in blocks(method.lowered._reference.graph) for node in block.nodes} - in_file

    def matches(path: Path, forced: Forced) -> bool:
        checks = (_Check(session, method, trial) for trial in trials_for(path, forced))
        on_path = itertools.islice((check for check in checks if check.oracle.path is path), _MOST_TRIALS_OF_A_PATH)
        return any(check.run() is _Verdict.MATCHES for check in on_path)

    for path in paths_of(method.lowered._reference.graph):
        # Forcing comes first, since it needs no extreme values. But the way may need values that fit its test.
        ways = [path.forced, {}] if path.forced and merged.isdisjoint(path.forced) else [{}]
        if path not in session.paths and not any(matches(path, forced) for forced in ways):
            warnings.warn(
                f"{method.name} was not compared with eager PyTorch where {path.description or 'its sizes differ'}: "
                "no input was found on which the model goes that way, and it can't be forced to",
                stacklevel=2,
            )


class _Check:
    def __init__(self, session: _Session, method: MethodEmitter, trial: Trial) -> None:
        self.session, self.module, self.method, self.trial = session, session.module, method, trial
        self.reference = method.lowered._reference
        self.oracle = Oracle(
            method.lowered, self.reference, trial.inputs, session.memory, session.history, trial.forced
        )
        self.rejection: Exception | None = None

    def run(self) -> _Verdict:
        trim_heap(always=True)
        before = self.module.snapshot()
        if not self.trial.is_example and may_not_end(self.reference.graph) and not self._ends(before):
            return _Verdict.UNFIT
        expected = self._run_model()
        if expected is None:
            return _Verdict.UNKNOWN if self._graph_runs() else _Verdict.UNFIT
        if names := untraced.keeps_changing(self.oracle, self.session.examples, self.session.ignore_state):
            raise self._failure(
                f"each run of the model changes {', '.join(names)}, which would stay as it is in the file. Hold it in "
                "a tensor of a fixed shape, such as an nn.Buffer; or, if no result depends on it, pass "
                f"ignore_state={names}"
            )
        signs.check_signs_are_unseen(self.oracle, self.method.lowered._method.graph)
        try:
            values = self._run_file()
        except RunError as error:
            checks = (message for trace in self.method.lowered._traces for message in trace.checks)
            if self.trial.is_example or any(message in str(error) for message in checks) or self._graph_runs():
                raise self._failure(str(error)) from error
            # The traced graph holds an assumption that these made-up inputs break, and the file says so.
            self.module.restore(before)
            return _Verdict.UNFIT
        if len(values) != len(expected.values):
            raise self._failure(f"the model gave {len(expected.values)} values, but {len(values)} when it was traced")
        self.session.history = expected.history
        del expected
        self.session.memory = self._compare(values, before)
        self.session.paths.add(self.oracle.path)
        self._forget_runs()
        self.session.previous = self if self.method.lowered._quantization is None else None
        return _Verdict.MATCHES

    def _run_model(self) -> Outcome | None:
        try:
            return self.oracle.expected
        except Exception as error:
            if self.trial.is_example and not self.oracle.history:
                raise self._failure(own_failure(self.method.lowered._model, error)) from error
            self.rejection = error
        if not self.oracle.history:
            return None
        # What it cached for other sizes may be in its way.
        self.oracle = dataclasses.replace(self.oracle, history={})
        return self._run_model()

    def _compare(self, values: list[Any], before: bytes) -> Memory:
        """Returns the file's state."""
        if self.method.lowered._quantization is not None:
            # A value that rounds the other way moves all that follows, so only single operators can be compared.
            self.module.restore(before)
            self._forget_runs()
            return self._check_operators().memory
        expected = self.oracle.expected
        agrees = all(map(is_near, values, expected.values))
        if not agrees:
            agrees = self._is_accurate(values)
            # Noise in the model would pass for eager's own error. One look is enough, and other trials may be large.
            if not agrees or self.trial.is_example:
                self._check_model()
        # A running mean may be nothing but rounding noise, so the next trial must start from the file's own.
        # So it must if a random number may have gone into the state.
        if agrees and not (self.reference.written and (self.reference.trainable or self.oracle.is_random)):
            return expected.memory
        self.module.restore(before)
        replayed = self._check_operators()
        if not agrees:
            for index, (value, wanted) in enumerate(zip(values, expected.values, strict=True)):
                if getattr(value, "dtype", type(value)) != getattr(wanted, "dtype", type(wanted)):
                    raise self._failure(f"output {index} {_describe(value, wanted)}")
            self._check_capture()
        # The file took another turn at a near-tie or a random number, and its state with it.
        return replayed.memory

    def _forget_runs(self) -> None:
        """The oracle keeps their outcomes, each with a copy of the state."""
        self.oracle = dataclasses.replace(self.oracle)

    def _ends(self, before: bytes) -> bool:
        """Only the file can be stopped, so it goes first."""
        self.module.seed(SEED)
        timeout = max(_PATIENCE * self.session.example_seconds, _LEAST_SECONDS)
        started = time.perf_counter()
        with contextlib.suppress(RunError):
            self.module.run(self.method.name, copies_of(self.trial.inputs), timeout)
        elapsed = time.perf_counter() - started
        self.module.restore(before)
        return elapsed < timeout

    def _graph_runs(self) -> bool:
        try:
            self.oracle.run_graph(Interpreter())
        except (RuntimeError, IndexError):
            return False
        return True

    def _run_file(self, recording: Recording | None = None) -> list[Any]:
        inputs = copies_of(self.trial.inputs)
        self.module.seed(SEED)
        if recording is None and not self.trial.forced:
            started = time.perf_counter()
            outputs = self.module.run(self.method.name, inputs)
            if self.trial.is_example:
                self.session.example_seconds = time.perf_counter() - started
        else:
            outputs = self.module._run_traced(self.method.name, inputs, functools.partial(self._watch, recording))
        outputs = self.reference.comparable(list(map(from_numpy, outputs)))
        return [*outputs, *(inputs[index] for index in self.reference.changed_inputs)]

    def _watch(self, recording: Recording | None, instruction: int, written: list[Any]) -> Any:
        """Gives the number that the instruction is forced to, if any."""
        step = self.method.code.steps[instruction]
        forced = self.trial.forced.get(Facts(step.node).read or "") if step.computes else None
        if recording is not None:
            recording.add(instruction, list(map(from_numpy, written)) if forced is None else [forced])
        return forced

    def _check_model(self) -> None:
        """The file's results are not the model's. Some causes of that lie in the model alone."""
        expected = self.oracle.expected.values
        if not all(map(is_near, self.oracle.run_model().values, expected)):
            raise self._failure("the model gives other results each time, in a way that tracing can't see")
        if names := untraced.changes_results(self.oracle):
            raise self._failure(
                f"its results depend on what earlier runs left in {', '.join(names)}, which a file would forget. "
                "Hold it in a tensor that has its shape from the start, such as an nn.Buffer"
            )
        layers = self.method.lowered._model.modules()
        if any(isinstance(layer, torch.nn.MultiheadAttention) for layer in layers):
            with without_fast_path():
                plain = self.oracle.run_model().values
            if not all(map(_is_roughly, plain, expected)):
                raise self._failure(
                    "PyTorch's fast path for attention gives other results than its plain one, as it does if a "
                    "subclass changes the plain one: call torch.backends.mha.set_fastpath_enabled(False)"
                )

    def _is_accurate(self, values: list[Any]) -> bool:
        # In float64 a model draws other random numbers. It may also go another way, which is no error of eager's.
        if self.oracle.is_random or self.oracle.truth is None:
            return False
        return all(
            is_near(value, wanted) or (_is_roughly(truth, wanted) and is_as_accurate(value, wanted, truth))
            for value, wanted, truth in zip(values, self.oracle.expected.values, self.oracle.truth.values, strict=True)
        )

    def _check_operators(self) -> Outcome:
        recording = Recording(self.method.code.steps)
        values = self._run_file(recording)
        # Inside a quantized delegate, values that round the other way add up to about the error of quantizing.
        report = self.method.lowered._quantization
        delegate_error = 0 if report is None else max(4 * report.error, _STEPS_OF_INT8)
        divergence, outcome = replay(recording, self.oracle.run_graph, delegate_error)
        if divergence is not None:
            # The operator may only have read what the run before it wrote wrongly.
            if self.reference.states and self.session.previous:
                self.session.previous._check_capture()
            node = divergence.node
            name = backend.id if (backend := Facts(node).backend) else operator_name(node.target)
            difference = _describe(divergence.value, divergence.expected)
            raise self._failure(f"the first operator that diverges is {name}, in {origin_of(node)}\n  {difference}")
        if outcome is None:
            raise self._failure("PyTorch can't run the traced graph on the file's intermediate values")
        for index, (value, wanted) in enumerate(zip(values, outcome.values, strict=True)):
            if not is_near(value, wanted, scale=operator_scale):
                raise self._failure(f"each operator agrees with PyTorch, but output {index} {_describe(value, wanted)}")
        return outcome

    def _check_capture(self) -> None:
        """The file is the traced graph, up to rounding. That graph must also be the model."""
        mismatch = self.oracle.mismatch(self.oracle.run_graph(Interpreter()))
        if mismatch is None:
            return
        difference = f"{mismatch.what} {_describe(mismatch.value, mismatch.expected)}"
        raise self._failure(
            "the traced graph is not the model, which may depend on something that tracing can't see "
            f"(NumPy, Python state, a branch on torch.compiler.is_exporting): {difference}"
        )

    def _failure(self, reason: str) -> ExportError:
        return ExportError(f"{self.method.name} does not match eager PyTorch on {self.trial.description}: {reason}")


def _is_roughly(value: Any, expected: Any) -> bool:
    """An index may change at a near-tie, so only other values count."""
    if not isinstance(expected, torch.Tensor) or not is_inexact(expected):
        return True
    return isinstance(value, torch.Tensor) and is_near(value.to(expected.dtype), expected, _ROUGH_SLACK)


def _describe(value: Any, expected: Any) -> str:
    if not same_type(value, expected):
        return f"is a {type_of_value(value)}, where PyTorch has a {type_of_value(expected)}"
    if not isinstance(value, torch.Tensor):
        return f"is {value!r}, where PyTorch has {expected!r}"
    return f"is off by up to {distance(value, expected):.3g}, where PyTorch's scale is {typical_scale(expected):.3g}"
