"""Recurrent layers: a linear layer gives the input's share of the gates at all steps, and one call takes the steps."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._ops import OpOverload

from rushlight.exir.backends.native.operators import ON_ROWS, define
from rushlight.exir.backends.native.panels import PANEL, unpack_panels
from rushlight.exir.capture.substitutes import recurrent
from rushlight.exir.capture.substitutes.recurrent import CELLS, Weights
from rushlight.exir.ir.editing import insert, insert_permute, rewrite_by_name
from rushlight.exir.ir.nodes import aten, constant_of, named_args, tensor_type
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules

STATE = "str cell, Tensor hidden, Tensor? memory, Tensor? bias"

rules = Rules()


def shape_of_weight(cell: str, hidden: Any, memory: Any) -> tuple[int, int]:
    """How many matrices it has, and their rows. The state may be tensors or types."""
    directions, _, width = hidden.shape
    units = width if memory is None else memory.shape[2]
    return directions * (CELLS[cell].gates + (units != width)), units


def matrices_of(layer: fx.Node) -> tuple[int, int]:
    cell, *state = (named_args(layer)[name] for name in ("cell", "hidden", "memory"))
    return shape_of_weight(cell, *(part and tensor_type(part) for part in state))


def _memory_rows(hidden: Tensor, memory: Tensor | None) -> int:
    return 0 if memory is None else -(-memory.shape[2] // hidden.shape[2])


def recur(x: Tensor, weight: Tensor, *rest: Any, rounded: Callable[[Tensor], Tensor] = lambda rows: rows) -> Tensor:
    """The hidden state is `rounded` before it meets the gates' weights."""
    cell, hidden, memory, bias = rest
    directions, _, width = hidden.shape
    sweeps = []
    for direction, (inputs, own) in enumerate(zip(x.chunk(directions, 2), weight.chunk(directions), strict=True)):
        gates, projection = own.tensor_split([inputs.shape[2]])
        shift = None if bias is None else F.pad(bias.chunk(directions)[direction], [2 * width, 0])
        state, steps = [part[direction] for part in (hidden, memory) if part is not None], []
        for from_input in inputs.flip(0) if direction else inputs:
            state = CELLS[cell].step(from_input, F.linear(rounded(state[0]), gates, shift), *state)
            state[0] = state[0] @ projection if len(projection) else state[0]
            steps.append(state[0])
        final = [row for part in state[1:] for row in F.pad(part, [0, -part.shape[1] % width]).split(width, 1)]
        sweeps.append(torch.stack(final + steps[:: -1 if direction else 1]))
    return torch.cat(sweeps, 2)


@define(f"Tensor input, Tensor weight, {STATE}")
def recurrent_layer(*arguments: Any) -> Tensor:
    """From the input's share of the gates, [steps, batch, directions × gates × units], to each step's hidden state.

    The state is [directions, batch, width], and an LSTM's memory [directions, batch, units]. For each direction the
    weight has the gates' rows, and then the projection's transpose if the width is not the number of units. Only a
    GRU has a bias here: the part of the candidate's that the reset gate scales.

    The result is [steps, batch, directions × width]. An LSTM's starts with more rows, which hold its final memory in
    pieces of that width. So a layer has one weight and one result, as quantization expects.
    """
    return recur(*arguments)


def _empty_result(x: Tensor, weight: Tensor, cell: str, hidden: Tensor, memory: Tensor | None, *_: Any) -> Tensor:
    return x.new_empty(_memory_rows(hidden, memory) + x.shape[0], x.shape[1], hidden.shape[0] * hidden.shape[2])


torch.library.register_fake(recurrent_layer, _empty_result)


@define(f"Tensor input, Tensor panels, {STATE}", ON_ROWS)
def recurrence(x: Tensor, panels: Tensor, *state: Any) -> Tensor:
    """Each matrix of the weight is a group of panels."""
    matrices, units = shape_of_weight(*state[:3])
    return recur(x, unpack_panels(panels, matrices * units).to(x.dtype), *state)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _layer(cell: str, x: Tensor, state: list[Tensor], weights: list[Weights]) -> list[Tensor]:
    hidden, memory = [*state, None][:2]
    assert hidden is not None
    directions, _, width = hidden.shape
    biases = [(own.input_bias, own.hidden_bias) for own in weights]
    shifts, scaled = [], []
    for of_input, of_hidden in biases:
        if of_input is not None and of_hidden is not None:
            shifts.append(of_input + (F.pad(of_hidden[:-width], [0, width]) if cell == "gru" else of_hidden))
            scaled += [of_hidden[-width:]] if cell == "gru" else []
    gates = F.linear(x, _joined([own.input for own in weights]), _joined(shifts) if shifts else None)
    matrices = [[own.hidden] if own.projection is None else [own.hidden, own.projection.T] for own in weights]
    weight = _joined([matrix for own in matrices for matrix in own])
    result = recurrent_layer(gates, weight, cell, hidden, memory, _joined(scaled) if scaled else None)

    first = _memory_rows(hidden, memory)
    outputs = result[first:]
    finals = [torch.stack([outputs[-1, :, :width], outputs[0, :, width:]][:directions])]
    if memory is not None:
        pieces = result[:first].unflatten(2, [directions, width]).transpose(0, 2)
        finals.append(pieces.flatten(2)[..., : memory.shape[2]])
    return [outputs, *finals]


def _fused(x: Tensor, initial: list[Tensor], weights: list[Tensor], cell: str, *options: Any) -> list[Tensor]:
    return recurrent.stacked(functools.partial(_layer, cell), x, initial, weights, *options)


def _captured_elsewhere(op: OpOverload, *args: Any) -> Any:
    """An ExportedProgram has PyTorch's own operator."""
    if not recurrent.stays_whole(*args):
        return op.decompose(*args)
    return recurrent.through(_fused, op._opname, *args)


REWRITES: dict[OpOverload, Callable[..., Any]] = {
    recurrent.rnn: _fused,
    **{(op := getattr(aten, name).input): functools.partial(_captured_elsewhere, op) for name in CELLS},
}


@rules.on(call(recurrent_layer, ..., "weight"))
def _pack_in_each_run(node: fx.Node, weight: fx.Node) -> None:
    if constant_of(weight) is not None:
        return
    (matrices, units), type_ = matrices_of(node), tensor_type(weight)
    width, missing = type_.shape[1], -units % PANEL
    rows = insert(node, type_.reshaped(matrices, units, width), aten.view.default, weight, [matrices, units, width])
    padded = type_.reshaped(matrices, units + missing, width)
    rows = insert(node, padded, aten.constant_pad_nd.default, rows, [0, 0, 0, missing])
    sizes = [matrices, (units + missing) // PANEL, PANEL, width]
    panels = insert(node, type_.reshaped(*sizes), aten.view.default, rows, sizes)
    rewrite_by_name(node, recurrence, panels=insert_permute(node, panels, [0, 1, 3, 2]))
