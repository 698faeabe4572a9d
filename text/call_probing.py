"""Learns how a model writes tool calls, from how its chat template shows some that are made up."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rushlight.errors import RunError
from rushlight.text import template
from rushlight.text.call_arguments import QuotedReader, Reader, TaggedReader, read_json, read_python
from rushlight.text.call_formats import MARKER, Call, CallFormat, NamedCall, ObjectCall
from rushlight.text.record import Record
from rushlight.text.tokens import Vocabulary

_NAMES, _IDS = ("probe_first", "probe_second"), ("probeid01", "probeid02")
_ARGUMENTS = {"probe_a": "ProbeA", "probe_b": "ProbeB", "probe_c": 73195}
_PROPERTIES = {
    key: {"type": "string" if isinstance(value, str) else "integer", "description": "Probe."}
    for key, value in _ARGUMENTS.items()
}
_SCHEMAS = {name: {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES)} for name in _NAMES}
_QUESTION = {"role": "user", "content": "Probe?"}
_ONE, _TWO = [(_NAMES[0], _ARGUMENTS)], [(name, _ARGUMENTS) for name in _NAMES]
# What was learned from those must also read this.
_TEST = [(_NAMES[1], {"probe_a": "1 <\n2", "probe_b": "3", "probe_d": [True, {"e": 0.5}]})]
_LEXEME = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]|\w+|\s+|.", re.DOTALL)


def call_format(record: Record, vocabulary: Vocabulary) -> CallFormat:
    prompt = _render(record, [_QUESTION])
    if _NAMES[0] not in prompt:
        raise RunError("this model's chat template ignores tools")
    spell = None if _shown(record, vocabulary, _ONE) else _unshown_format(prompt, vocabulary)
    one, two, test = (spell(calls) if spell else _shown(record, vocabulary, calls) for calls in (_ONE, _TWO, _TEST))
    is_harmony = one.lstrip().startswith("to=functions.")
    markers = _Markers(vocabulary, "".join([one, two, *_HARMONY_TOKENS * is_harmony]))
    one, two, test = map(markers.mark, (one, two, test))
    for form in [_harmony(markers)] if is_harmony else _candidates(two or one, markers):
        if _calls_in(test, form) == _TEST and (not two or _calls_in(two, form) == _TWO):
            return replace(form, spell=spell)
    raise RunError("this model's chat template takes tools, but how the model writes a call can't be told from it")


def _render(record: Record, messages: list[dict[str, Any]], **variables: Any) -> str:
    functions = [{"name": name, "description": "Probe.", "parameters": _SCHEMAS[name]} for name in _NAMES]
    tools = [{"type": "function", "function": function} for function in functions]
    return template.render(record, template.Chat(messages, {"tools": tools, **variables}))


def _shown(record: Record, vocabulary: Vocabulary, calls: list[Call]) -> str:
    """What the model would write for these calls. Nothing if the template refuses or drops any."""

    def turn(**fields: Any) -> list[str]:
        text = _render(record, [_QUESTION, {"role": "assistant", **fields}], add_generation_prompt=False)
        return _LEXEME.findall(text.rpartition(_QUESTION["content"])[2])

    tool_calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for (name, arguments), id_ in zip(calls, _IDS, strict=False)
    ]
    try:
        words, shown = turn(content="ProbeWords"), turn(content="", tool_calls=tool_calls)
    except RunError:
        return ""
    shown = shown[_shared(words, shown) :]
    text = "".join(shown[: len(shown) - _shared(words[::-1], shown[::-1])]).rpartition("</think>")[2]
    for name, token in vocabulary.added.items():
        if name and token in record.stop_tokens:
            text = text.partition(name)[0]
    return text if calls[-1][0] in text else ""


def _shared(first: list[str], second: list[str]) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (these are no paths)


def _spell_hermes(calls: Sequence[Call]) -> str:
    objects = (json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False) for name, arguments in calls)
    return "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in objects)


def _spell_lfm(calls: Sequence[Call]) -> str:
    def spell(arguments: dict[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())

    return f"<|tool_call_start|>[{', '.join(f'{name}({spell(given)})' for name, given in calls)}]<|tool_call_end|>"


def _unshown_format(prompt: str, vocabulary: Vocabulary) -> Callable[[Sequence[Call]], str] | None:
    """Some templates offer tools and show no calls, as SmolLM3's and LFM2's."""
    if re.search(r'<tool_call>\s*\{"name"', prompt):
        return _spell_hermes
    return _spell_lfm if "<|tool_call_start|>" in vocabulary.added else None


class _Markers:
    def __init__(self, vocabulary: Vocabulary, text: str) -> None:
        names = sorted((name for name in vocabulary.special if len(name) > 1 and name in text), key=len, reverse=True)
        self._by_name = dict(zip(names, map(chr, range(0xD800, 0xE000)), strict=False))
        self.by_id = {vocabulary.added[name]: marker for name, marker in self._by_name.items()}

    def mark(self, text: str) -> str:
        for name, marker in self._by_name.items():
            text = text.replace(name, marker)
        return text


def _calls_in(sample: str, form: CallFormat) -> list[Call]:
    start = form.find(sample, 0)
    found = None if start is None else form.parse(sample, start, _SCHEMAS)
    return found[0] if found else []


def _candidates(sample: str, markers: _Markers) -> Iterator[CallFormat]:
    for learn in _as_object, _as_json, _as_python, _as_quoted, _as_tagged:
        with contextlib.suppress(ValueError, RecursionError):
            start, read_call = learn(sample, _NAMES[0])
            end = last = read_call(sample, start, _SCHEMAS)[1]
            separator = r"\s*[,;]?"
            if _NAMES[1] in sample:
                second = learn(sample, _NAMES[1])[0]
                separator, last = _loosely(sample[end:second]), read_call(sample, second, _SCHEMAS)[1]
            opening = sample[:start].strip()
            is_bare = re.search(rf"\w|{MARKER}", opening) is None
            first = re.match(rf"{MARKER}|<[^<>\s]+>|\[[A-Z_]+\]|\S+", opening or sample[start])
            if first and (opening or first[0] == "{"):
                before, between, after = map(re.compile, (_loosely(opening), separator, _loosely(sample[last:])))
                yield CallFormat(markers.by_id, (first[0],), is_bare, before, between, after, read_call)


def _loosely(text: str) -> str:
    """A pattern for fixed text, with any spacing, and with any id or number of a call."""
    parts = (part for part in _LEXEME.findall(text) if not part.isspace())
    return "".join(r"\s*" + (r"[\w.:-]+" if p in _IDS else r"\d+" if p.isdigit() else re.escape(p)) for p in parts)


# Each of these takes a sample and a tool's name. It gives where that call starts and its reader, or raises ValueError.


def _as_object(sample: str, name: str) -> tuple[int, ObjectCall]:
    start = sample.rindex("{", 0, sample.rindex(name))
    fields = read_json(sample, start, {})[0]
    keys, values = list(fields), list(fields.values())
    return start, ObjectCall(keys[values.index(name)], keys[values.index(_ARGUMENTS)])


def _bracketed(sample: str, name: str, bracket: str, read: Reader) -> tuple[int, NamedCall]:
    start = sample.rindex(name)
    middle = sample[start + len(name) : sample.rindex(bracket, start, sample.index("probe_a", start))]
    return start, NamedCall(_loosely(middle), read)


def _as_json(sample: str, name: str) -> tuple[int, NamedCall]:
    return _bracketed(sample, name, "{", read_json)


def _as_python(sample: str, name: str) -> tuple[int, NamedCall]:
    return _bracketed(sample, name, "(", read_python)


def _as_quoted(sample: str, name: str) -> tuple[int, NamedCall]:
    if not (quote := re.search(r"probe_a:\s*(\S+?)ProbeA", sample)):
        raise ValueError("no quotation mark")
    return _bracketed(sample, name, "{", QuotedReader(quote[1]))


def _as_tagged(sample: str, name: str) -> tuple[int, NamedCall]:
    start = sample.rindex(name)
    parts = re.split(rf"{name}|probe_[abc]|Probe[AB]|{_ARGUMENTS['probe_c']}", sample[start:])
    _, first, before_text, between, _, _, before_number, *_ = parts
    # What comes before each name is what the text before the first one shares with that before the second.
    lexemes = _LEXEME.findall(first)
    size = len("".join(lexemes[len(lexemes) - _shared(lexemes[::-1], _LEXEME.findall(between)[::-1]) :]))
    middle, opening, closing = first[: len(first) - size], first[len(first) - size :], between[: len(between) - size]
    if not opening.strip() or not closing.strip():
        raise ValueError("no tags")
    # A value keeps its own spacing, so only the template's is taken off.
    before = "|".join(f"{_loosely(text)}(?:{text[len(text.rstrip()) :]})?" for text in (before_text, before_number))
    after = f"(?:{closing[: -len(closing.lstrip())]})?" + _loosely(closing).removeprefix(r"\s*")
    argument = re.compile(rf"{_loosely(opening)}\s*([^<>\n]+?)(?:{before})(.*?){after}", re.DOTALL)
    return start, NamedCall(_loosely(middle), TaggedReader(argument))


_HARMONY_TOKENS = "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"


def _harmony(markers: _Markers) -> CallFormat:
    """gpt-oss may name the tool before the channel or after it, and its template shows only one way."""
    start, channel, constrain, message, end = map(markers.mark, _HARMONY_TOKENS)
    turns, channels = (f"{start}assistant", ""), ("", f"{channel}commentary", f"{channel}analysis")
    triggers = *(f"{turn}{name} to=functions." for turn in turns for name in channels), "to=functions."
    opening = "|".join(map(re.escape, triggers))
    read_call = NamedCall(rf"(?:[\w\s]|{re.escape(channel)}|{re.escape(constrain)})*{re.escape(message)}", read_json)
    separator = re.compile(rf"\s*{re.escape(end)}(?:{opening})")
    return CallFormat(markers.by_id, triggers, False, re.compile(opening), separator, re.compile(""), read_call)
