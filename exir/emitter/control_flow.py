"""cond, while_loop and scan as jumps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from rushlight.exir.emitter.code import Code, Step
from rushlight.exir.emitter.values import Ref
from rushlight.exir.ir.nodes import placeholders, type_of
from rushlight.exir.ir.types import NumberType, Type
from rushlight.schema.program import TensorShapeDynamism

# Emits a block on the given operands, and returns its results.
EmitBlock = Callable[[fx.Graph, list[Any]], list[Any]]


def _cond(code: Code, emit: EmitBlock, step: Step, predicate: Any, *rest: Any) -> list[Ref]:
    if_true, if_false, operands = rest
    outputs: list[Ref] = code.new_result(type_of(step.node), step.node)
    to_false = code.jump_unless(step, predicate)
    _assign_all(code, step, outputs, emit(if_true, operands))
    to_end = code.jump_unless(step, False)
    to_false.destination_instruction = code.position
    _assign_all(code, step, outputs, emit(if_false, operands))
    to_end.destination_instruction = code.position
    return outputs


def _while_loop(code: Code, emit: EmitBlock, step: Step, condition: fx.Graph, *rest: Any) -> list[Ref]:
    body, initial, operands = rest
    carried = _start_carrying(code, step, initial)
    start = code.position
    to_end = code.jump_unless(step, emit(condition, [*carried, *operands])[0])
    _carry(code, step, carried, emit(body, [*carried, *operands]))
    code.jump_unless(step, False, start)
    to_end.destination_instruction = code.position
    code.values.keep_through_loop(start, code.position)
    return carried


def _scan(code: Code, emit: EmitBlock, step: Step, body: fx.Graph, *rest: Any) -> list[Ref]:
    initial, sequences, operands = rest
    carried = _start_carrying(code, step, initial)
    stacks: list[Ref] = code.new_result(_types(step)[len(carried) :], step.node)
    for stack in stacks:
        code.values.tensor(stack).shape_dynamism = TensorShapeDynamism.DYNAMIC_BOUND
    index, count, more = code.new_result((NumberType(int), NumberType(int), NumberType(bool)), step.node)
    code.assign(step, index, 0)
    code.call(step, "aten::sym_size.int", [sequences[0], 0, count])
    start = code.position
    code.call(step, "executorch_prim::lt.Scalar", [index, count, more])
    to_end = code.jump_unless(step, more)
    items = []
    for sequence, slot in zip(sequences, placeholders(body)[len(carried) :], strict=False):
        items.append(code.new_result(type_of(slot), step.node))
        code.call(step, "aten::select_copy.int_out", [sequence, 0, index, items[-1], items[-1]])
    outputs = emit(body, [*carried, *items, *operands])
    for stack, output in zip(stacks, outputs[len(carried) :], strict=True):
        code.call(step, "executorch_prim::et_copy_index.tensor", [stack, output, index])
    _carry(code, step, carried, outputs[: len(carried)])
    code.call(step, "executorch_prim::add.Scalar", [index, 1, index])
    code.jump_unless(step, False, start)
    to_end.destination_instruction = code.position
    code.values.keep_through_loop(start, code.position)
    return [*carried, *stacks]


def _types(step: Step) -> tuple[Type, ...]:
    types = type_of(step.node)
    assert isinstance(types, tuple)
    return types


def _assign_all(code: Code, step: Step, destinations: list[Ref], sources: list[Any]) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        if destination != source:
            code.assign(step, destination, source)


def _start_carrying(code: Code, step: Step, initial: list[Any]) -> list[Ref]:
    carried: list[Ref] = code.new_result(_types(step)[: len(initial)], step.node)
    _assign_all(code, step, carried, initial)
    return carried


def _carry(code: Code, step: Step, carried: list[Ref], outputs: list[Any]) -> None:
    """A body may hand one carried value on as another, which must be read before it is overwritten."""
    outputs = list(outputs)
    for position, output in enumerate(outputs):
        if output in carried[:position]:
            outputs[position] = code.new_result(_types(step)[position], step.node)
            code.assign(step, outputs[position], output)
    _assign_all(code, step, carried, outputs)


CONTROL_FLOW: dict[object, Callable[..., list[Ref]]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
    torch.ops.higher_order.scan: _scan,
}
