"""Traces each way that a model can go at its branches on data. A way on which it raises makes the branch a check."""

import dis
import fnmatch
import glob
import re
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from rushlight.errors import Error, ExportError
from rushlight.exir.capture.branches.conversions import Conversions
from rushlight.exir.capture.branches.decisions import MARK, Decision, Decisions, Place, Retrace
from rushlight.exir.capture.branches.steering import steer
from rushlight.exir.capture.branches.strings import UNKNOWN
from rushlight.exir.capture.torch_export import is_the_models
from rushlight.exir.ir.nodes import TensorKey, aten
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.paths import MOST_PATHS, Forced, Fork, Path, Raise, Read, Tree

# On one path, checks included.
MOST_DECISIONS = 1024
_LONGEST_MESSAGE = 400
# The parts of torch that check arguments as eager mode does, and are no tracers.
_CHECKING = tuple(
    str(PurePath(torch.__file__).parent / name)
    for name in ("_decomp", "_meta_registrations.py", "_prims_common", "_refs", "distributions", "functional.py", "nn")
)
# The names that a trace has for sizes and items.
_SYMBOL = re.compile(r"\b(s|u|zuf)\d+\b")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d.e+-]*")

Answers = tuple[bool, ...]


class TooManyPaths(ExportError):
    """Another way to trace the model would find as many."""


@dataclass(frozen=True)
class _Way:
    """A way that no trace has taken yet: that of `trace`, up to the other answer at its decision `index`."""

    trace: Decisions
    index: int

    @property
    def decision(self) -> Decision:
        return self.trace.made[self.index]

    @property
    def answers(self) -> Answers:
        return (*_answers(self.trace.made[: self.index]), not self.decision.answer)

    @property
    def conditions(self) -> list[sympy.Basic]:
        return [*(item.condition for item in self.trace.made[: self.index]), sympy.Not(self.decision.condition)]


@dataclass
class Explorer:
    export: Callable[[Decisions], ExportedProgram]
    run_forced: Callable[[Forced, list[Read]], object]  # On the examples, in eager mode. It lists its reads.
    examples: list[Any]
    conversions: Conversions
    varying: frozenset[TensorKey] | None
    paths: dict[ExportedProgram, Path] = field(default_factory=dict)
    traces: list[Decisions] = field(default_factory=list)
    _ends: dict[Answers, tuple[Decisions, ExportedProgram] | Raise] = field(default_factory=dict)
    _asked: dict[Answers, Decision] = field(default_factory=dict)  # After those answers.
    _pending: list[_Way] = field(default_factory=list)
    _passable: set[Answers] = field(default_factory=set)  # Some path to the model's end starts with these.
    _forks: dict[Place, Origin] = field(default_factory=dict)  # Both answers lead to the end.
    _checks: dict[Place, Decisions] = field(default_factory=dict)  # A trace that raised after its last answer, there.
    _first_failure: BaseException | None = None

    def explore(self) -> Tree[ExportedProgram]:
        self._follow(())
        # What the model warns of on a way that it may never take has not happened.
        with warnings.catch_warnings(action="ignore"):
            while self._pending:
                self._check_count()
                # Unknown places come first, since each that is a fork tells of many paths.
                way = min(self._pending, key=lambda way: (way.decision.place in self._forks, way.index))
                self._pending.remove(way)
                if not self._raises_as_before(way):
                    self._follow(way.answers)
            if not self._passable:
                assert self._first_failure is not None
                raise self._first_failure
            self._check_count()
            return self._tree((), {}, [])

    @property
    def checks(self) -> set[str]:
        return {end.message for end in self._ends.values() if isinstance(end, Raise)}

    def _check_count(self) -> None:
        count = sum(not isinstance(end, Raise) for end in self._ends.values())
        if count + sum(way.decision.place in self._forks for way in self._pending) > MOST_PATHS:
            raise too_many_paths(list(self._forks.values()))

    def _trace(self, choose: Callable[[Place, list[Decision]], bool | None]) -> tuple[Decisions, Any]:
        """Gives a program, or the failure of the model's own call."""
        while True:
            trace = Decisions(choose, self.conversions, self.varying)
            try:
                return trace, self.export(trace)
            except Retrace:
                continue
            except (ExportError, SystemExit) as failure:
                if trace.error is None or isinstance(trace.error, Error):
                    raise
                frames = [frame for frame, _ in traceback.walk_tb(trace.error.__traceback__)]
                own = [frame for frame in frames if is_the_models(frame.f_code.co_filename)]
                if not self.conversions.learn_from(trace.error, own):
                    return trace, failure

    def _follow(self, answers: Answers) -> None:
        trace, result = self._trace(lambda place, made: self._choose(answers, place, made))
        self.traces.append(trace)
        taken = _answers(trace.made)
        if taken[: len(answers)] != answers:
            raise ExportError("the model asks other questions of its data each time that it is traced")
        for index, decision in enumerate(trace.made[len(answers) :], len(answers)):
            self._asked[taken[:index]] = decision
            self._pending.append(_Way(trace, index))
        if isinstance(result, BaseException):
            self._first_failure = self._first_failure or result
            self._ends[taken] = self._as_check(trace, result)
            return
        self._ends[taken] = trace, result
        self._passable |= {taken[:length] for length in range(len(taken) + 1)}
        for index, decision in enumerate(trace.made):
            if (*taken[:index], not decision.answer) in self._passable:
                self._forks[decision.place] = decision.origin

    def _choose(self, answers: Answers, place: Place, made: list[Decision]) -> bool:
        if len(made) < len(answers):
            return answers[len(made)]
        if len(made) == MOST_DECISIONS:
            raise TooManyPaths(
                f"the model asks about its data over {MOST_DECISIONS} times in one run, lastly at {made[-1].origin}. "
                "Write a loop that ends on data as torch.while_loop"
            )
        if place in self._checks and place not in self._forks:
            return not self._checks[place].made[-1].answer
        # A loop goes on until one trace shows that it has too many paths.
        earlier = [decision.answer for decision in made if decision.place == place]
        return bool(earlier) and earlier[-1] != (len(earlier) == MOST_PATHS + 1)

    def _as_check(self, trace: Decisions, failure: BaseException) -> Raise:
        """Unless it is tracing that fails, and not the model."""
        error = trace.error
        assert error is not None
        if not trace.made:
            raise failure
        forced, is_whole = steer(trace, [decision.condition for decision in trace.made])
        eager = self._failure_of(forced, []) if forced else None
        if isinstance(eager, type(error)) if is_whole else _is_deliberate(error):
            self._checks[trace.made[-1].place] = trace
            return Raise(_message(error))
        # Tracing may fail on the way to the `raise`, for want of a value that its message shows.
        if eager is not None and _last_line(eager) == _last_line(error) and _is_deliberate(eager):
            return Raise(_NUMBER.sub(UNKNOWN, _message(eager)))
        raise failure

    def _raises_as_before(self, way: _Way) -> bool:
        """A check in each layer would otherwise cost a trace for each."""
        place, before = way.decision.place, self._checks.get(way.decision.place)
        if place in self._forks or before is None or before.error is None or before.made[-1].answer != way.answers[-1]:
            return False
        if _raised_in(before.error)[0] is not place[0] or len(before.shape_env.guards) > before.made[-1].guards_before:
            return False
        forced, is_whole = steer(way.trace, way.conditions)
        reached: list[Read] = []
        error = self._failure_of(forced, reached) if is_whole else None
        # A further read would be a further test.
        if (
            error is None
            or _raised_in(error) != _raised_in(before.error)
            or not any(read in forced for read in reached[-1:])
        ):
            return False
        # Eager's message may show the example's values. The traced one serves if it is the same but for those.
        traced = _message(before.error)
        if UNKNOWN in traced and not fnmatch.fnmatchcase(_message(error), glob.escape(traced).replace(UNKNOWN, "*")):
            return False
        self._ends[way.answers] = Raise(traced if UNKNOWN in traced else _message(error))
        return True

    def _failure_of(self, forced: Forced, reached: list[Read]) -> BaseException | None:
        try:
            self.run_forced(forced, reached)
        except (Exception, SystemExit) as error:
            return error
        return None

    def _tree(self, answers: Answers, checks: dict[int, str], turns: list[str]) -> Tree[ExportedProgram]:
        """`checks` has the message of each marked check so far, by its place among the answers."""
        while answers in self._asked:
            decision = self._asked[answers]
            open_ways = [answer for answer in (True, False) if (*answers, answer) in self._passable]
            if len(open_ways) == 2 or not decision.is_marked:
                return self._fork(answers, checks, turns)
            checks = checks | {len(answers): self._raise((*answers, not open_ways[0])).message}
            answers = (*answers, open_ways[0])
        end = self._ends[answers]
        assert not isinstance(end, Raise)
        trace, exported = end
        forced = steer(trace, [decision.condition for decision in trace.made])[0] if turns else {}
        self.paths[exported] = Path(_settled(exported, checks), self.examples, forced, ", and ".join(turns))
        return exported

    def _fork(self, answers: Answers, checks: dict[int, str], turns: list[str]) -> Fork[ExportedProgram]:
        # A trace that went on would have used the answer to simplify what came before the question.
        _, question = self._trace(lambda _, made: answers[len(made)] if len(made) < len(answers) else None)
        if isinstance(question, BaseException):
            raise question
        origin = self._asked[answers].origin

        def way(answer: bool) -> Tree[ExportedProgram] | Raise:
            if (*answers, answer) not in self._passable:
                return self._raise((*answers, answer))
            is_fork = (*answers, not answer) in self._passable
            turn = [f"the test at {origin.file}:{origin.line} is {str(answer).lower()}"] if is_fork else []
            return self._tree((*answers, answer), checks, turns + turn)

        return Fork(_settled(question, checks), way(True), way(False), origin)

    def _raise(self, answers: Answers) -> Raise:
        return next(end for own, end in self._ends.items() if own[: len(answers)] == answers and isinstance(end, Raise))


def too_many_paths(origins: Sequence[Origin]) -> TooManyPaths:
    lines = [f"the model has over {MOST_PATHS} paths, which is more than a file holds. It branches on its data at"]
    lines += [f"  {origin}" for origin in list(dict.fromkeys(origins))[:3]]
    return TooManyPaths("\n".join([*lines, "Write those with torch.where, torch.cond or torch.while_loop"]))


def _answers(decisions: Sequence[Decision]) -> Answers:
    return tuple(decision.answer for decision in decisions)


def _settled(exported: ExportedProgram, checks: dict[int, str]) -> ExportedProgram:
    """Gives the marks of checks their messages, and removes those of forks."""
    for module in exported.graph_module.modules():
        marks = module.graph.find_nodes(op="call_function", target=aten._assert_async.msg)
        for node in (marks := [node for node in marks if node.args[1].startswith(MARK)]):
            if message := checks.get(int(node.args[1].removeprefix(MARK))):
                node.update_arg(1, message)
            else:
                module.graph.erase_node(node)
        if marks:
            module.recompile()
    return exported


def _raised_in(error: BaseException) -> tuple[Any, int]:
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return (None, 0) if last is None else (last.tb_frame.f_code, last.tb_lasti)


def _last_line(error: BaseException) -> tuple[str, int | None] | None:
    """Of the model's."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_the_models(frame.filename)]
    return (frames[-1].filename, frames[-1].lineno) if frames else None


def _is_deliberate(error: BaseException) -> bool:
    """A `raise` or an `assert` in the model, or an operator's check of its arguments."""
    code, offset = _raised_in(error)
    is_check = is_the_models(code.co_filename) or code.co_filename.startswith(_CHECKING)
    is_check |= code.co_name == "_check_with"
    return bool(is_check and dis.opname[code.co_code[offset]] == "RAISE_VARARGS")


def _message(error: BaseException) -> str:
    text = _SYMBOL.sub(UNKNOWN, str(error)).replace("FakeTensor", "Tensor")
    text = text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + UNKNOWN
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
