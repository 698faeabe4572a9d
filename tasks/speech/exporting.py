"""Exports Whisper as any model with an encoder, and records what goes before and after it."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from rushlight import exir
from rushlight.errors import ExportError
from rushlight.tasks.record import to_metadata
from rushlight.tasks.speech.record import Record, read_record
from rushlight.text import pretrained
from rushlight.text.exporting import apply_settings, export_own
from rushlight.text.prompts import decoder_start

# Whisper's own, for a model that states none.
_NO_SPEECH_THRESHOLD, _LOGPROB_THRESHOLD = 0.6, -1.0
# An English-only model has one token fewer. Its tokenizer names the languages all the same.
_MULTILINGUAL_VOCABULARY = 51865
# What generating text can apply, or passes over, and transcribing can't; and the value at which each does nothing.
_REFUSED = {
    **dict.fromkeys(["no_repeat_ngram_size", "min_length", "min_new_tokens", "condition_on_prev_tokens"], 0),
    **dict.fromkeys(["bad_words_ids", "sequence_bias", "stop_strings", "forced_bos_token_id", "forced_eos_token_id"]),
    "repetition_penalty": 1,
}


def export(
    source: Any,
    *,
    tokenizer: Any = None,
    feature_extractor: Any = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> exir.Program:
    model, tokenizer = pretrained.load(source, tokenizer)
    if model.config.model_type != "whisper":
        raise ExportError(f"{type(model).__name__} can't transcribe: of models for speech, only Whisper is exported")
    own = source if isinstance(source, str | os.PathLike) else model.name_or_path or None
    extractor = _extractor(own if feature_extractor is None else feature_extractor)
    config = model.generation_config
    apply_settings(config, settings)
    for name, neutral in _REFUSED.items():
        if (value := getattr(config, name, None)) not in (None, neutral):
            raise ExportError(
                f"generation_config.json sets {name} to {value!r:.80}, which transcribing can't apply: to go without "
                f'it, export with settings={{"{name}": None}}, or --setting {name}=null'
            )
    _complete(config, model.config, tokenizer.get_vocab())
    try:
        fields = dataclasses.asdict(_record(model.config, config, extractor))
        read_record(fields, model.config.vocab_size, (1, model.config.num_mel_bins, extractor.nb_max_frames))
    except (ValueError, TypeError, LookupError) as error:
        raise ExportError(f"the model's generation config and feature extractor don't suit it: {error}") from None
    metadata = {**(options.get("metadata") or {}), **to_metadata("transcribe", **fields)}
    return export_own(model, tokenizer, fields["context"], options | {"metadata": metadata})


def _extractor(source: Any) -> Any:
    if source is None:
        raise ExportError("this model was not loaded from a name or a folder: give feature_extractor=")
    if isinstance(source, str | os.PathLike):
        with pretrained.reading(os.fsdecode(source), "feature extractor") as files:
            source = transformers.AutoFeatureExtractor.from_pretrained(files, trust_remote_code=False)
    if type(source) is not transformers.WhisperFeatureExtractor:
        raise ExportError(f"expected a WhisperFeatureExtractor, its name or its folder, got {type(source).__name__}")
    for name, usual in {"dither": 0, "padding_value": 0, "padding_side": "right"}.items():
        if (value := getattr(source, name)) != usual:
            raise ExportError(f"the feature extractor sets {name} to {value!r}, which rushlight can't reproduce")
    return source


def _complete(config: Any, sizes: Any, vocabulary: dict[str, int]) -> None:
    """Models that were tuned with early releases of transformers leave these tokens to their tokenizers."""

    def stated(name: str) -> Any:
        return getattr(config, name, None)

    for name, token in {"no_timestamps_token_id": "<|notimestamps|>", "prev_sot_token_id": "<|startofprev|>"}.items():
        if stated(name) is None and token not in vocabulary:
            raise ExportError(f"generation_config.json has no {name}, and the tokenizer has no {token}")
        setattr(config, name, stated(name) or vocabulary[token])
    is_multilingual = stated("is_multilingual")
    if is_multilingual is None:
        is_multilingual = bool(stated("lang_to_id")) or sizes.vocab_size >= _MULTILINGUAL_VOCABULARY
    if is_multilingual:
        languages, tasks = (f"<|{code}|>" for code in LANGUAGES), ("transcribe", "translate")
        config.lang_to_id = stated("lang_to_id") or {name: vocabulary[name] for name in languages if name in vocabulary}
        config.task_to_id = stated("task_to_id") or {task: vocabulary.get(f"<|{task}|>") for task in tasks}
    elif stated("task") == "translate" or str(stated("language") or "en").lower() not in ("en", "<|en|>", "english"):
        raise ExportError("this model knows only English, so it takes no other language, and can't translate")
    else:
        config.lang_to_id = config.task_to_id = config.language = config.task = None
    config.forced_decoder_ids = stated("forced_decoder_ids") or getattr(sizes, "forced_decoder_ids", None)
    config.return_timestamps = False  # Each call chooses.


def _record(sizes: Any, config: Any, extractor: Any) -> Record:
    def stated(name: str, default: Any) -> Any:
        return default if (value := getattr(config, name, None)) is None else value

    if extractor.nb_max_frames != 2 * sizes.max_source_positions:
        raise ValueError(f"it reads {2 * sizes.max_source_positions} frames, not {extractor.nb_max_frames}")
    if (added := sizes.vocab_size - config.no_timestamps_token_id - sizes.max_source_positions - 2) > 0:
        raise ValueError(f"it has {added} tokens after its timestamps, which would be taken for times")
    start, tasks = decoder_start(config).tokens, stated("task_to_id", {})
    languages = {name.strip("<|>"): token for name, token in stated("lang_to_id", {}).items()}
    codes = languages.keys() or {"en"}
    names = {LANGUAGES.get(code, code): code for code in codes}
    (end,) = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    return Record(
        rate=extractor.sampling_rate,
        hop=extractor.hop_length,
        fft=extractor.n_fft,
        window=extractor.nb_max_frames,
        filters=extractor.mel_filters.T.astype("float32").tolist(),
        context=sizes.max_target_positions,
        start=start[0],
        end=end,
        previous=config.prev_sot_token_id,
        no_timestamps=config.no_timestamps_token_id,
        suppress=list(stated("suppress_tokens", [])),
        suppress_first=list(stated("begin_suppress_tokens", [])),
        languages=languages,
        tasks=tasks,
        names=names | {name: code for name, code in TO_LANGUAGE_CODE.items() if code in codes},
        language=next((code for code in languages if languages[code] in start), None) if languages else "en",
        translates=tasks.get("translate") in start,
        latest_start=stated("max_initial_timestamp_index", sizes.max_source_positions),
        no_speech_threshold=stated("no_speech_threshold", _NO_SPEECH_THRESHOLD),
        logprob_threshold=stated("logprob_threshold", _LOGPROB_THRESHOLD),
    )
