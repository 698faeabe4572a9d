"""The tokens that the answer of a model with an encoder starts from."""

from dataclasses import dataclass, field
from typing import Any

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from rushlight.errors import ExportError


@dataclass(frozen=True)
class DecoderStart:
    tokens: list[int]
    # If there are any, `encode` takes the likeliest of them, and the first token stands for it in the second place.
    languages: list[int] = field(default_factory=list)


def decoder_start(config: Any) -> DecoderStart:
    """From a generation config, as transformers has it."""
    first = config.bos_token_id if config.decoder_start_token_id is None else config.decoder_start_token_id
    if not isinstance(first, int) or first < 0:
        raise ExportError(f"in generation_config.json, expected decoder_start_token_id to be a token id, got {first!r}")
    if getattr(config, "no_timestamps_token_id", None) is None:
        return DecoderStart([first])
    return _of_whisper(config, first)


def _of_whisper(config: Any, first: int) -> DecoderStart:
    languages, tasks = (getattr(config, name, None) or {} for name in ("lang_to_id", "task_to_id"))
    language, task = (getattr(config, name, None) for name in ("language", "task"))
    if getattr(config, "return_timestamps", False):
        raise ExportError(
            'generation_config.json asks for timestamps: export with settings={"return_timestamps": False}'
        )
    forced = getattr(config, "forced_decoder_ids", None) if language is None and task is None else None
    second, *rest = [token for _, token in forced or ()] or [None]
    if language is not None:
        name = str(language).lower()
        second = _look_up("language", languages, name, f"<|{TO_LANGUAGE_CODE.get(name, name)}|>")
    if task is not None or language is not None:
        rest = [_look_up("task", tasks, str(task or "transcribe"))]
    detects = second is None and bool(languages)
    tokens = [token for token in (first, first if detects else second, *rest) if token is not None]
    if tokens[-1] != config.no_timestamps_token_id:
        tokens.append(config.no_timestamps_token_id)
    return DecoderStart(tokens, sorted(languages.values()) if detects else [])


def _look_up(what: str, tokens: dict[str, int], *names: str) -> int:
    for name in names:
        if name in tokens:
            return tokens[name]
    raise ExportError(f"this model has no {what} {names[0]!r}; it has {', '.join(sorted(tokens)) or 'none to choose'}")
