"""The operators in which a language model's tokens meet, or learn where they stand.

They are defined for one sequence. The generation engine gives them many at once: see runtime/kernels/fused/sequences.h.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.backends.native.operators import define

_PLACES = "Tensor ids, Tensor start, int context"


def _first_position(start: Tensor, count: int, context: int) -> int:
    if not 0 <= (first := int(start)) <= context - count:
        raise RuntimeError(f"{count} tokens from position {first} do not fit a context of {context}")
    return first


@define(_PLACES)
def token_positions(ids: Tensor, start: Tensor, context: int) -> Tensor:
    return torch.arange(ids.shape[1])[None] + _first_position(start, ids.shape[1], context)


@define(_PLACES)
def sequence_lengths(ids: Tensor, start: Tensor, context: int) -> Tensor:
    """For each token, the length that RoPE's frequencies follow."""
    return torch.full((1, ids.shape[1]), _first_position(start, ids.shape[1], context) + ids.shape[1])


@define("Tensor ids, int most")
def wanted_rows(ids: Tensor, most: int) -> Tensor:
    """The tokens whose logits are needed."""
    return torch.tensor([ids.shape[1] - 1])


@define(
    "Tensor query, Tensor keys, Tensor values, Tensor start, int store, float scale, int window, float soft_cap, "
    "Tensor? sinks"
)
def cached_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    start: Tensor,
    store: int,
    scale: float,
    window: int,
    soft_cap: float,
    sinks: Tensor | None,
) -> Tensor:
    """`keys` and `values` have a row for each position, the queries' own among them. 0 is no window, and no cap.

    Calls that share keys have one `store`. A head's sink is the score of one more key, whose value is zeros.
    """
    _, heads, count, _ = query.shape
    first = _first_position(start, count, keys.shape[2])
    seen = slice(max(first + 1 - window, 0) if window else 0, first + count)
    grouped = query.unflatten(1, (keys.shape[1], -1)).flatten(2, 3)
    scores = (grouped @ keys[:, :, seen].mT * scale).view(1, heads, count, -1)
    if soft_cap:
        scores = torch.tanh(scores / soft_cap) * soft_cap
    distances = torch.arange(first, seen.stop)[:, None] - torch.arange(seen.start, seen.stop)
    scores = scores.masked_fill((distances < 0) | (distances >= (window or seen.stop)), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(-1, -1, count, -1)], -1)
    weights = F.softmax(scores, -1)[..., : distances.shape[1]]
    return (weights.reshape(*grouped.shape[:3], -1) @ values[:, :, seen]).view(1, heads, count, -1)


def _some_rows(ids: Tensor, most: int) -> Tensor:
    return ids.new_empty(torch.library.get_ctx().new_dynamic_size(min=1, max=most))


for _op in token_positions, sequence_lengths:
    torch.library.register_fake(_op, lambda ids, start, context: ids.new_empty(1, ids.shape[1]))
torch.library.register_fake(wanted_rows, _some_rows)
torch.library.register_fake(
    cached_attention, lambda query, keys, values, *_: query.new_empty(*query.shape[:3], values.shape[3])
)
