"""A key-value cache in buffers, for a transformers model to use while it is exported."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import Cache, StaticLayer
from transformers.masking_utils import sdpa_mask

from rushlight.exir.ir import zero_pages

# Give this to `set_attn_implementation`. Unlike "sdpa", it neither repeats grouped heads nor branches on a length.
ATTENTION = "rushlight"


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    for name in "softcap", "s_aux", "position_bias":
        if options.get(name) is not None:
            raise NotImplementedError(f"its attention takes a {name}")
    attended = nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=options.get("scaling"), enable_gqa=True
    )
    return attended.transpose(1, 2).contiguous(), None


def _mask(*args: Any, **options: Any) -> Tensor | None:
    # Transformers builds the mask, since a plain causal one would be wrong for a sliding window.
    options["allow_is_causal_skip"] = False
    return sdpa_mask(*args, **options)


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, _mask)


def cache_argument(model: nn.Module, cache: Any) -> dict[str, Any]:
    """Transformers renamed this argument within its fifth version."""
    return {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": cache}


def cache_of(outputs: Mapping[str, Any]) -> Any:
    return outputs["cache" if "cache" in outputs else "past_key_values"]


class _FilledPart(StaticLayer):
    """Hands attention only the positions that are filled, so that a step's cost follows the tokens so far."""

    is_compileable = False  # Otherwise transformers branches on whether there is one new token.

    def __init__(self, keys: Tensor, values: Tensor, start: int) -> None:
        super().__init__(keys.shape[2])
        self.keys, self.values, self.is_initialized = keys, values, True
        self._stores, self._start = (keys, values), start

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        count = key_states.shape[2]
        positions = torch.arange(count) + self._start
        keys, values = (
            store.index_copy_(2, positions, new).narrow(2, 0, self._start + count)
            for store, new in zip(self._stores, (key_states, value_states), strict=True)
        )
        return keys, values

    def get_seq_length(self) -> int:
        return self._start

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._start + query_length, 0


class _Layer(nn.Module):
    def __init__(self, keys: Tensor, values: Tensor, context: int) -> None:
        super().__init__()
        self.keys, self.values = (
            nn.Buffer(zero_pages.zeros([*x.shape[:2], context, x.shape[3]], x.dtype)) for x in (keys, values)
        )


class KeyValueBuffers(nn.Module):
    def __init__(self, layers: Sequence[Any], context: int) -> None:
        """`layers` are those of the cache that an ordinary call of the model returned."""
        super().__init__()
        self.context = context
        self.layers = nn.ModuleList(_Layer(layer.keys, layer.values, context) for layer in layers)

    def filled_to(self, start: Tensor, count: int) -> Cache:
        """The cache for a call with `count` new tokens, the first of them at position `start`."""
        position: Any = start.item()
        torch._check(position >= 0)
        torch._check(position + count <= self.context)
        torch._check(position + count != 0)  # Attention asks.
        layers: Any = self.layers
        return Cache(layers=[_FilledPart(layer.keys, layer.values, position) for layer in layers])
