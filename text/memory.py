"""Holds in buffers all that a transformers model remembers of a sequence, in whatever form the model has it."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rushlight.exir.ir import zero_pages
from rushlight.text.cache import KeyValueBuffers

# A dict or a list, and a key of it.
Place = tuple[Any, Any]
# The path of a module, and the name of one of its plain attributes.
Attribute = tuple[str, str]


def _places(holder: Any) -> Iterator[Place]:
    """Of the tensors in a cache, or of the ellipses that stand for them."""
    if not isinstance(holder, dict | list):
        holder = vars(holder) if hasattr(holder, "__dict__") and not isinstance(holder, nn.Module | type) else {}
    for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if item is ... or isinstance(item, Tensor):
            yield holder, key
        elif type(item) is tuple and any(isinstance(part, Tensor) for part in item):
            holder[key] = list(item)  # So that it can be written to.
            yield from _places(holder[key])
        elif not callable(item):
            yield from _places(item)


def _state_places(cache: Any) -> list[Place]:
    """Without those that have a row for each position, or for each group of them."""
    groups = {id(getattr(layer, "compressed_states", None)) for layer in layers_of(cache)}
    return [
        (holder, key) for holder, key in _places(cache) if key not in ("keys", "values") and id(holder) not in groups
    ]


def state_in(cache: Any) -> list[Tensor]:
    return [holder[key] for holder, key in _state_places(cache)]


def _is_counter(x: Tensor) -> bool:
    return x.ndim == 0 and not x.is_floating_point()


def without_tensors(cache: Any) -> Any:
    """A copy of its structure. Empty tensors stay, since they mark the layers that are not in use."""
    return copy.deepcopy(cache, {id(holder[key]): ... for holder, key in _places(cache) if holder[key].numel()})


def layers_of(cache: Any) -> Sequence[Any]:
    # Some decoders have room for cross-attention even if they stand alone.
    return getattr(getattr(cache, "self_attention_cache", cache), "layers", ())


class Memory(nn.Module):
    """Keys and values have a row for each position. Any other tensor is recurrent state, which starts as zeros."""

    def __init__(self, cache: Any, attributes: Mapping[Attribute, Tensor], context: int) -> None:
        """An ordinary call of the model has returned that cache, and has left that state in its attributes."""
        super().__init__()
        self.context, self._attributes, self._blank = context, list(attributes), without_tensors(cache)
        self.attention = KeyValueBuffers(layers_of(cache), context)
        tensors = [*state_in(cache), *attributes.values()]
        self._are_counters = list(map(_is_counter, tensors))
        self.state = nn.Module()
        for index, x in enumerate(x for x in tensors if not _is_counter(x)):
            self.state.register_buffer(str(index), zero_pages.zeros(x.shape, x.dtype))
        self.is_recurrent = not all(self._are_counters)
        if self.is_recurrent:
            self.length = nn.Buffer(torch.tensor(0))

    @contextlib.contextmanager
    def recalled(self, model: nn.Module, start: Tensor, count: int) -> Iterator[Any]:
        """The cache for one call with `count` new tokens, the first of them at position `start`."""
        position: Any = start.item()
        torch._check(position >= 0)
        torch._check(position + count <= self.context)
        torch._check(position + count != 0)  # Attention asks.
        if self.is_recurrent:
            message = "this model is recurrent, so start must be 0 or the number of tokens that it has read"
            torch._assert((start == 0) | (start == self.length), message)
            self.length.copy_(start + count)
        cache, buffers = copy.deepcopy(self._blank), self.state.buffers()
        self.attention.take_writes(layers_of(cache), position)
        for (holder, key), is_counter in zip(self._places(model, cache), self._are_counters, strict=True):
            holder[key] = start.clone() if is_counter else next(buffers).masked_fill(start == 0, 0)
        try:
            yield cache
            self._store([holder[key] for holder, key in self._places(model, cache)])
        finally:
            for holder, key in self._places(model, None):
                holder[key] = None

    def clear(self, length: int) -> None:
        """After calls that have read so many tokens."""
        self.attention.clear(length)
        for buffer in *self.state.buffers(), *self.buffers(recurse=False):
            buffer.zero_()

    def _places(self, model: nn.Module, cache: Any) -> list[Place]:
        return [*_state_places(cache), *((vars(model.get_submodule(path)), name) for path, name in self._attributes)]

    def _store(self, tensors: list[Tensor]) -> None:
        for buffer, x in zip(self.state.buffers(), (x for x in tensors if not _is_counter(x)), strict=True):
            buffer.copy_(x)


def attributes_of(model: nn.Module) -> dict[Attribute, Tensor]:
    """The tensors that are neither weights nor buffers."""
    parts = model.named_modules()
    return {(path, name): x for path, part in parts for name, x in vars(part).items() if isinstance(x, Tensor)}
