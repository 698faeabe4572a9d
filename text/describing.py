"""Makes a file's record from a model's tokenizer and generation config, and refuses what the record can't say."""

import dataclasses
from typing import Any

import jinja2
import transformers

from rushlight.errors import ExportError, RunError
from rushlight.text.chat import ChatEncoder
from rushlight.text.record import Record
from rushlight.text.settings import Settings, is_count, is_valid
from rushlight.text.stopping import sort_stops
from rushlight.text.template import Chat
from rushlight.text.tokens import Vocabulary

_APPLIED = {field.name for field in dataclasses.fields(Settings)}
# These are applied in another way, or don't change which tokens one beam takes.
_PASSED_OVER = {
    *("do_sample", "eos_token_id", "bos_token_id", "pad_token_id", "decoder_start_token_id", "num_return_sequences"),
    *("early_stopping", "length_penalty", "low_memory", "renormalize_logits", "remove_invalid_values"),
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "prefill_chunk_size"),
    *("compile_config", "disable_compile", "continuous_batching_config", "transformers_version"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold", "use_mtp"),
    *("assistant_lookbehind", "target_lookbehind", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
}
# The values at which other fields do nothing, besides None.
_NEUTRAL = {
    **dict.fromkeys(["num_beams", "num_beam_groups", "typical_p", "guidance_scale"], 1),
    **dict.fromkeys(["epsilon_cutoff", "eta_cutoff", "diversity_penalty", "penalty_alpha"], 0),
    **dict.fromkeys(["token_healing", "is_assistant"], False),
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
}
_SAMPLING = {"temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}
_SAMPLE = "Hello, wide  world!\n1 + 22 = 23, naïve 世界"


def describe(config: Any, tokenizer: Any, context: int, chunk: int) -> Record:
    ends = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    if not all(token is None or is_count(token) for token in ends):
        raise ExportError(f"in generation_config.json, expected eos_token_id to be token ids, got {ends!r}")
    record = Record(
        context=context,
        chunk=chunk,
        stop_tokens=sorted({token for token in [*ends, tokenizer.eos_token_id] if token is not None}),
        chat_template=_chat_template(tokenizer),
        tool_template=tokenizer.chat_template.get("tool_use", "") if isinstance(tokenizer.chat_template, dict) else "",
        special_tokens={name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)},
        control_tokens=list(getattr(tokenizer, "chat_control_tokens", None) or []),
        generation=_stated_settings(config),
    )
    vocabulary = Vocabulary(tokenizer.backend_tokenizer.to_str())
    try:
        sort_stops(record.generation.get("stop_strings", ()), record.stop_tokens, vocabulary)
    except RunError as error:
        raise ExportError(f"generation_config.json has stop_strings that can't be applied: {error}") from None
    _compare_tokens(record, vocabulary, tokenizer)
    return record


def _chat_template(tokenizer: Any) -> str:
    if isinstance(tokenizer.chat_template, dict) and "default" not in tokenizer.chat_template:
        raise ExportError(f"none of the chat templates {list(tokenizer.chat_template)} is named default")
    return str(tokenizer.get_chat_template()) if tokenizer.chat_template else ""


def _stated_settings(config: Any) -> dict[str, Any]:
    # A field that transformers does not know does nothing there either.
    known = [name for name in vars(transformers.GenerationConfig()) if not name.startswith("_")]
    stated = {name: value for name in known if (value := getattr(config, name, None)) is not None}
    if not isinstance(samples := stated.get("do_sample", True), bool):
        raise ExportError(f"in generation_config.json, expected do_sample to be true or false, got {samples!r}")
    if not samples:  # Transformers reads none of these. The usable ones serve a caller who gives a temperature.
        stated = {name: value for name, value in stated.items() if name not in _SAMPLING or is_valid(name, value)}
        stated["temperature"] = 0
    for name, value in stated.items():
        is_lossy = (name, value) == ("cache_implementation", "quantized")
        if is_lossy or (name not in _APPLIED | _PASSED_OVER and value != _NEUTRAL.get(name)):
            raise ExportError(
                f"generation_config.json sets {name} to {value!r}, which rushlight can't apply: "
                f'to generate without it, export with settings={{"{name}": None}}, or --setting {name}=null'
            )
    settings = {name: value for name, value in stated.items() if name in _APPLIED}
    if isinstance(settings.get("stop_strings"), str):
        settings["stop_strings"] = [settings["stop_strings"]]
    try:
        Settings(**settings)
    except RunError as error:
        raise ExportError(f"in generation_config.json, {error}") from None
    return settings


def _compare_tokens(record: Record, vocabulary: Vocabulary, tokenizer: Any) -> None:
    """The file has only tokenizer.json and the template, so a tokenizer's class or options must add nothing."""
    if record.chat_template:
        messages = [{"role": "user", "content": _SAMPLE}]
        try:
            expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        except jinja2.TemplateSyntaxError as error:
            raise ExportError(f"the chat template has a syntax error on line {error.lineno}: {error}") from None
        except Exception:  # It may want a system message, or content in parts.
            return
        try:
            ids = ChatEncoder(record, vocabulary).encode(Chat(messages))
        except RunError as error:
            raise ExportError(str(error)) from None
    else:
        text = _SAMPLE + (tokenizer.eos_token or "")
        ids, expected = vocabulary.encode(text, add_special_tokens=True), tokenizer(text).input_ids
    if ids != expected:
        raise ExportError(f"{type(tokenizer).__name__} makes other tokens of a prompt than its tokenizer.json does")
