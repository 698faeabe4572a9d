"""The step of a model with an encoder: `encode(source)` computes once what every call of `forward` attends to."""

import copy
import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from rushlight.errors import ExportError
from rushlight.exir.ir.origin import WRAPPED
from rushlight.text.cache import KeyValueBuffers, cache_argument, cache_of, has_keys, use_attention
from rushlight.text.memory import without_tensors
from rushlight.text.prompts import DecoderStart
from rushlight.text.rope import VaryingRope
from rushlight.text.steps import Probe, Step, Way, taken_by


def example_source(model: Any, ids: Tensor) -> Tensor:
    """Those ids, or a spectrogram."""
    if model.main_input_name == "input_ids":
        return ids
    if not hasattr(model.config, "num_mel_bins") or not hasattr(model.config, "max_source_positions"):
        raise ExportError(f"its encoder takes {model.main_input_name}, which are neither text nor Whisper's features")
    # Its convolutions halve the frames.
    shape = 1, model.config.num_mel_bins, 2 * model.config.max_source_positions
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


class Encoding:
    """An ordinary call of a model with an encoder."""

    @torch.no_grad()
    def __init__(self, model: Any, source: Tensor, ids: Tensor) -> None:
        use_attention(model, "eager")
        self.encoded = model.get_encoder()(source, return_dict=True)
        outputs = model(encoder_outputs=self.encoded, decoder_input_ids=ids, use_cache=True, return_dict=True)
        if not isinstance(cache := cache_of(outputs), EncoderDecoderCache):
            raise ExportError("it does not cache what its cross-attention reads")
        self.source, self.cache = source, cache
        self.probe = Probe(ids, outputs.logits, cache.self_attention_cache, {})


class EncoderDecoderStep(Step):
    def __init__(
        self, model: Any, encoding: Encoding, start: DecoderStart, way: Way, context: int, rope: VaryingRope
    ) -> None:
        if rope.rule != "fixed":
            raise ExportError(f"its RoPE changes past {rope.threshold} tokens: give a context of at most that")
        super().__init__(model, encoding.probe, way, context, rope)
        self._source, self._start, self._blank = encoding.source, start, without_tensors(encoding.cache)
        self._has_fixed_length = encoding.source.is_floating_point()
        self._output_class, (_, length, self._width) = type(encoding.encoded), encoding.encoded[0].shape
        self._longest = length if self._has_fixed_length else context
        self.encoded = KeyValueBuffers(encoding.cache.cross_attention_cache.layers, self._longest)
        self.encoded_length, self.language = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.tensor(0))

    def encode(self, source: Tensor) -> None:
        """The decoder makes its keys and values as it reads a first token. The export drops the rest of that work."""
        model: Any = self.get_submodule(WRAPPED)
        ids = torch.tensor([self._start.tokens[:1]])
        cache = self._cache_with(DynamicCache(config=model.config))
        cache.is_updated, layers = dict.fromkeys(cache.is_updated, False), cache.cross_attention_cache.layers
        self.encoded.take_writes(layers, 0)
        logits = self._decode(model, model.get_encoder()(source, return_dict=True), ids, None, cache)
        self.encoded_length.fill_(next(filter(has_keys, layers)).keys.shape[-2])
        if self._start.languages:
            languages = torch.tensor(self._start.languages)
            self.language.copy_(languages[logits[0, -1, languages].argmax(0, keepdim=True)][0])

    def forward(self, ids: Tensor, start: Tensor) -> Tensor:
        if self._start.languages:
            is_second = torch.arange(ids.shape[1]) + start == 1
            ids = torch.where(is_second & (ids == self._start.tokens[0]), self.language, ids)
        # Not an error, since export tries each method on the initial state.
        return super().forward(ids, start).masked_fill(self.encoded_length == 0, math.nan)

    def logits(self, model: Any, ids: Tensor, positions: Tensor | None, cache: Any) -> Tensor:
        length: Any = self._longest if self._has_fixed_length else self.encoded_length.clamp(min=1).item()
        torch._check(length >= 1)
        torch._check(length <= self._longest)
        both = self._cache_with(cache)
        self.encoded.show(both.cross_attention_cache.layers, length)
        # Only its sizes matter, since its keys and values are cached.
        encoded = self._output_class(last_hidden_state=torch.zeros(1, 1, self._width).expand(1, length, -1))
        return self._decode(model, encoded, ids, positions, both)

    def _decode(self, model: Any, encoded: Any, ids: Tensor, positions: Tensor | None, cache: Any) -> Tensor:
        options = taken_by(model, logits_to_keep=1)
        if "decoder_position_ids" in inspect.signature(model.forward).parameters:
            options["decoder_position_ids"] = positions
        logits: Tensor = model(
            encoder_outputs=encoded, decoder_input_ids=ids, use_cache=True, **options, **cache_argument(model, cache)
        ).logits
        return logits

    def _cache_with(self, of_decoder: Any) -> Any:
        cache = copy.deepcopy(self._blank)
        cache.self_attention_cache = of_decoder
        return cache

    def prepare(self) -> None:
        self.encode(self._source)

    def clear(self, length: int) -> None:
        super().clear(length)
        self.encoded.clear(int(self.encoded_length))
        self.encoded_length.zero_()
        self.language.zero_()
