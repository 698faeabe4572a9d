"""Traces a recurrent layer as one loop. PyTorch would unroll it, which fixes its length and is slow if that is long."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch.nn.functional import linear

# Up to here a static length is unrolled.
_LONGEST_UNROLLED = 16

# From the input's and the hidden state's share of the gates, and the state, to the next state.
Cell = Callable[..., list[Tensor]]


def _lstm(from_input: Tensor, from_hidden: Tensor, _: Tensor, memory: Tensor) -> list[Tensor]:
    write, keep, candidate, read = (from_input + from_hidden).chunk(4, 1)
    memory = keep.sigmoid() * memory + write.sigmoid() * candidate.tanh()
    return [read.sigmoid() * memory.tanh(), memory]


def _gru(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> list[Tensor]:
    gates = 2 * hidden.shape[1]
    reset, update = (from_input[:, :gates] + from_hidden[:, :gates]).sigmoid().chunk(2, 1)
    candidate = (from_input[:, gates:] + reset * from_hidden[:, gates:]).tanh()
    return [(hidden - candidate) * update + candidate]


CELLS: dict[object, Cell] = {
    torch.lstm: _lstm,
    torch.gru: _gru,
    torch.rnn_tanh: lambda from_input, from_hidden, _: [(from_input + from_hidden).tanh()],
    torch.rnn_relu: lambda from_input, from_hidden, _: [(from_input + from_hidden).relu()],
}


def substitute(function: Any, *args: Any, **kwargs: Any) -> Any:
    # The overload for packed sequences has their weights where the other has a flag.
    if kwargs or not isinstance(args[3], bool):
        return NotImplemented
    layers, dropout, is_training = args[4:7]
    if is_training:  # Autograd needs the steps unrolled.
        return _with_dropout(function, *args) if dropout and layers > 1 else NotImplemented
    return _layers(CELLS[function], *args) if _is_worth_a_loop(args[0], args[8]) else NotImplemented


def _with_dropout(
    function: Any, x: Tensor, initial: Any, weights: list[Tensor], has_biases: bool, *options: Any
) -> Any:
    """Layer by layer, since torch's trace of an LSTM leaves out the dropout between them."""
    layers, dropout, _training, bidirectional, batch_first = options
    directions, count = 1 + bidirectional, len(weights) // layers
    x = x.transpose(0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        rows = slice(layer * directions, (layer + 1) * directions)
        state = initial[rows] if isinstance(initial, Tensor) else [part[rows] for part in initial]
        x = torch.dropout(x.contiguous(), dropout, True) if layer else x
        own = weights[layer * count : (layer + 1) * count]
        x, *final = function(x, state, own, has_biases, 1, 0.0, True, bidirectional, False)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))


def _is_worth_a_loop(x: Tensor, batch_first: bool) -> bool:
    length, batch = x.shape[int(batch_first)], x.shape[1 - batch_first]
    # ExecuTorch can't loop over a dynamic batch.
    return isinstance(length, torch.SymInt) or (length > _LONGEST_UNROLLED and not isinstance(batch, torch.SymInt))


def _layers(cell: Cell, x: Tensor, initial: Any, weights: list[Tensor], has_biases: bool, *options: Any) -> Any:
    layers, _dropout, _training, bidirectional, batch_first = options
    initial = [initial] if isinstance(initial, Tensor) else initial
    directions = 1 + bidirectional
    count = len(weights) // (layers * directions)
    x = x.transpose(0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            backwards = bool(index % directions)
            state = [part[index].clone() for part in initial]
            own = weights[index * count : (index + 1) * count]
            *final, output = _sweep(cell, x.flip(0) if backwards else x, state, own, has_biases)
            outputs.append(output.flip(0) if backwards else output)
            finals.append(final)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _sweep(cell: Cell, x: Tensor, state: list[Tensor], weights: list[Tensor], has_biases: bool) -> Any:
    """The final state, and then the outputs of all steps."""
    input_weight, hidden_weight, *rest = weights
    input_bias = rest.pop(0) if has_biases else None
    step = functools.partial(_step, cell, len(state), has_biases)
    return scan_op(step, state, [linear(x, input_weight, input_bias)], (hidden_weight, *rest))


def _step(cell: Cell, state_size: int, has_biases: bool, *operands: Tensor) -> list[Tensor]:
    state, (from_input, weight, *rest) = operands[:state_size], operands[state_size:]
    hidden, *others = cell(from_input, linear(state[0], weight, rest.pop(0) if has_biases else None), *state)
    for projection in rest:
        hidden = linear(hidden, projection)
    return [hidden, *others, hidden.clone()]
