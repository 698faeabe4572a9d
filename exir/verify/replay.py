"""Finds the first operator that goes wrong.

The unoptimized graph runs in PyTorch, and wherever the file computed the same value, the two are compared and the
file's is used from there on. So each operator is judged on the inputs that it really had: errors do not add up, and
a near-tie that went the other way blames nobody.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from rushlight.exir.backends.native import operators
from rushlight.exir.capture.oracle import Outcome
from rushlight.exir.emitter.code import Step
from rushlight.exir.ir.closeness import is_as_accurate, is_inexact, is_near, is_within, operator_scale, same_type
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.nodes import Facts, aten, is_call, is_random, named_args
from rushlight.exir.verify.leeway import is_another_choice
from rushlight.exir.verify.signs import holds_vectors

# Among so few elements, PyTorch's own error may be nothing by luck.
_FEW_ELEMENTS = 32
# Here it is next to nothing by design, and the sums often cancel, as the mean of a normalized input does.
_SUMMED_IN_FLOAT64 = (operators.batch_norm, operators.batch_norm_backward)
_ORDER_TIES_FREELY = (aten.topk.default, aten.sort.default)


@dataclass(frozen=True)
class Divergence:
    node: fx.Node  # Of the lowered graph.
    value: Any
    expected: Any


class Recording:
    """The values that a run of the file computed, by the node of the unoptimized graph that they stand for."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self.producers: dict[fx.Node, Step] = {}
        self.values: dict[fx.Node, list[Any]] = defaultdict(list)

    def add(self, instruction: int, written: list[Any]) -> None:
        step = self._steps[instruction]
        if not step.computes or not written:
            return
        items = {user: written[user.args[1]] for user in step.node.users if user.target is operator.getitem}  # type: ignore[index]
        for node, value in (items or {step.node: written[0]}).items():
            source = Facts(node).source
            if source is not None and self.producers.setdefault(source, step) is step:
                self.values[source].append(value)


class _Guided(Interpreter):
    """Shows `judge` each recorded value beside PyTorch's, with the node, its round in a loop, and its operands."""

    def __init__(self, recording: Recording, judge: Callable[..., None], wide: bool) -> None:
        super().__init__(wide)
        self._recording, self._judge = recording, judge
        self._rounds: dict[fx.Node, int] = defaultdict(int)
        self._operands: Any = ()
        self._vectors: list[tuple[Any, Any]] = []  # PyTorch's and the file's.

    def call(self, node: fx.Node, args: Any) -> Any:
        expected = super().call(node, args)
        if node.target is not operator.getitem:
            self._operands = args
        recorded, round_ = self._recording.values.get(node, []), self._rounds[node]
        if round_ >= len(recorded):
            # The file finds the vectors of a matrix only once, and their signs go into all that follows.
            known = self._vectors if holds_vectors(node) else []
            return next((ours for theirs, ours in known if is_near(theirs, expected, slack=0)), expected)
        self._rounds[node] += 1
        if holds_vectors(node):
            self._vectors.append((expected, self._convert(recorded[round_])))
        if not is_random(_operator_of(node)):
            self._judge(node, round_, recorded[round_], expected, self._operands)
        return self._convert(recorded[round_])


def _operator_of(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def replay(
    recording: Recording, run: Callable[[Interpreter], Outcome], delegate_error: float = 0
) -> tuple[Divergence | None, Outcome | None]:
    """The first divergence, and otherwise what the outputs must be, given the recorded values.

    A delegate's result may be off by `delegate_error`, as a share of its largest element.
    """
    suspects: dict[tuple[fx.Node, int], Any] = {}

    def suspect(node: fx.Node, round_: int, value: Any, expected: Any, operands: Any) -> None:
        is_delegated = Facts(recording.producers[node].node).backend and same_type(value, expected)
        if is_delegated and is_within(value, expected, delegate_error, operator_scale):
            return
        if is_near(value, expected, scale=operator_scale):
            return
        if is_another_choice(node, value, expected, operands):
            return
        if not _is_another_order_of_ties(node, value, expected, operands):
            suspects[node, round_] = expected

    def convict(node: fx.Node, round_: int, value: Any, truth: Any, operands: Any) -> None:
        if (node, round_) in suspects and not is_as_accurate(
            value, suspects[node, round_], truth, lambda x: max(operator_scale(x), _terms(node, value, operands))
        ):
            raise _Found(Divergence(recording.producers[node].node, value, suspects[node, round_]))

    try:
        outcome = run(_Guided(recording, suspect, wide=False))
    except (RuntimeError, IndexError):
        # A wrong value can make a later operator fail.
        outcome = None
    try:
        if suspects:
            run(_Guided(recording, convict, wide=True))
    except _Found as found:
        return found.args[0], None
    except (RuntimeError, IndexError):
        outcome = None
    return None, outcome


class _Found(Exception):
    pass


def _terms(node: fx.Node, value: Any, operands: Any) -> float:
    """The size of terms that may have cancelled."""
    count = value.numel() if isinstance(value, torch.Tensor) else 1
    tensors = [item for item in pytree.tree_leaves(operands) if isinstance(item, torch.Tensor) and is_inexact(item)]
    few = math.inf if is_call(_operator_of(node), *_SUMMED_IN_FLOAT64) else _FEW_ELEMENTS
    return max((operator_scale(item) for item in tensors if count < min(item.numel(), few)), default=0)


def _is_another_order_of_ties(node: fx.Node, value: Any, expected: Any, operands: Any) -> bool:
    call = _operator_of(node)
    if not is_call(call, *_ORDER_TIES_FREELY) or node.args[1] != 1 or value.shape != expected.shape:
        return False
    options, source = named_args(call), operands[0]
    axis = options["dim"]
    if value.min() < 0 or value.max() >= source.shape[axis] or (value.sort(axis).values.diff(dim=axis) == 0).any():
        return False
    ours, theirs = source.gather(axis, value), source.gather(axis, expected)
    if not options.get("sorted", True):
        ours, theirs = ours.sort(axis).values, theirs.sort(axis).values
    return is_near(ours, theirs, slack=0)
