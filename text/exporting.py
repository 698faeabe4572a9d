"""Exports a Hugging Face causal language model through the ordinary exporter, with a cache and its tokenizer."""

import os
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from rushlight import exir
from rushlight.errors import ExportError
from rushlight.exir.ir.closeness import is_near
from rushlight.exir.ir.origin import WRAPPED
from rushlight.text import pretrained
from rushlight.text.cache import ATTENTION, KeyValueBuffers, cache_argument, cache_of
from rushlight.text.calibration import TEXTS, own_calibration
from rushlight.text.describing import describe

_DEFAULT_CONTEXT = 2048
# Long enough to keep the matrix products at their peak, and short enough to keep activations in the caches.
_CHUNK = 128
_PROBE_LENGTH = 12


class _Step(nn.Module):
    def __init__(self, model: Any, cache: KeyValueBuffers) -> None:
        super().__init__()
        self.add_module(WRAPPED, model)  # Paths, as in `keep_float` and reports, leave this name out.
        self.cache = cache

    def forward(self, ids: Tensor, start: Tensor) -> Tensor:
        cache = self.cache.filled_to(start, ids.shape[1])
        positions = (torch.arange(ids.shape[1]) + start)[None]
        model = self.get_submodule(WRAPPED)
        logits: Tensor = model(
            ids, position_ids=positions, use_cache=True, logits_to_keep=1, **cache_argument(model, cache)
        ).logits
        return logits[:, -1]


def export(name_or_folder: str | os.PathLike[str], *, context: int | None = None, **options: Any) -> exir.Program:
    """Export a causal language model, loaded in float32, as a program for `rushlight.text.load`.

    Args:
        name_or_folder: A model's name on the Hugging Face hub, or a folder that `save_pretrained` wrote.
        context: How many tokens the cache holds. By default 2048, or the model's limit if that is less.
        options: `quantize`, `max_error`, `keep_float`, `verify`, `strip` and `metadata`, as for `rushlight.export`.
            For `"int4"` and `"auto"`, the model writes its own calibration text.
    """
    model, tokenizer = pretrained.load(os.fspath(name_or_folder))
    context = _checked_context(context, model.config)
    record = describe(model.generation_config, tokenizer, context, min(_CHUNK, context))
    metadata = {**(options.pop("metadata", None) or {}), **record.to_metadata(tokenizer.backend_tokenizer.to_str())}
    generator = torch.Generator().manual_seed(0)
    vocabulary = model.get_input_embeddings().num_embeddings
    ids = torch.randint(vocabulary, (1, min(_PROBE_LENGTH, context)), generator=generator)
    step = _with_cache(model, ids, context)
    mode = options.get("quantize")
    if isinstance(mode, str) and mode in TEXTS and options.get("calibration") is None:
        options["calibration"] = own_calibration(model, min(vocabulary, len(tokenizer)), TEXTS[mode], record.chunk)
    sizes = {1: torch.export.Dim.AUTO(min=1, max=record.chunk)}, None
    try:
        return exir.export(step, (ids, torch.tensor(0)), dynamic_shapes=sizes, metadata=metadata, **options)
    except ExportError as error:
        raise ExportError(f"{type(model).__name__} can't be exported for generation: {error}") from error


def _checked_context(context: int | None, config: Any) -> int:
    config = config.get_text_config()
    limit, reason = getattr(config, "max_position_embeddings", None), "that the model was made for"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limit = rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
        reason = "past which LongRoPE would turn the keys in the cache by other angles"
    if context is None:
        return min(_DEFAULT_CONTEXT, limit or _DEFAULT_CONTEXT)
    if not isinstance(context, Integral) or context < 2:
        raise ExportError(f"expected a context of at least 2 tokens, got {context!r}")
    if limit is not None and context > limit:
        raise ExportError(f"a context of {context} tokens is more than the {limit} {reason}")
    return int(context)


def _with_cache(model: Any, ids: Tensor, context: int) -> _Step:
    """Export only compares a file with this module, so the module is first compared with the model's own way."""
    refusal = f"{type(model).__name__} can't be exported for generation"
    try:
        with torch.no_grad():
            ordinary = model(ids, use_cache=True)
            layers = cache_of(ordinary).layers
            if any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
                raise NotImplementedError("it keeps other state than keys and values")
            model.set_attn_implementation(ATTENTION)
            step = _Step(model, KeyValueBuffers(layers, context))
            ends = sorted({ids.shape[1] // 2, ids.shape[1] - 1, ids.shape[1]})
            logits = [
                step(ids[:, start:end], torch.tensor(start)) for start, end in zip([0, *ends], ends, strict=False)
            ]
            for buffer in step.cache.buffers():
                buffer[:, :, : ids.shape[1]] = 0
    except Exception as error:
        raise ExportError(f"{refusal}: {error}") from error
    if not is_near(torch.cat(logits), ordinary.logits[0, torch.tensor(ends) - 1], slack=8):
        raise ExportError(f"{refusal}: with a cache of fixed size, its logits change")
    return step
