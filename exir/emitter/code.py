"""A method's instructions, as they are written."""

import operator
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx
from torch.utils import _pytree as pytree

from rushlight.exir.emitter.values import Ref, Values, literal
from rushlight.exir.ir.nodes import dim_order_of, origin_of, type_of
from rushlight.exir.ir.types import AnyRank, NumberType, TensorType, Type
from rushlight.schema import program as schema


@dataclass(frozen=True)
class Step:
    """Why an instruction is there."""

    node: fx.Node
    computes: bool  # It gives the node's value, and is not just bookkeeping around it.


@dataclass
class Code:
    values: Values
    instructions: list[schema.Instruction] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    operators: dict[str, int] = field(default_factory=dict)
    _of_any_rank: set[Ref] = field(default_factory=set)

    @property
    def position(self) -> int:
        return len(self.instructions)

    def append(self, instruction: schema.InstructionArguments, step: Step, uses: Any = ()) -> None:
        self.values.keep((item for item in pytree.tree_leaves(uses) if isinstance(item, Ref)), self.position)
        self.instructions.append(schema.Instruction(instruction))
        self.steps.append(step)

    def call(self, step: Step, kernel: str, args: Sequence[Any], list_types: Sequence[str] | None = None) -> None:
        pairs = zip(args, list_types or [""] * len(args), strict=True)
        indices = [self.values.argument(value, list_type).index for value, list_type in pairs]
        self.append(schema.KernelCall(self.operators.setdefault(kernel, len(self.operators)), indices), step, args)

    def jump_unless(self, step: Step, condition: Ref | bool, destination: int = -1) -> schema.JumpFalseCall:
        jump = schema.JumpFalseCall(self.values.argument(condition).index, destination)
        self.append(jump, step, condition)
        return jump

    def new_result(self, type_: Type, node: fx.Node, unplanned: Container[object] = ()) -> Any:
        """A place for a value, or a list of places, from the next instruction on. The `unplanned` get no memory."""
        if isinstance(type_, tuple):
            items = {user.args[1]: user for user in node.users if user.target is operator.getitem}
            return [self.new_result(item, items.get(index, node), unplanned) for index, item in enumerate(type_)]
        if isinstance(type_, AnyRank):
            self._of_any_rank.add(
                ref := self.values.allocate(self.values.add_tensor(type_, origin_of(node)), self.position)
            )
            return ref
        if isinstance(type_, TensorType):
            order = dim_order_of(node) if type_ == type_of(node) else None
            ref = self.values.add_tensor(type_, origin_of(node), order)
            return ref if node in unplanned else self.values.allocate(ref, self.position)
        if isinstance(type_, NumberType):
            return self.values.add(literal(type_.kind()))
        # A result that was not asked for, such as the gradient of a missing bias.
        return self.values.allocate(self.values.add(schema.Tensor(schema.ScalarType.FLOAT, 0, [0], [0])), self.position)

    def assign(self, step: Step, destination: Ref, source: Any) -> None:
        """Tensors are copied: a move would leave the result in memory that the plan hands to others."""
        place = self.values.items[destination.index].val
        if destination in self._of_any_rank:
            self._move_output(step, destination, source)
        elif isinstance(place, schema.Tensor):
            args = [source, False, list(place.dim_order), destination, destination]
            self.call(step, "dim_order_ops::_clone_dim_order.out", args)
        else:
            self.append(schema.MoveCall(self.values.argument(source).index, destination.index), step)

    def _move_output(self, step: Step, destination: Ref, source: Ref) -> None:
        """Only a move changes a tensor's rank. It takes a copy, whose memory is kept to the end."""
        if source not in self._of_any_rank:
            like = self.values.tensor(source)
            tensor = schema.Tensor(
                like.scalar_type, sizes=like.sizes, dim_order=sorted(like.dim_order), shape_dynamism=like.shape_dynamism
            )
            copy = self.values.allocate(self.values.add(tensor), self.position)
            self.assign(step, copy, source)
            self.values.keep([copy], sys.maxsize)
            source = copy
        self.append(schema.MoveCall(source.index, destination.index), step)
