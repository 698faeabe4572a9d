"""The scans of state-space models and of linear attention, which the export of a language model calls.

Queries and keys are [batch, steps, key heads, key size], and values [batch, steps, heads, value size]. The state is
[batch, heads, key size, value size]. At each step it decays, takes in the outer product of the key and the value, and
is read by the query. The results are what the queries read, and the final state.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.backends.native.operators import ON_ROWS, define

_OPERANDS = "Tensor query, Tensor key, Tensor value, Tensor state"
_RESULTS = "(Tensor, Tensor)"


def _scan(
    query: Tensor, key: Tensor, value: Tensor, state: Tensor, decay_at: Callable[[int], Tensor], beta: Tensor | None
) -> tuple[Tensor, Tensor]:
    query, key = (x.repeat_interleave(value.shape[2] // x.shape[2], 2)[..., None, :] for x in (query, key))
    state, outputs = state.clone(memory_format=torch.contiguous_format), [value[:, :0]]
    for step in range(value.shape[1]):
        state, written = state * decay_at(step), value[:, step, :, None]
        if beta is not None:
            written = (written - key[:, step] @ state) * beta[:, step, :, None, None]
        state = state.addcmul(key[:, step].mT, written)
        outputs.append((query[:, step] @ state).transpose(1, 2))
    return torch.cat(outputs, 1).contiguous(), state


@define(f"{_OPERANDS}, Tensor decay, Tensor? beta", ON_ROWS, _RESULTS)
def linear_attention(
    query: Tensor, key: Tensor, value: Tensor, state: Tensor, decay: Tensor, beta: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The decay is a factor, [batch, steps, heads, key size or 1].

    With beta, [batch, steps, heads], it follows the delta rule: the state takes in that share of the difference
    between the value and what the key recalls.
    """
    return _scan(query, key, value, state, lambda step: decay[:, step, ..., None], beta)


@define(f"{_OPERANDS}, Tensor interval, Tensor rate", ON_ROWS, _RESULTS)
def selective_scan(
    query: Tensor, key: Tensor, value: Tensor, state: Tensor, interval: Tensor, rate: Tensor
) -> tuple[Tensor, Tensor]:
    """Mamba's. Each value has an interval, which scales it, and each element of a head's state a rate of decay."""
    return _scan(query, key, value * interval, state, lambda step: (interval[:, step, :, None] * rate).exp(), None)


def _empty_results(query: Tensor, key: Tensor, value: Tensor, state: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return value.new_empty(value.shape), state.new_empty(state.shape)


torch.library.register_fake(linear_attention, _empty_results)
torch.library.register_fake(selective_scan, _empty_results)
