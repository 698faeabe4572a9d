"""Exports a Hugging Face language model through the ordinary exporter, with a cache and its tokenizer."""

import dataclasses
import logging
import os
import traceback
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from rushlight import exir, runtime
from rushlight.errors import ExportError
from rushlight.exir import quantize
from rushlight.text import pretrained
from rushlight.text.batching import BatchingStep
from rushlight.text.calibration import TEXTS, own_calibration, prose_calibration
from rushlight.text.describing import describe
from rushlight.text.encoders import EncoderDecoderStep, Encoding, example_source
from rushlight.text.prompts import decoder_start
from rushlight.text.record import Record
from rushlight.text.rope import VaryingRope, longest_context
from rushlight.text.steps import Step, Way, check_logits, probe_of, working_steps

_DEFAULT_CONTEXT = 2048
# Long enough to keep the matrix products at their peak, and short enough to keep activations in the caches.
_CHUNK = 128
_PROBE_LENGTH = 12
# What configs call the most tokens that a model, or its decoder, takes.
_LIMITS = "max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings", "max_seq_len"
# The modes that lose far more in each layer than a cache of 16 bits does.
_ROUNDS_CACHE = "int8", "int8-static", "int4"


def export(
    name_or_folder: str | os.PathLike[str] | nn.Module,
    *,
    tokenizer: Any = None,
    context: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> exir.Program:
    """Export a causal language model or an encoder-decoder, in float32, as a program for `rushlight.text.load`.

    Args:
        name_or_folder: A model's name on the Hugging Face hub, a folder that `save_pretrained` wrote, or the model
            itself, which is copied and left as it was.
        tokenizer: A tokenizer, or its name or folder. By default the one that is stored with the model.
        context: How many tokens the cache holds. By default 2048, or the model's limit if that is less.
        settings: Fields that replace those of the model's generation config, such as `{"num_beams": 1}`.
        options: `quantize`, `max_error`, `keep_float`, `verify`, `strip` and `metadata`, as for `rushlight.export`.
            `"int4"` and `"auto"` need no calibration text.
    """
    model, tokenizer = pretrained.load(name_or_folder, tokenizer)
    apply_settings(model.generation_config, settings)
    with torch.autocast("cpu", enabled=False):
        return export_own(model, tokenizer, context, options)


def export_own(model: Any, tokenizer: Any, context: int | None, options: dict[str, Any]) -> exir.Program:
    """Of what `pretrained.load` gave, which this changes."""
    context = _checked_context(context, model.config)
    record = describe(model.generation_config, tokenizer, context, min(_CHUNK, context))
    refusal = f"{type(model).__name__} can't be exported for generation"
    try:
        job = _Job(model, tokenizer, record, options)
    except Exception as error:  # Its code may fail in any way.
        raise ExportError(f"{refusal}: {error}") from error
    try:
        return job.run()
    except ExportError as error:
        raise ExportError(f"{refusal}: {error}") from error


def _checked_context(context: int | None, config: Any) -> int:
    config = config if config.is_encoder_decoder and _limit_of(config) else config.get_text_config(decoder=True)
    limit = longest_context(config, _limit_of(config))
    if context is None:
        return min(_DEFAULT_CONTEXT, limit or _DEFAULT_CONTEXT)
    if not isinstance(context, Integral) or context < 2:
        raise ExportError(f"expected a context of at least 2 tokens, got {context!r}")
    if limit is not None and context > limit:
        raise ExportError(f"a context of {context} tokens is more than the {limit} that the model was made for")
    return int(context)


def _limit_of(config: Any) -> int | None:
    limits = (getattr(config, name, None) for name in _LIMITS)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


def apply_settings(config: Any, settings: Mapping[str, Any] | None) -> None:
    if not isinstance(settings, Mapping | None):
        raise ExportError(f'expected settings such as {{"num_beams": 1}}, got {settings!r:.80}')
    # Whisper reads these two, but its config need not have them.
    known = {*vars(config), *(("language", "task") if hasattr(config, "no_timestamps_token_id") else ())}
    for name, value in (settings or {}).items():
        if name not in known:
            raise ExportError(f"settings has {name!r}, which is no field of the model's generation config")
        setattr(config, name, value)


def _up_to(most: int) -> dict[int, Any] | None:
    return {1: torch.export.Dim.AUTO(min=1, max=most)} if most > 1 else None


def _position_biases(model: Any) -> list[str]:
    """The tables with a column for each head. They are tiny, and are looked up for each pair of tokens."""
    heads = getattr(model.config, "num_attention_heads", None)
    return [
        path for path, part in model.named_modules() if isinstance(part, nn.Embedding) and part.embedding_dim == heads
    ]


def _is_of_quantizing(error: Exception) -> bool:
    """Another step would fail in the same way."""
    files = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.startswith(quantize.__name__) for name in files)


class _Job:
    def __init__(self, model: Any, tokenizer: Any, record: Record, options: dict[str, Any]) -> None:
        """Runs the model in its own way."""
        self._model, self._tokenizer, self._options = model, tokenizer, options
        has_encoder = model.config.is_encoder_decoder
        table = getattr(model.get_decoder(), "embed_tokens", None) if has_encoder else None
        vocabulary = len((table or model.get_input_embeddings()).weight)
        self._usable_ids = min(vocabulary, len(tokenizer))
        self._rope = rope = VaryingRope(model, record.context)
        self._record = dataclasses.replace(
            record, vocabulary=vocabulary, rope_rule=rope.rule, rope_threshold=rope.threshold
        )
        size = 1, min(_PROBE_LENGTH, max(rope.threshold or record.context, 2))
        ids = torch.randint(self._usable_ids, size, generator=torch.Generator().manual_seed(0))
        self._source: Tensor | None = None
        if has_encoder:
            self._source = example_source(model, ids.flip(1) % len(model.get_input_embeddings().weight))
            self._encoding, self._start = Encoding(model, self._source, ids), decoder_start(model.generation_config)
            self._record = dataclasses.replace(self._record, decoder_start=self._start.tokens)
        self._probe = self._encoding.probe if has_encoder else probe_of(model, ids)

    def steps(self) -> Iterator[Step]:
        may_page = self._source is None and self._options.get("backend", "native") == "native"
        return working_steps(self._make, self._probe, self._record.chunk, may_page)

    def run(self) -> exir.Program:
        failures: list[ExportError] = []
        for step in self.steps():
            try:
                program = self._export(step)
            except ExportError as error:
                failures.append(error)
                if _is_of_quantizing(error):
                    break
                continue
            if failures or step.way.chunk == 1:
                loss = "reads a prompt token by token" if step.way.chunk == 1 else "takes one sequence at a time"
                cause = f", since a quicker form failed: {failures[0]}" if failures else ""
                logging.getLogger("rushlight").warning("%s %s%s", type(self._model).__name__, loss, cause)
            return program
        raise failures[0]

    def _make(self, way: Way) -> Step:
        rest = way, self._record.context, self._rope
        if self._source is not None:
            return EncoderDecoderStep(self._model, self._encoding, self._start, *rest)
        return (BatchingStep if way.has_pages else Step)(self._model, self._probe, *rest)

    def _export(self, step: Step) -> exir.Program:
        options, source, mode = dict(self._options), self._source, self._options.get("quantize")
        kind = "pages" if step.way.has_pages else "recurrent" if step.cache.is_recurrent else "positions"
        rounds = step.way.has_pages and mode in _ROUNDS_CACHE
        record = dataclasses.replace(self._record, chunk=step.way.chunk, cache=kind, rounds_cache=rounds)
        tokenizer_json = self._tokenizer.backend_tokenizer.to_str()
        options["metadata"] = {**(options.get("metadata") or {}), **record.to_metadata(tokenizer_json)}
        if isinstance(mode, str) and mode in TEXTS and options.get("calibration") is None:
            options["calibration"] = self._calibration(TEXTS[mode], step.way.chunk)
        kept = options.get("keep_float") or ()
        if mode is not None and isinstance(kept, list | tuple):
            options["keep_float"] = [*kept, *_position_biases(self._model)]
        inputs: Any = self._probe.ids[:, : step.way.chunk], torch.tensor(0)
        sizes: Any = _up_to(step.way.chunk), None
        if source is not None:
            inputs = {"encode": (source,), "forward": inputs}
            sizes = {"encode": (None if source.is_floating_point() else _up_to(record.context),), "forward": sizes}
        program = exir.export(step, inputs, dynamic_shapes=sizes, **options)
        if kind == "recurrent" and mode is None and source is None and options.get("verify", True):
            # Verification makes up its own positions, of which this file takes only 0.
            check_logits(runtime.load(program.buffer), step, self._probe)
        return program

    def _calibration(self, count: int, length: int) -> Any:
        if self._source is None:
            return own_calibration(self._model, self._usable_ids, count, length)
        if self._source.is_floating_point():
            return None
        return prose_calibration(self._tokenizer, self._record.decoder_start, count, length)
