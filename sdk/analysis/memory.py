"""Recovers from a method's instructions when each stretch of its planned memory is in use."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from rushlight.schema import dtypes
from rushlight.schema import program as p
from rushlight.sdk.instructions import Step, steps_of, tensors_in, value_of
from rushlight.sdk.modules import Record
from rushlight.sdk.origins import Origins, origin_fields

_PLANNED_VIEW = "executorch_prim::et_view.default"


@dataclass
class _Block:
    arena: int
    offset: int
    tensor: p.Tensor
    writer: int | None  # None for inputs and state
    first: int
    last: int


def planned_bytes(plan: p.ExecutionPlan) -> int:
    return sum(plan.non_const_buffer_sizes[1:])


def memory_plan(plan: p.ExecutionPlan, origins: Origins) -> Record:
    """The arenas, each planned tensor with its first and last instruction, and the fullest moment.

    Sizes are upper bounds. A loop counts as one pass.
    """
    names = [step.name for step in steps_of(plan)]
    tensors: list[Record] = [
        {
            "arena": block.arena,
            "offset": block.offset,
            "bytes": dtypes.num_bytes(block.tensor),
            "dtype": dtypes.NAME[block.tensor.scalar_type],
            "shape": block.tensor.sizes,
            "first": block.first,
            "last": block.last,
            "operator": None if block.writer is None else names[block.writer],
            **origin_fields(None if block.writer is None else origins.of_instruction(plan.name, block.writer)),
        }
        for block in _Lifetimes(plan).blocks
    ]
    changes = [0] * (len(names) + 2)
    for tensor, end in _with_ends(tensors):
        changes[tensor["first"]] += tensor["bytes"]
        changes[end] -= tensor["bytes"]
    live = list(itertools.accumulate(changes))
    return {
        "planned_bytes": planned_bytes(plan),
        "arenas": plan.non_const_buffer_sizes[1:],
        "instructions": len(names),
        "fullest_at": live.index(max(live)),
        "tensors": tensors,
    }


def live_at_fullest(memory: Record) -> list[Record]:
    live = [tensor for tensor, end in _with_ends(memory["tensors"]) if tensor["first"] <= memory["fullest_at"] < end]
    return sorted(live, key=lambda tensor: -tensor["bytes"])


def _with_ends(tensors: list[Record]) -> Iterator[tuple[Record, int]]:
    """With the first instruction at which each takes no memory. Its last may write a result over it."""
    starts = {(tensor["arena"], tensor["offset"], tensor["first"]): tensor for tensor in tensors}
    for tensor in tensors:
        heir = starts.get((tensor["arena"], tensor["offset"], tensor["last"]), tensor)
        yield tensor, tensor["last"] + (heir is tensor)


class _Lifetimes:
    def __init__(self, plan: p.ExecutionPlan) -> None:
        self.blocks: list[_Block] = []
        self._plan = plan
        self._of_value: dict[int, _Block] = {}
        self._latest: dict[tuple[int, int], _Block] = {}  # by arena and offset
        steps = steps_of(plan)
        self._end = max(0, len(steps) - 1)
        for index in tensors_in(plan, plan.inputs):
            self._start(index, None, 0, 0)
        for time, step in enumerate(steps):
            self._follow(step, time)
        for index in tensors_in(plan, plan.outputs):
            self._read(index, self._end)

    def _follow(self, step: Step, time: int) -> None:
        used = tensors_in(self._plan, step.args)
        # A trailing underscore is PyTorch's mark of an operator that changes its argument in place.
        writes = not isinstance(step.call, p.JumpFalseCall | p.FreeCall) and not step.name.endswith("_")
        results = tensors_in(self._plan, step.args[-1:]) if writes else []
        if isinstance(step.call, p.DelegateCall):  # which does not say how many of its arguments are results
            results += [i for i in used if i not in self._of_value and self._place(i) not in self._latest]
        for index in used:
            if index not in results:
                self._read(index, time)
        for index in results:
            is_alias = isinstance(step.call, p.MoveCall) or step.name == _PLANNED_VIEW or not self._place(index)
            if is_alias and not isinstance(step.call, p.DelegateCall) and used[0] in self._of_value:
                self._of_value[index] = self._of_value[used[0]]
            elif index in self._of_value:
                self._read(index, time)
            else:
                self._start(index, time, time, time)

    def _place(self, index: int) -> tuple[int, int] | None:
        tensor = value_of(self._plan, index)
        place = tensor.allocation_info if isinstance(tensor, p.Tensor) else None
        return (place.memory_id, place.memory_offset_low + (place.memory_offset_high << 32)) if place else None

    def _start(self, index: int, writer: int | None, first: int, last: int) -> None:
        tensor, place = value_of(self._plan, index), self._place(index)
        if place and isinstance(tensor, p.Tensor):
            self._of_value[index] = self._latest[place] = _Block(*place, tensor, writer, first, last)
            self.blocks.append(self._latest[place])

    def _read(self, index: int, time: int) -> None:
        # What nothing wrote is a static view of the last tensor in its place, or else state.
        place = self._place(index)
        if index not in self._of_value and place:
            if place not in self._latest:
                self._start(index, None, 0, self._end)
            self._of_value[index] = self._latest[place]
        if block := self._of_value.get(index):
            block.last = max(block.last, time)
