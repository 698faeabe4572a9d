"""`rushlight generate`: one answer, or a conversation."""

import errno
import io
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from rushlight import text
from rushlight.errors import RunError
from rushlight.sdk.cli.messages import say
from rushlight.sdk.report.document import printable

_PATIENCE_SECONDS = 1
_WAITING = f"waiting for the standard input to end, since its text goes before the prompt; for none, add < {os.devnull}"


def answer_once(
    model: text.LanguageModel, system: str | None, prompt: str, options: dict[str, Any], as_json: bool
) -> None:
    opening = _opening(model, system)
    _answer(model, [*opening, {"role": "user", "content": prompt}] if opening else prompt, options, as_json)


def converse(model: text.LanguageModel, system: str | None, options: dict[str, Any], as_json: bool) -> None:
    """Each line is a turn. A model with no chat template continues each line by itself."""
    opening = _opening(model, system)
    # This computes nothing, and refuses a wrong option before the user has typed.
    sample: Any = [*opening, {"role": "user", "content": "?"}] if opening else "?"
    model.generate(sample, **dict[str, Any](options, max_tokens=0)).close()
    _expect_utf8()
    turns: list[dict[str, str]] = []
    while line := _read_line():
        if not line.strip():
            continue
        line = line.removesuffix("\n")
        try:
            if model.has_chat_template:
                turns = _latest_turns(model, opening, [*turns, {"role": "user", "content": line}], options)
                turns.append(_answer(model, opening + turns, options, as_json).message)
            else:
                _answer(model, line, options, as_json)
        except RunError as error:
            if not sys.stdin.isatty():
                raise
            say(f"error: {error}. The next line starts a new conversation")
            turns = []


def _opening(model: text.LanguageModel, system: str | None) -> list[dict[str, str]]:
    if system is not None and not model.has_chat_template:
        raise RunError("--system is for a chat template, and this model has none")
    return [] if system is None else [{"role": "system", "content": system}]


def _latest_turns(
    model: text.LanguageModel, opening: list[dict[str, str]], turns: list[dict[str, str]], options: dict[str, Any]
) -> list[dict[str, str]]:
    """Drops the oldest questions with their answers, until the next answer has room."""
    limit = options.get("max_tokens")
    room = model.context // 4 if limit is None else min(limit, model.context // 2)
    for first in range(0, len(turns), 2):
        ids = model.tokenize(opening + turns[first:], template_variables=options.get("template_variables"))
        if len(ids) + room <= model.context:
            break
    if first:
        say(f"the context of {model.context} tokens is nearly full, so the oldest {first} messages are dropped")
    return turns[first:]


def _answer(model: text.LanguageModel, prompt: Any, options: dict[str, Any], as_json: bool) -> text.Generation:
    with model.generate(prompt, **options) as generation:
        for piece in generation:
            if not as_json:
                print(_for_terminal(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    if as_json:
        print(json.dumps(_report(generation)), flush=True)
    else:
        calls = [json.dumps(call["function"]) for call in generation.tool_calls]
        print(*[""] * bool(generation.text), *calls, sep="\n", flush=True)
    if generation.finish_reason == "context":
        say(f"the answer ends here, since the context of {model.context} tokens is full")
    elif generation.finish_reason == "max_tokens" and options.get("json_schema") is not None:
        say("the JSON may be incomplete, since the answer reached its most tokens")
    return generation


def with_piped_text(prompt: str) -> str:
    """A document on the standard input goes first, so that the prompt can ask about it."""
    if sys.stdin.isatty() or not sys.stdin.readable():
        return prompt
    _expect_utf8()
    note = threading.Timer(_PATIENCE_SECONDS, say, [_WAITING])
    note.start()
    try:
        document = _read(sys.stdin.read).rstrip("\n")
    finally:
        note.cancel()
    return "\n\n".join(filter(None, [document, prompt]))


def _expect_utf8() -> None:
    """The locale tells what a terminal sends, but not what a file holds."""
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8", errors="strict")


def _read_line() -> str:
    if sys.stdin.isatty():
        print("> ", end="", file=sys.stderr, flush=True)
    return _read(sys.stdin.readline)


def _read(source: Callable[[], str]) -> str:
    try:
        content = source()
    except OSError as error:
        if error.errno != errno.EBADF:  # nohup leaves an input that can't be read.
            raise
        return ""
    except UnicodeDecodeError as error:
        raise RunError(f"the input is not {error.encoding} text ({error.reason}): save it as UTF-8") from None
    if "\0" in content:
        raise RunError("the input has NUL characters, as UTF-16 and binary files do: save it as UTF-8")
    return content.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _for_terminal(piece: str) -> str:
    """A model's words must not move the cursor or set the title."""
    return "".join(character if character in "\n\t" else printable(character) for character in piece)


def _report(generation: text.Generation) -> dict[str, Any]:
    logprobs = {} if generation.logprobs is None else {"logprobs": [each._asdict() for each in generation.logprobs]}
    return {
        "text": generation.text,
        "tool_calls": generation.tool_calls,
        "token_ids": generation.token_ids,
        "prompt_token_ids": generation.prompt_ids,
        "reused_tokens": generation.reused_tokens,
        "finish_reason": generation.finish_reason,
        "prefill_tokens_per_second": generation.prefill_speed,
        "decode_tokens_per_second": generation.decode_speed,
        **logprobs,
    }
