"""A step of a transformers model in which the engine can pack many sequences.

That takes a model whose tokens meet only in causal attention, and know only their own positions. Both are tried here.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import Cache, DynamicLayer
from transformers.masking_utils import sdpa_mask

from rushlight.exir.backends.native.sequences import cached_attention, token_positions, wanted_rows
from rushlight.exir.ir import zero_pages
from rushlight.exir.ir.closeness import is_near
from rushlight.exir.ir.origin import WRAPPED
from rushlight.text.cache import cache_argument, use_attention
from rushlight.text.steps import Probe, Step

_ATTENTION = "rushlight_pages"
# The most sequences in a step.
_LOGIT_ROWS = 64
# Attention is also given these tensors, and transformers' own ignores them.
_IGNORED = {"position_ids", "cache_position"}


@dataclasses.dataclass(frozen=True, eq=False)
class _Mask:
    """Stands for a mask. It is no tensor, so a model that would change it fails."""

    options: dict[str, Any]


class _Call(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Any
    options: dict[str, Any]


_attend: contextvars.ContextVar[Callable[[_Call], Tensor]] = contextvars.ContextVar("attend")


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    return _attend.get()(_Call(query, key, value, attention_mask, options)).transpose(1, 2).contiguous(), None


AttentionInterface.register(_ATTENTION, _attention)
AttentionMaskInterface.register(_ATTENTION, lambda **options: _Mask(options))


class _Forgetful(DynamicLayer):
    """Hands the new keys and values on to attention, which keeps them."""

    def __init__(self, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._length = length

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return key_states, value_states

    def get_seq_length(self) -> int:
        return self._length


class _Store(nn.Module):
    def __init__(self, call: _Call, context: int) -> None:
        super().__init__()
        self.keys, self.values = (
            nn.Buffer(zero_pages.zeros([1, x.shape[1], context, x.shape[3]], x.dtype)) for x in (call.key, call.value)
        )


class _Layer(NamedTuple):
    store: int
    writes: bool  # Otherwise it shares the keys of an earlier one.
    window: int


class _Stores(nn.ModuleList):
    is_recurrent = False

    def clear(self, length: int) -> None:
        for buffer in self.buffers():
            buffer[:, :, :length] = 0


class BatchingStep(Step):
    """It can't be made if sequences can't share a run, and raises NotImplementedError or whatever the model does."""

    @torch.no_grad()
    def make_cache(self, model: Any, probe: Probe) -> _Stores:
        self._layers, writers = _plan(self._calls_of_strangers(model), self.context)
        return _Stores(_Store(call, self.context) for call in writers)

    def forward(self, ids: Tensor, start: Tensor) -> Tensor:
        positions = token_positions(ids, start, self.context)
        rows, layers = torch.arange(ids.shape[1]) + start, iter(self._layers)

        def attend(call: _Call) -> Tensor:
            index, writes, window = next(layers)
            store, options = self.cache[index], call.options
            if writes:
                store.keys.index_copy_(2, rows, call.key)
                store.values.index_copy_(2, rows, call.value)
            scale = call.query.shape[3] ** -0.5 if options.get("scaling") is None else options["scaling"]
            rest = float(scale), window, float(options.get("softcap") or 0), options.get("s_aux")
            result: Tensor = cached_attention(call.query, store.keys, store.values, start, index, *rest)
            return result

        kept = wanted_rows(ids, _LOGIT_ROWS)
        return self._logits(ids, positions, self.rope.lengths(ids, start), kept, attend)

    def _logits(
        self,
        ids: Tensor,
        positions: Tensor,
        lengths: Tensor | None,
        kept: Tensor,
        attend: Callable[[_Call], Tensor],
        earlier_tokens: int = 0,
    ) -> Tensor:
        model: Any = self.get_submodule(WRAPPED)
        count = model.config.get_text_config().num_hidden_layers
        cache = cache_argument(model, Cache(layers=[_Forgetful(earlier_tokens) for _ in range(count)]))
        earlier = _attend.set(attend)
        use_attention(model, _ATTENTION)
        try:
            with self.rope.following(lengths):
                logits: Tensor = model(ids, position_ids=positions, use_cache=True, logits_to_keep=kept, **cache).logits
        finally:
            _attend.reset(earlier)
            use_attention(model, self.way.attention)  # For calibration, the model runs as it is.
        return logits[0]

    def _calls_of_strangers(self, model: Any) -> list[_Call]:
        """Runs tokens from far apart together, and each alone, with an attention in which each sees only itself."""

        def run(ids: Tensor, positions: Tensor, earlier_tokens: int) -> tuple[list[_Call], list[Tensor]]:
            calls: list[_Call] = []

            def attend(call: _Call) -> Tensor:
                calls.append(call)
                return call.value.repeat_interleave(call.query.shape[1] // call.value.shape[1], 1)

            logits = self._logits(ids, positions, positions + 1, torch.arange(ids.shape[1]), attend, earlier_tokens)
            return calls, [logits, *(x for call in calls for x in call[:3])]

        positions = torch.tensor([[self.context - 1, 0, self.context // 2]])
        generator = torch.Generator().manual_seed(0)
        ids = torch.randint(model.get_input_embeddings().num_embeddings, positions.shape, generator=generator)
        calls, together = run(ids, positions, 0)
        apart = [run(ids[:, i, None], positions[:, i, None], int(positions[0, i]))[1] for i in range(ids.shape[1])]
        for got, expected in zip(together, zip(*apart, strict=True), strict=True):
            if not is_near(got, torch.cat(expected, -2), slack=8):
                raise NotImplementedError("its tokens depend on each other outside of attention")
        return calls


def _plan(calls: list[_Call], context: int) -> tuple[list[_Layer], list[_Call]]:
    """Also gives the first call of each store."""
    if not calls:
        raise NotImplementedError("its attention does not go through transformers' AttentionInterface")
    layers: list[_Layer] = []
    writers: list[_Call] = []
    window_of = functools.cache(functools.partial(_window_of, context=context))
    for call in calls:
        tensors = {name for name, value in call.options.items() if isinstance(value, Tensor)}
        if unknown := tensors - _IGNORED - {"s_aux"}:
            raise NotImplementedError(f"its attention takes a {min(unknown)}")
        if not isinstance(call.mask, _Mask) or call.query.shape[0] != 1:
            raise NotImplementedError("it makes its own mask")
        shared = [i for i, other in enumerate(writers) if other.key is call.key and other.value is call.value]
        if not shared:
            writers.append(call)
        layers.append(_Layer(shared[0] if shared else len(writers) - 1, not shared, window_of(call.mask)))
    return layers, writers


def _window_of(mask: _Mask, context: int) -> int:
    """How many keys a token sees, or 0 for all."""

    def row(position: int) -> Tensor:
        sizes: dict[str, Any] = {"q_length": 1, "q_offset": position, "kv_length": context, "kv_offset": 0}
        found: Any = sdpa_mask(**mask.options | sizes | dict[str, Any](allow_is_causal_skip=False))
        return torch.flatten(found)

    window = int(row(context - 1).sum())
    for position in {min(max(place, 0), context - 1) for place in (0, 1, window - 1, window, context // 2, context)}:
        distances = position - torch.arange(context)
        if not torch.equal(row(position), (distances >= 0) & (distances < window)):
            raise NotImplementedError("its mask is neither causal nor a sliding window")
    return window % context
