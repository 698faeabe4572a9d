"""Packed sequences. A layer runs on the padded batch, and the results are read at each sequence's own end."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, logsigmoid
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakIdKeyDictionary

from rushlight.exir.capture.refusals import UntraceableError
from rushlight.exir.capture.substitutes import recurrent
from rushlight.exir.capture.substitutes.checks import require
from rushlight.exir.capture.substitutes.recurrent import Weights

# By the batch_sizes of each sequence that the model has packed: its lengths, and the steps that it was padded to.
_ORIGINS = WeakIdKeyDictionary()  # type: ignore[no-untyped-call, unused-ignore]


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x = x.transpose(0, 1) if batch_first else x
    steps = x.shape[0]
    torch._check(lengths.shape[0] == x.shape[1], lambda: "there must be one length for each sequence")
    require((lengths > 0) & (lengths <= steps), "the length of a packed sequence must be from 1 to that of the batch")
    is_sorted = (lengths <= lengths.roll(1)) | (torch.arange(lengths.shape[0]) == 0)
    require(is_sorted, "the lengths must not increase, unless enforce_sorted is False")
    longest = lengths.max().item()
    torch._check(longest >= 1)
    torch._check(longest <= steps)
    batch_sizes = _is_inside(lengths, longest).sum(1)
    _ORIGINS[batch_sizes] = lengths.clone(), steps
    return _packed(x, lengths), batch_sizes


def pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, steps: int) -> tuple[Tensor, Tensor]:
    lengths, _ = _origin(batch_sizes)
    padded = _padded(data, lengths, steps, value)
    return padded.transpose(0, 1) if batch_first else padded, lengths.clone()


def layers(cell: str, data: Tensor, batch_sizes: Tensor, initial: Any, *rest: Any) -> tuple[Tensor, ...]:
    """Given the arguments of PyTorch's function."""
    weights, has_biases, count, dropout, is_training, bidirectional = rest
    if is_training and dropout and count > 1:
        raise UntraceableError("dropout between the layers of a packed sequence can't be traced: set it to 0")
    lengths, steps = _origin(batch_sizes)
    initial = [initial] if isinstance(initial, Tensor) else list(initial)
    layer = functools.partial(_layer, cell, lengths)
    x, *final = recurrent.stacked(
        layer, _padded(data, lengths, steps, 0), initial, weights, has_biases, count, bidirectional
    )
    return _packed(x, lengths), *final


@contextlib.contextmanager
def with_known_batch() -> Iterator[None]:
    """PyTorch's layers read the size of a packed batch from a tensor, which would make it depend on data."""
    with contextlib.ExitStack() as stack:
        for kind in nn.LSTM, nn.GRU, nn.RNN:
            stack.enter_context(mock.patch.object(kind, "forward", _taking_packed(kind.forward)))
        yield


def _taking_packed(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def forward(self: Any, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, PackedSequence):
            return original(self, input, hx)
        self._update_flat_weights()
        is_lstm, batch = self.mode == "LSTM", _origin(input.batch_sizes)[0].shape[0]
        if hx is None:
            rows, widths = self.num_layers * (1 + self.bidirectional), (self.proj_size, self.hidden_size)
            hidden, memory = (input.data.new_zeros(rows, batch, width or self.hidden_size) for width in widths)
            hx = (hidden, memory) if is_lstm else hidden
        else:
            hx = self.permute_hidden(hx, input.sorted_indices)
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        data, *final = getattr(torch, self.mode.lower())(
            input.data, input.batch_sizes, hx, self._flat_weights, *options
        )
        return input._replace(data=data), self.permute_hidden(final if is_lstm else final[0], input.unsorted_indices)

    return forward


def _origin(batch_sizes: Tensor) -> tuple[Tensor, int]:
    if batch_sizes not in _ORIGINS:
        raise UntraceableError(
            "a PackedSequence must be made inside the model: pass the padded batch and its lengths, and call "
            "pack_padded_sequence on them"
        )
    return _ORIGINS[batch_sizes]  # type: ignore[no-any-return]


def _is_inside(lengths: Tensor, steps: Any) -> Tensor:
    return torch.arange(steps).unsqueeze(1) < lengths


def _packed(x: Tensor, lengths: Tensor) -> Tensor:
    data = x[_is_inside(lengths, x.shape[0])]
    torch._check(data.shape[0] >= 1)
    return data


def _padded(data: Tensor, lengths: Tensor, steps: int, value: float) -> Tensor:
    is_inside = _is_inside(lengths, steps)
    rows: Tensor = data.index_select(0, is_inside.flatten().cumsum(0) - 1).unflatten(0, is_inside.shape)
    return rows.masked_fill(~is_inside.view(*is_inside.shape, *[1] * (data.ndim - 1)), value)


def _layer(cell: str, lengths: Tensor, x: Tensor, state: list[Tensor], weights: list[Weights]) -> list[Tensor]:
    is_inside, columns = _is_inside(lengths, x.shape[0]), torch.arange(x.shape[1])
    steps = torch.arange(x.shape[0]).unsqueeze(1)
    # The backward direction is a forward one over each sequence turned round, with its padding still at the end.
    mirrored = torch.where(is_inside, lengths - 1 - steps, steps), columns
    outputs, finals = [], []
    for backwards, own in enumerate(weights):
        inputs, start = x[mirrored] if backwards else x, [part[backwards : backwards + 1] for part in state]
        hidden = _sweep(cell, inputs, start, own)
        outputs.append(hidden[mirrored] if backwards else hidden)
        memory = [_final_memory(inputs, hidden, start, own, is_inside)] if cell == "lstm" else []
        finals.append([hidden[lengths - 1, columns], *memory])
    return [torch.cat(outputs, 2), *map(torch.stack, zip(*finals, strict=True))]


def _sweep(cell: str, x: Tensor, start: list[Tensor], weights: Weights) -> Tensor:
    flat = [item for item in weights if item is not None]
    args = x, start if cell == "lstm" else start[0], flat, weights.input_bias is not None, 1, 0.0, False, False, False
    results = recurrent.substitute(cell, *args)
    return (getattr(torch, cell)(*args) if results is NotImplemented else results)[0]  # type: ignore[no-any-return]


def _final_memory(x: Tensor, hidden: Tensor, start: list[Tensor], weights: Weights, is_inside: Tensor) -> Tensor:
    """Every step's gates follow from the hidden states. It is the sum of what each wrote and the later ones kept."""
    before = torch.cat([start[0], hidden]).narrow(0, 0, x.shape[0])
    gates = linear(x, weights.input, weights.input_bias) + linear(before, weights.hidden, weights.hidden_bias)
    write, keep, candidate, _ = gates.chunk(4, 2)
    written = torch.where(is_inside.unsqueeze(2), write.sigmoid() * candidate.tanh(), 0)
    kept = torch.where(is_inside.unsqueeze(2), logsigmoid(keep), 0).flip(0).cumsum(0).flip(0).exp()
    return (torch.cat([start[1], written]) * torch.cat([kept, torch.ones_like(start[1])])).sum(0)
