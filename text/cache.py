"""A key-value cache in buffers, for a transformers model to use while it is exported."""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import bidirectional_mask_function, sdpa_mask

from rushlight.exir.ir import zero_pages

# Give this to `use_attention`. Unlike "sdpa", it neither repeats grouped heads nor branches on a length.
ATTENTION = "rushlight"
# What transformers has called a model's memory, in one release or model or another.
_CACHE_NAMES = "cache", "past_key_values", "cache_params", "state"


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    position_bias: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for name, option in options.items():
        is_extra = isinstance(option, Tensor) and name not in ("position_ids", "cache_position")
        if is_extra or (name == "softcap" and option is not None):
            raise NotImplementedError(f"its attention takes a {name}")
    mask: Tensor | None = attention_mask
    if mask is None:
        mask = position_bias
    elif position_bias is not None:
        mask = torch.where(mask, position_bias, -math.inf) if mask.dtype is torch.bool else mask + position_bias
    attended = nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=options.get("scaling"), enable_gqa=True
    )
    return attended.transpose(1, 2).contiguous(), None


def _mask(*args: Any, **options: Any) -> Tensor | None:
    if options.get("mask_function") is bidirectional_mask_function and options.get("attention_mask") is None:
        return None
    # Transformers builds the mask, since a plain causal one would be wrong for a sliding window.
    options.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    return sdpa_mask(*args, **options)


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, _mask)


def use_attention(model: nn.Module, name: str) -> None:
    """In each part, since some have a copy of the config. One that can't switch keeps what it was built with."""
    for part in model.modules():
        if isinstance(part, PreTrainedModel) and part._can_set_attn_implementation():
            part.config._attn_implementation = name


def cache_argument(model: nn.Module, cache: Any) -> dict[str, Any]:
    parameters = inspect.signature(model.forward).parameters
    return {next((name for name in _CACHE_NAMES if name in parameters), "past_key_values"): cache}


def cache_of(outputs: Mapping[str, Any]) -> Any:
    return next((outputs[name] for name in _CACHE_NAMES if name in outputs), None)


def has_keys(layer: Any) -> bool:
    return isinstance(keys := getattr(layer, "keys", None), Tensor) and keys.ndim > 2


class _Store(nn.Module):
    def __init__(self, layer: Any, length: int) -> None:
        super().__init__()
        self.keys, self.values = (
            nn.Buffer(zero_pages.zeros([*x.shape[:-2], length, x.shape[-1]], x.dtype))
            for x in (layer.keys, layer.values)
        )

    def write(self, layer: Any, start: int, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Attention gets only the positions that are filled, so that a step's cost follows the tokens so far."""
        count = keys.shape[-2]
        positions = torch.arange(count) + start
        self.keys.index_copy_(-2, positions, keys)
        self.values.index_copy_(-2, positions, values)
        return self.show(layer, start + count)

    def write_groups(
        self,
        layer: Any,
        start: int,
        states: Tensor,
        attention_mask: Tensor,
        query_length: int,
        group_size: int = 1,
        name: str = "indexer",
        tail: Tensor | None = None,
        groups: Tensor | None = None,
    ) -> Tensor:
        """Sparse attention chooses keys by a row for each group of tokens. It ignores the rows of groups to come."""
        if tail is not None:
            layer.compression_tails[name] = tail
        if not hasattr(self, name):  # Only a call tells the size of a group.
            rows = self.keys.shape[-2] // group_size + 2
            self.register_buffer(name, zero_pages.zeros([1, rows, *states.shape[2:]], states.dtype))
        return self.get_buffer(name).index_copy_(1, torch.arange(states.shape[1]) + start // group_size, states)

    def show(self, layer: Any, length: int) -> tuple[Tensor, Tensor]:
        layer.keys, layer.values = self.keys.narrow(-2, 0, length), self.values.narrow(-2, 0, length)
        return layer.keys, layer.values


class KeyValueBuffers(nn.Module):
    """Stands behind the layers of a model's own cache, which thus keep whatever else they do."""

    def __init__(self, layers: Sequence[Any], length: int) -> None:
        """`layers` are those of the cache that an ordinary call of the model returned."""
        super().__init__()
        self.layers = nn.ModuleDict(
            {str(i): _Store(layer, length) for i, layer in enumerate(layers) if has_keys(layer)}
        )

    def take_writes(self, layers: Sequence[Any], start: int) -> None:
        """Changes the layers, for one call whose first token is at position `start`."""
        for layer in layers:
            layer.get_seq_length = lambda: start
            layer.get_mask_sizes = lambda count: (start + count, 0)
        for layer, store in self._pairs(layers):
            layer.update = functools.partial(store.write, layer, start)
            layer.update_compressed_states = functools.partial(store.write_groups, layer, start)

    def show(self, layers: Sequence[Any], length: int) -> None:
        """Changes the layers, so that they hold what was written, for cross-attention to read."""
        for layer, store in self._pairs(layers):
            store.show(layer, length)

    def clear(self, length: int) -> None:
        """Of the first positions only, since the pages of the others take no memory."""
        for buffer in self.buffers():
            buffer[..., :length, :] = 0

    def _pairs(self, layers: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [(layers[int(index)], store) for index, store in self.layers.items()]
