"""A method's instructions in a form that reports can use without checking indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from rushlight.errors import LoadError
from rushlight.schema import program as p

T = TypeVar("T")

MAX_RANK = 64


@dataclass(frozen=True)
class Step:
    name: str  # an operator such as "aten::add.out", a delegate's backend, "jump", "move" or "free"
    args: list[int]  # indices of values
    call: p.InstructionArguments


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise LoadError(f"the program is damaged: it refers to {what} {index}, and has {len(items)}")
    return items[index]


def value_of(plan: p.ExecutionPlan, index: int) -> p.KernelTypes | None:
    value = item(plan.values, index, "value").val
    # The product of a damaged file's million sizes would take minutes.
    if isinstance(value, p.Tensor) and (len(value.sizes) > MAX_RANK or min(value.sizes, default=0) < 0):
        raise LoadError(f"the program is damaged: a tensor of rank {len(value.sizes)} has sizes {value.sizes[:16]}")
    return value


def find_plan(program: p.Program, method: str | None) -> p.ExecutionPlan:
    """With no name, `forward`, or else the first method."""
    plans = {plan.name: plan for plan in program.execution_plan}
    if method is None:
        method = "forward" if "forward" in plans else next(iter(plans), "forward")
    if method not in plans:
        raise LoadError(f"the program has no method {method!r}: it has {', '.join(map(repr, plans)) or 'none'}")
    return plans[method]


def steps_of(plan: p.ExecutionPlan) -> list[Step]:
    return [_step(plan, instruction.instr_args) for chain in plan.chains for instruction in chain.instructions]


def _step(plan: p.ExecutionPlan, call: p.InstructionArguments | None) -> Step:
    match call:
        case p.KernelCall(index, args):
            operator = item(plan.operators, index, "operator")
            return Step(f"{operator.name}.{operator.overload}".removesuffix("."), args, call)
        case p.DelegateCall(index, args):
            return Step(item(plan.delegates, index, "delegate").id, args, call)
        case p.MoveCall(source, destination):
            return Step("move", [source, destination], call)
        case p.JumpFalseCall(condition):
            return Step("jump", [condition], call)
        case p.FreeCall(index):
            return Step("free", [index], call)
    raise LoadError(f"the program is damaged: {plan.name!r} has an empty instruction")


def tensors_in(plan: p.ExecutionPlan, args: Sequence[int]) -> list[int]:
    """The indices of the tensors among `args`, those in lists included."""
    indices: list[int] = []
    for arg in args:
        value = value_of(plan, arg)
        indices += value.items if isinstance(value, p.TensorList | p.OptionalTensorList) else [arg]
    return [index for index in indices if index != -1 and isinstance(value_of(plan, index), p.Tensor)]
