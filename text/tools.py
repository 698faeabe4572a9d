"""The tools that a model is offered, and its calls, which are taken out of the answer's text."""

import inspect
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.errors import RunError
from rushlight.text import template
from rushlight.text.call_formats import CallFormat, without_markers
from rushlight.text.tokens import has_items

THINK, _THOUGHT = "<think>", "</think>"


def as_tools(given: Any) -> list[dict[str, Any]]:
    """What a template sees of them."""
    if given is None:
        return []
    if isinstance(given, str | bytes | Mapping) or not has_items(given):
        raise RunError(f"expected a list of tools, got {type(given).__name__}")
    tools = [template.plain(_described(tool) if inspect.isroutine(tool) else tool) for tool in given]
    names = set()
    for index, tool in enumerate(tools):
        function = _function_of(tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name.strip():
            raise RunError(
                f'expected tools[{index}] to be a function, or {{"type": "function", "function": {{"name": ...}}}}'
            )
        parameters = function.get("parameters") or {}
        if not isinstance(parameters, dict) or not isinstance(parameters.get("properties", {}), dict):
            raise RunError(f"expected the parameters of the tool {name} to be the JSON Schema of an object")
        if name in names:
            raise RunError(f"two tools are called {name}")
        names.add(name)
    return tools


def _function_of(tool: dict[str, Any]) -> Any:
    return tool.get("function", tool)


def _described(function: Any) -> object:
    try:
        from transformers.utils.chat_template_utils import get_json_schema
    except ImportError:
        raise RunError(f"describing the function {function.__name__} needs transformers: give a dict instead") from None
    try:
        return get_json_schema(function)
    except Exception as error:
        raise RunError(f"the function {function.__name__} can't be described as a tool: {error}") from None


class CallFilter:
    """Passes text on up to where a call may start. The rest waits for the end, when its calls are taken out."""

    def __init__(self, form: CallFormat, tools: Sequence[dict[str, Any]], begun: str, is_thinking: bool) -> None:
        """`is_thinking` if the prompt has begun the model's thoughts for it."""
        functions = map(_function_of, tools)
        self._schemas = {each["name"]: each.get("parameters") or {} for each in functions}
        self._format, self.markers = form, form.markers
        self._held, self._is_at_start, self._is_in_call = "", True, False
        self._passed = [THINK] if is_thinking else []
        self._given = len(begun)  # So much of the text is the caller's own.
        self.add(begun)

    def add(self, piece: str) -> str:
        self._held += piece
        if self._is_in_call or (self._format.is_bare and not self._is_at_start):
            return self._pass_on(0 if self._is_in_call else len(self._held))
        start, self._is_in_call = self._possible_start()
        return self._pass_on(len(self._held[:start].rstrip()))

    def finish(self) -> tuple[str, list[dict[str, Any]]]:
        """The text that was held back, and the calls."""
        held, text, calls, end = self._held, "", [], 0
        passed = "".join(self._passed)
        was_cut_in_thought = passed.lstrip().startswith(THINK) and _THOUGHT not in passed + held
        at = 0 if self._is_in_call and not was_cut_in_thought else len(held)
        while (start := self._format.find(held, at)) is not None:
            if found := self._format.parse(held, start, self._schemas):
                text += held[max(end, self._given) : start].rstrip()
                calls += found[0]
                at = end = found[1]
            else:
                at = start + 1
            if self._format.is_bare:
                break
            if calls and self._ends_thoughts(held, at):  # Those calls were only being considered.
                text, calls, end = "", [], 0
        rest = held[max(end, self._given) :]
        text += "" if calls and rest.isspace() else rest
        return without_markers(text), [as_call(name, arguments) for name, arguments in calls]

    def _ends_thoughts(self, text: str, at: int) -> bool:
        return _THOUGHT in text[at : self._format.find(text, at)]

    def _possible_start(self) -> tuple[int, bool]:
        """Where a call may start, and whether its opening is complete."""
        held, triggers = self._held, self._format.triggers
        if self._format.is_bare:
            is_call = held.lstrip().startswith(triggers)
            is_open = is_call or any(trigger.startswith(held.lstrip()) for trigger in triggers)
            self._is_at_start = is_open
            return (0 if is_open else len(held)), is_call
        found = self._format.find(held, 0)
        tail = range(max(len(held) - max(map(len, triggers)), 0), len(held))
        begins = (at for at in tail if any(trigger.startswith(held[at:]) for trigger in triggers))
        return (next(begins, len(held)), False) if found is None else (found, True)

    def _pass_on(self, count: int) -> str:
        self._passed.append(self._held[:count])
        text, self._held = self._held[self._given : count], self._held[count:]
        self._given = max(self._given - count, 0)
        return without_markers(text)


def as_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    # Mistral's templates insist on nine letters or digits.
    return {"id": secrets.token_hex(5)[:9], "type": "function", "function": {"name": name, "arguments": arguments}}
