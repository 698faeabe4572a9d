"""`rushlight generate`: one answer, or a conversation."""

import errno
import io
import json
import sys
import threading
from collections.abc import Callable
from typing import Any

from rushlight import text
from rushlight.errors import RunError
from rushlight.sdk.cli.messages import say
from rushlight.sdk.report.document import printable

_PATIENCE_SECONDS = 1
_WAITING = "waiting for the standard input to end, since its text goes before the prompt; for none, add < /dev/null"


def answer(model: text.LanguageModel, prompt: Any, options: dict[str, Any], as_json: bool) -> str:
    generation = model.generate(prompt, **options)
    for piece in generation:
        if not as_json:
            print(_for_terminal(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    print(json.dumps(_report(generation)) if as_json else "", flush=True)
    if generation.finish_reason == "context":
        say(f"the answer ends here, since the context of {model.context} tokens is full")
    return generation.text


def converse(model: text.LanguageModel, options: dict[str, Any], as_json: bool) -> None:
    """Each line is a turn. A model with no chat template continues each line by itself."""
    model.generate([0], **options)  # Computes nothing, and refuses a wrong option before the user has typed.
    _expect_utf8()
    messages: list[dict[str, str]] = []
    while line := _read_line():
        if not line.strip():
            continue
        line = line.removesuffix("\n")
        messages.append({"role": "user", "content": line})
        try:
            reply = answer(model, messages if model.has_chat_template else line, options, as_json)
            messages.append({"role": "assistant", "content": reply})
        except RunError as error:
            if not sys.stdin.isatty():
                raise
            say(f"error: {error}. The next line starts a new conversation")
            messages.clear()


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
    return {
        "text": generation.text,
        "token_ids": generation.token_ids,
        "prompt_token_ids": generation.prompt_ids,
        "reused_tokens": generation.reused_tokens,
        "finish_reason": generation.finish_reason,
        "prefill_tokens_per_second": generation.prefill_speed,
        "decode_tokens_per_second": generation.decode_speed,
    }
