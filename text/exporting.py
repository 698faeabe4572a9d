"""Exports a Hugging Face language model through the ordinary exporter, with a cache and its tokenizer."""

import copy
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from rushlight import exir, runtime
from rushlight.errors import ExportError
from rushlight.text import pretrained, rope
from rushlight.text.batching import BatchingStep
from rushlight.text.calibration import TEXTS, own_calibration, prose_calibration
from rushlight.text.describing import describe
from rushlight.text.encoders import EncoderDecoderStep, Encoding, example_source
from rushlight.text.prompts import decoder_start
from rushlight.text.record import Record
from rushlight.text.steps import Probe, Step, Way, check_logits, probe_of, working_steps

_DEFAULT_CONTEXT = 2048
# Long enough to keep the matrix products at their peak, and short enough to keep activations in the caches.
_CHUNK = 128
_PROBE_LENGTH = 12
# The modes that lose far more in each layer than a cache of 16 bits does.
_ROUNDS_CACHE = "int8", "int8-static", "int4"
# What configs call the most tokens that a model, or its decoder, takes.
_LIMITS = "max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings", "max_seq_len"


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
    context = _checked_context(context, model.config)
    job = _Job(model, tokenizer, _with_settings(model.generation_config, settings), context, options)
    try:
        return job.run()
    except ExportError as error:
        raise ExportError(f"{type(model).__name__} can't be exported for generation: {error}") from error


def _checked_context(context: int | None, config: Any) -> int:
    config = config if config.is_encoder_decoder and _limit_of(config) else config.get_text_config(decoder=True)
    limit = rope.longest_context(config, _limit_of(config))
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


def _with_settings(config: Any, settings: Mapping[str, Any] | None) -> Any:
    if not isinstance(settings, Mapping | None):
        raise ExportError(f'expected settings such as {{"num_beams": 1}}, got {settings!r:.80}')
    config = copy.deepcopy(config)
    # Whisper reads these two, but its config need not have them.
    known = {*vars(config), *(("language", "task") if hasattr(config, "no_timestamps_token_id") else ())}
    for name, value in (settings or {}).items():
        if name not in known:
            raise ExportError(f"settings has {name!r}, which is no field of the model's generation config")
        setattr(config, name, value)
    return config


def _up_to(most: int) -> dict[int, Any] | None:
    return {1: torch.export.Dim.AUTO(min=1, max=most)} if most > 1 else None


@dataclass
class _Job:
    model: Any
    tokenizer: Any
    generation: Any  # The model's generation config.
    context: int
    options: dict[str, Any]

    def run(self) -> exir.Program:
        chunk = min(_CHUNK, self.context)
        record = describe(self.generation, self.tokenizer, self.context, chunk)
        try:
            make, probe, source = self._probe()
        except Exception as error:
            raise ExportError(str(error) or repr(error)) from error
        failures: list[ExportError] = []
        may_page = source is None and self.options.get("backend", "native") == "native"
        for step in working_steps(make, probe, chunk, may_page):
            try:
                program = self._export(step, probe, source, record)
            except ExportError as error:
                failures.append(error)
                if self.options.get("calibration") is not None:  # It suits only the first step, and may be spent.
                    break
                continue
            if step.way.chunk == 1:
                reason = f": {failures[0]}" if failures else ""
                message = "%s reads prompts a token at a time, since its code can't be exported for more%s"
                logging.getLogger("rushlight").warning(message, type(self.model).__name__, reason)
            return program
        raise failures[0]

    @property
    def _vocabulary(self) -> int:
        """How many ids `forward` takes."""
        decoder = self.model.get_decoder() if self.model.config.is_encoder_decoder else self.model
        return int((getattr(decoder, "embed_tokens", None) or self.model.get_input_embeddings()).weight.shape[0])

    def _probe(self) -> tuple[Callable[[Way], Step], Probe, Tensor | None]:
        """What makes a step, what that must give, and an example for `encode` if it has that method."""
        varying = rope.VaryingRope(self.model, self.context)
        size, generator = (1, min(_PROBE_LENGTH, varying.threshold or self.context)), torch.Generator().manual_seed(0)
        ids = torch.randint(min(self._vocabulary, len(self.tokenizer)), size, generator=generator)
        if not self.model.config.is_encoder_decoder:
            probe = probe_of(self.model, ids)

            def make_step(way: Way) -> Step:
                return (BatchingStep if way.has_pages else Step)(self.model, probe, way, self.context, varying)

            return make_step, probe, None
        source = example_source(self.model, ids.flip(1) % self.model.get_input_embeddings().weight.shape[0])
        encoding, start = Encoding(self.model, source, ids), decoder_start(self.generation)
        make = functools.partial(EncoderDecoderStep, self.model, encoding, start, self.context, context=self.context)
        return make, encoding.probe, source

    def _export(self, step: Step, probe: Probe, source: Tensor | None, record: Record) -> exir.Program:
        chunk, options = step.way.chunk, dict(self.options)
        record = dataclasses.replace(
            record,
            chunk=chunk,
            vocabulary=self._vocabulary,
            cache="pages" if step.way.has_pages else "recurrent" if step.cache.is_recurrent else "positions",
            rounds_cache=step.way.has_pages and options.get("quantize") in _ROUNDS_CACHE,
            rope_rule=step.rope.rule,
            rope_threshold=step.rope.threshold,
            decoder_start=[] if source is None else decoder_start(self.generation).tokens,
        )
        tokenizer_json = self.tokenizer.backend_tokenizer.to_str()
        options["metadata"] = {**(options.get("metadata") or {}), **record.to_metadata(tokenizer_json)}
        if isinstance(mode := options.get("quantize"), str) and mode in TEXTS and options.get("calibration") is None:
            options["calibration"] = self._calibration(TEXTS[mode], chunk, source)
        inputs: Any = probe.ids[:, :chunk], torch.tensor(0)
        sizes: Any = _up_to(chunk), None
        if source is not None:
            inputs = {"encode": (source,), "forward": inputs}
            sizes = {"encode": (None if source.is_floating_point() else _up_to(self.context),), "forward": sizes}
        program = exir.export(step, inputs, dynamic_shapes=sizes, **options)
        if step.cache.is_recurrent and mode is None and source is None and options.get("verify", True):
            # Verification makes up its own positions, of which this file takes only 0.
            check_logits(runtime.load(program.buffer), step, probe)
        return program

    def _calibration(self, count: int, length: int, source: Tensor | None) -> Any:
        if source is None:
            return own_calibration(self.model, min(self._vocabulary, len(self.tokenizer)), count, length)
        if source.is_floating_point():
            return None
        return prose_calibration(self.tokenizer, decoder_start(self.generation).tokens, count, length)
