"""Traces recurrent layers as one call. PyTorch would unroll them, which fixes their length and can be slow."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch._ops import OpOverload
from torch.nn.functional import linear

# Where the steps are spelled out, a static length up to here is unrolled.
_LONGEST_UNROLLED = 16


class Cell(NamedTuple):
    gates: int
    # From the input's and the hidden state's share of the gates, and the state, to the next state.
    step: Callable[..., list[Tensor]]


class Weights(NamedTuple):
    """Of one direction of one layer."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    projection: Tensor | None = None


def _lstm(from_input: Tensor, from_hidden: Tensor, _: Tensor, memory: Tensor) -> list[Tensor]:
    write, keep, candidate, read = (from_input + from_hidden).chunk(4, 1)
    memory = keep.sigmoid() * memory + write.sigmoid() * candidate.tanh()
    return [read.sigmoid() * memory.tanh(), memory]


def _gru(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> list[Tensor]:
    gates = 2 * hidden.shape[1]
    reset, update = (from_input[:, :gates] + from_hidden[:, :gates]).sigmoid().chunk(2, 1)
    candidate = (from_input[:, gates:] + reset * from_hidden[:, gates:]).tanh()
    return [(hidden - candidate) * update + candidate]


# By the name of PyTorch's function.
CELLS = {
    "lstm": Cell(4, _lstm),
    "gru": Cell(3, _gru),
    "rnn_tanh": Cell(1, lambda from_input, from_hidden, _: [(from_input + from_hidden).tanh()]),
    "rnn_relu": Cell(1, lambda from_input, from_hidden, _: [(from_input + from_hidden).relu()]),
}


def _eagerly(x: Tensor, initial: list[Tensor], weights: list[Tensor], cell: str, *options: Any) -> list[Tensor]:
    has_biases, layers, bidirectional = options
    state = initial if cell == "lstm" else initial[0]
    return list(getattr(torch, cell)(x, state, weights, has_biases, layers, 0.0, False, bidirectional, False))


# From [steps, batch, features] to the outputs and the final state. Each backend rewrites it, so it reaches no file.
_library = torch.library.Library("rushlight", "FRAGMENT")
_library.define(
    "rnn(Tensor input, Tensor[] initial, Tensor[] weights, str cell, bool has_biases, int layers, bool bidirectional)"
    " -> Tensor[]"
)
_library.impl("rnn", _eagerly, "CompositeExplicitAutograd")
rnn: OpOverload = torch.ops.rushlight.rnn.default


def _empty_results(x: Tensor, initial: list[Tensor], weights: list[Tensor], cell: str, *options: Any) -> list[Tensor]:
    outputs = x.new_empty(*x.shape[:2], (1 + options[2]) * initial[0].shape[2])
    return [outputs, *(part.new_empty(part.shape) for part in initial)]


torch.library.register_fake(rnn, _empty_results)


def substitute(cell: str, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        return NotImplemented
    layers, dropout, is_training, _, batch_first = args[4:]
    if not torch.is_grad_enabled() and stays_whole(*args):
        return through(rnn, cell, *args)
    if is_training:  # Autograd needs the steps unrolled.
        return _with_dropout(getattr(torch, cell), *args) if dropout and layers > 1 else NotImplemented
    x = args[0].transpose(0, 1) if batch_first else args[0]
    return through(spelled_out, cell, *args) if _is_worth_a_loop(x) else NotImplemented


def stays_whole(x: Tensor, initial: Any, weights: list[Tensor], *options: Any) -> bool:
    """Given the arguments of PyTorch's function."""
    _, layers, dropout, is_training, *_ = options
    is_plain = all(w.dtype is torch.float32 and all(isinstance(n, int) and n for n in w.shape) for w in weights)
    # A kernel tells that there is a projection by its width.
    is_square = not isinstance(initial, Tensor) and initial[0].shape[2] == initial[1].shape[2]
    hides_projection = is_square and len(weights) // initial[0].shape[0] % 2 == 1
    drops = is_training and dropout and layers > 1
    return is_plain and not (hides_projection or drops or torch.is_autocast_enabled("cpu"))


def through(stack: Callable[..., list[Tensor]], cell: str, x: Tensor, initial: Any, *rest: Any) -> tuple[Tensor, ...]:
    """PyTorch's function of that name, by way of one that has the arguments of `rnn`."""
    weights, has_biases, layers, _dropout, _training, bidirectional, batch_first = rest
    initial = [initial] if isinstance(initial, Tensor) else list(initial)
    x = x.transpose(0, 1) if batch_first else x
    x, *final = stack(x, initial, list(weights), cell, has_biases, layers, bidirectional)
    return x.transpose(0, 1) if batch_first else x, *final


def stacked(
    layer: Callable[..., list[Tensor]], x: Tensor, initial: list[Tensor], weights: list[Tensor], *options: Any
) -> list[Tensor]:
    """layer(x, state, the Weights of each direction) gives one layer's outputs, and then its final state."""
    has_biases, layers, bidirectional = options
    directions = 1 + bidirectional
    count = len(weights) // (layers * directions)
    groups: list[list[Any]] = [weights[first : first + count] for first in range(0, len(weights), count)]
    each = [Weights(*own) if has_biases else Weights(own[0], own[1], None, None, *own[2:]) for own in groups]
    finals = []
    for first in range(0, len(each), directions):
        rows = slice(first, first + directions)
        x, *final = layer(x, [part[rows] for part in initial], each[rows])
        finals.append(final)
    return [x, *map(torch.cat, zip(*finals, strict=True))]


def spelled_out(x: Tensor, initial: list[Tensor], weights: list[Tensor], cell: str, *options: Any) -> list[Tensor]:
    """`rnn` in ATen's operators."""
    return stacked(functools.partial(_layer, CELLS[cell]), x, initial, weights, *options)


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


def _is_worth_a_loop(x: Tensor) -> bool:
    length, batch = x.shape[:2]
    # ExecuTorch can't loop over a dynamic batch.
    return isinstance(length, torch.SymInt) or (length > _LONGEST_UNROLLED and not isinstance(batch, torch.SymInt))


def _layer(cell: Cell, x: Tensor, state: list[Tensor], weights: list[Weights]) -> list[Tensor]:
    outputs, finals = [], []
    for backwards, own in enumerate(weights):
        *final, output = _sweep(cell, x.flip(0) if backwards else x, [part[backwards].clone() for part in state], own)
        outputs.append(output.flip(0) if backwards else output)
        finals.append(final)
    return [torch.cat(outputs, 2), *map(torch.stack, zip(*finals, strict=True))]


def _sweep(cell: Cell, x: Tensor, state: list[Tensor], weights: Weights) -> Any:
    """The final state, and then the outputs of all steps."""
    step = functools.partial(_step, cell, len(state), weights.hidden_bias is not None)
    operands = tuple(item for item in (weights.hidden, weights.hidden_bias, weights.projection) if item is not None)
    from_input = linear(x, weights.input, weights.input_bias)
    if _is_worth_a_loop(x):
        return scan_op(step, state, [from_input], operands)
    outputs = []
    for row in from_input.unbind():
        *state, output = step(*state, row, *operands)
        outputs.append(output)
    return *state, torch.stack(outputs)


def _step(cell: Cell, state_size: int, has_biases: bool, *operands: Tensor) -> list[Tensor]:
    state, (from_input, weight, *rest) = operands[:state_size], operands[state_size:]
    hidden, *others = cell.step(from_input, linear(state[0], weight, rest.pop(0) if has_biases else None), *state)
    for projection in rest:
        hidden = linear(hidden, projection)
    return [hidden, *others, hidden.clone()]
