"""The parameters of chat completions and of completions."""

import json
import secrets
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from rushlight.sdk.serve.fields import LONE, Fields, Items, SomeItems
from rushlight.sdk.serve.replies import ApiError, Json, unsupported

_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=1)]
_Likeliest = Annotated[int, Field(ge=0, le=20)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Biases = dict[Annotated[str, Field(pattern="^[0-9]{1,10}$")], Annotated[float, Field(ge=-100, le=100)]]


class _StreamOptions(Fields):
    neutral: ClassVar = {"include_obfuscation": [False]}

    include_usage: bool = False


class Sampling(Fields):
    """What is None comes from the model's settings."""

    model: str
    n: Annotated[int, Field(ge=1, le=128)] = 1
    stream: bool = False
    stream_options: _StreamOptions = Field(default_factory=_StreamOptions)
    max_tokens: _Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: _Share | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: Annotated[_Biases, Field(max_length=4096)] = Field(default_factory=dict)
    seed: int | None = None
    stop: Annotated[Items[_Stop], Field(max_length=16), LONE] = Field(default_factory=list)
    user: str = ""  # A label, which asks nothing of the answer.
    # Not OpenAI's.
    top_k: Annotated[int, Field(ge=0)] | None = None
    min_p: _Share | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None

    def options(self, choice: int) -> dict[str, Any]:
        """For `generate`."""
        same = "max_tokens temperature min_p repetition_penalty presence_penalty frequency_penalty stop"
        return {name: getattr(self, name) for name in same.split()} | {
            "top_k": 1 if self.top_p == 0 else self.top_k,  # The protocol allows that share, and `generate` does not.
            "top_p": self.top_p or None,
            "logit_bias": {int(token): bias for token, bias in self.logit_bias.items()} or None,
            "seed": None if self.seed is None else (self.seed + choice) % 2**64,
        }


def _prompts(given: object) -> object:
    is_one = isinstance(given, str) or (isinstance(given, list) and given and isinstance(given[0], int))
    return [given] if is_one else given


class Completion(Sampling):
    neutral: ClassVar = {"best_of": [1], "echo": [False], "suffix": [""]}

    prompt: Annotated[SomeItems[str | Items[int]], BeforeValidator(_prompts)]
    max_tokens: _Count = 16
    logprobs: _Likeliest | None = None


def _text(content: object) -> object:
    if not isinstance(content, list):
        return content
    for part in content:
        if not isinstance(part, dict) or part.get("type") != "text":
            raise unsupported("content", "only parts of the type text are supported")
    return "\n".join(_TextPart.checked(part).text for part in content)


class _TextPart(Fields):
    type: Literal["text"]
    text: str


class _Called(Fields):
    name: str
    arguments: str
    parsed_arguments: object = None  # Left in by the client's `parse`. It only repeats `arguments`.


class _ToolCall(Fields):
    id: str
    type: Literal["function"] = "function"
    function: _Called
    index: int = 0  # Left in by clients that gather a stream.

    def for_template(self) -> Json:
        try:
            arguments = json.loads(self.function.arguments or "{}")
        except (ValueError, RecursionError):
            raise ApiError(400, "expected the arguments of a tool call to be JSON", param="messages") from None
        return {"id": self.id, "type": self.type, "function": {"name": self.function.name, "arguments": arguments}}


class _Message(Fields):
    neutral: ClassVar = {"annotations": [[]]}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_text)] = None
    name: str | None = None
    tool_calls: Items[_ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    parsed: object = None  # As `parsed_arguments`, for the content.

    def for_template(self) -> Json:
        if self.content is None and not self.tool_calls:
            raise ApiError(400, "expected each message to have content or tool_calls", param="messages")
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": self.content or "",
            "name": self.name,
            "tool_calls": [call.for_template() for call in self.tool_calls] or None,
            "tool_call_id": self.tool_call_id,
        }


class _Named(Fields):
    name: str


class _Function(_Named):
    description: str | None = None
    parameters: Json | None = None
    strict: bool = Field(False, exclude=True)

    def arguments_schema(self) -> Json:
        return {"type": "object"} | (self.parameters or {"additionalProperties": False})


class _Tool(Fields):
    type: Literal["function"]
    function: _Function


class _NamedTool(Fields):
    type: Literal["function"]
    function: _Named


class _JsonSchema(_Named):
    neutral: ClassVar = {"description": [""]}  # The model would not see it.

    definition: Json = Field({"type": "object"}, alias="schema")
    strict: bool = False  # A schema is enforced either way.


class _ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None


class Chat(Sampling):
    neutral: ClassVar = {
        "function_call": ["none"],
        "functions": [[]],
        "metadata": [{}],
        "modalities": [["text"]],
        "prompt_cache_retention": ["in_memory"],
        "service_tier": ["auto", "default"],
        "store": [False],
        "verbosity": ["medium"],
    }

    messages: SomeItems[_Message]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _Likeliest = 0
    response_format: _ResponseFormat = Field(default_factory=_ResponseFormat)
    tools: Annotated[Items[_Tool], Field(max_length=128)] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | _NamedTool = "auto"
    parallel_tool_calls: bool = True
    safety_identifier: str = ""  # As `user`.
    # Not OpenAI's.
    chat_template_kwargs: Json = Field(default_factory=dict)
    continue_final_message: bool = False

    def check(self) -> None:
        """The rules that join several parameters."""
        if self.max_tokens and self.max_completion_tokens not in (None, self.max_tokens):
            raise ApiError(400, "max_tokens and max_completion_tokens differ: give only one", param="max_tokens")
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        if (self.response_format.type == "json_schema") != (self.response_format.json_schema is not None):
            message = "expected response_format to have a json_schema if that is its type, and only then"
            raise ApiError(400, message, param="response_format")
        if self.tool_choice == "auto" and any(tool.function.strict for tool in self.tools):
            raise unsupported("tools", 'strict is supported only if tool_choice is "required" or names a function')
        if self.tool_choice not in ("auto", "none") and not self.forced:
            raise ApiError(400, "tool_choice asks for a function that is not among the tools", param="tool_choice")
        if self.tools and self.tool_choice != "none" and self.response_format.type != "text":
            raise unsupported("response_format", 'it can go with tools only if tool_choice is "none"')
        if self.forced and self.continue_final_message:
            raise unsupported("continue_final_message", "it can't go with a tool_choice that forces a call")

    @property
    def forced(self) -> list[_Function]:
        """The functions of which one must be called."""
        functions = [tool.function for tool in self.tools]
        if isinstance(self.tool_choice, _NamedTool):
            return [function for function in functions if function.name == self.tool_choice.function.name]
        return functions if self.tool_choice == "required" else []

    def template_options(self) -> dict[str, Any]:
        """For `tokenize` or `generate`."""
        offered = [] if self.tool_choice == "none" else self.tools
        return {
            "tools": [tool.model_dump(exclude_none=True) for tool in offered],
            "template_variables": self.chat_template_kwargs,
            "continue_final_message": self.continue_final_message,
        }

    def options(self, choice: int) -> dict[str, Any]:
        return super().options(choice) | {
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "logprobs": self.top_logprobs if self.logprobs else None,
            "json_schema": self._schema(),
        }

    def _schema(self) -> Json | None:
        if self.forced:
            return {"anyOf": list(map(_call_schema, self.forced))}
        if self.response_format.json_schema:
            return self.response_format.json_schema.definition
        return {"type": "object"} if self.response_format.type == "json_object" else None


def _call_schema(function: _Function) -> Json:
    # With an id, the parameters remain the root that their own references start from.
    arguments = {"$id": f"urn:arguments:{secrets.token_hex(8)}"} | function.arguments_schema()
    properties = {"name": {"const": function.name}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
