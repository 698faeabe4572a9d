"""The real client gets what `generate` gives, in the shapes of the API's specification."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types import Completion, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk, completion_create_params

from rushlight import text
from rushlight.sdk.serve import generation_fields
from rushlight.sdk.serve.tests.support import CHAT, CONTEXT, ENDLESS, HELLO, chat_file, events, local, serving, strictly
from rushlight.text.tests import puppets, tiny_models


@pytest.fixture(scope="module")
def server():
    with serving({"chat": text.load(chat_file())}) as client:
        yield client


def chat(server, **options):
    return strictly(ChatCompletion, server.openai().chat.completions.with_raw_response.create(**CHAT | options).text)


def chunks(server, **options):
    reply = server.ask("/v1/chat/completions", CHAT | options | {"stream": True})
    assert reply.headers["content-type"] == "text/event-stream"
    return [strictly(ChatCompletionChunk, event) for event in events(reply.text)]


def complete(server, **options):
    create = server.openai().completions.with_raw_response.create
    return strictly(Completion, create(model="chat", temperature=0, **ENDLESS, **options).text)


def test_models_are_listed(server):
    (card,) = server.ask("/v1/models").json["data"]
    assert strictly(Model, json.dumps(card)).id == server.openai().models.retrieve("chat").id == "chat"
    assert [model.id for model in server.openai().models.list()] == ["chat"]
    with pytest.raises(openai.NotFoundError, match="there is no model 'other'; the server has chat"):
        server.openai().models.retrieve("other")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.5, "top_p": 0.9, "seed": 4},
        {"temperature": 2, "top_k": 5, "min_p": 0.2, "seed": 5},
        {"presence_penalty": -2, "frequency_penalty": 1, "repetition_penalty": 0.5},
    ],
    ids=str,
)
def test_a_chat_is_that_of_generate(server, options):
    reply, expected = chat(server, extra_body=options), local(**options)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason, reply.model) == (expected.text, "length", "chat")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(expected.prompt_ids), 12)
    assert reply.usage.total_tokens == len(expected.prompt_ids) + 12


def test_a_top_p_of_0_leaves_the_likeliest_token(server):
    assert chat(server, temperature=2, top_p=0).choices[0].message.content == local().text


def test_an_answer_ends_at_a_stop_its_own_limit_or_the_context(server):
    letter = next(letter for letter in local(max_tokens=40).text[3:] if letter.isascii())
    stopped = chat(server, max_tokens=40, stop=letter).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == (local(max_tokens=40).text.split(letter)[0], "stop")
    assert chat(server, max_tokens=None, max_completion_tokens=3).usage.completion_tokens == 3
    whole = chat(server, max_tokens=None)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (local(max_tokens=None).text, "length")


def test_messages_reach_the_template_in_its_own_terms(server):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    given = [{"role": "developer", "content": parts}, chat(server).choices[0].message]
    meant = [{"role": "system", "content": "a\nb"}, local().message]
    for goes_on in False, True:
        reply = chat(server, messages=given, extra_body={"continue_final_message": goes_on or None})
        assert reply.choices[0].message.content == local(meant, continue_final_message=goes_on).text
    assert reply.usage.prompt_tokens_details.cached_tokens > 0


def test_choices_have_seeds_of_their_own_and_stream_as_they_come_whole(server):
    options = {"n": 3, "seed": 7, "temperature": 1, "max_tokens": 60, "logprobs": True, "top_logprobs": 2}
    whole = chat(server, **options)
    *pieces, last = chunks(server, **options, stream_options={"include_usage": True})
    assert len({chunk.id for chunk in [*pieces, last]}) == 1
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.prompt_tokens + 180)
    for index, choice in enumerate(whole.choices):
        assert choice.message.content == local(seed=7 + index, temperature=1, max_tokens=60).text
        own = [chunk.choices[0] for chunk in pieces if chunk.choices[0].index == index]
        assert "".join(each.delta.content for each in own) == choice.message.content
        assert [token for each in own for token in each.logprobs.content] == choice.logprobs.content
        assert [each.delta.role for each in own] == ["assistant", *[None] * (len(own) - 1)]
        assert [each.finish_reason for each in own] == [*[None] * (len(own) - 1), "length"]


def test_logprobs_are_the_models_and_their_bytes_spell_the_text(server):
    (choice,), expected = chat(server, logprobs=True, top_logprobs=3).choices, local(logprobs=3)
    tokens = choice.logprobs.content
    assert [token.logprob for token in tokens] == [each.logprob for each in expected.logprobs]
    assert [top.logprob for top in tokens[0].top_logprobs] == list(expected.logprobs[0].likeliest.values())
    spelled = bytes(byte for token in tokens for byte in token.bytes)
    assert len(spelled) == 12 and spelled.decode(errors="replace").rstrip("\ufffd") == choice.message.content


class Place(pydantic.BaseModel):
    land: Literal["Peru", "Laos"]


class Trip(pydantic.BaseModel):
    to: Place
    is_far: bool


def test_json_follows_a_schema_or_is_an_object(server):
    reply = server.openai().chat.completions.parse(**CHAT | {"max_tokens": None}, response_format=Trip)
    assert isinstance(reply.choices[0].message.parsed, Trip)
    closing = {str(*text.load(chat_file()).encode("}")): 100}
    reply = chat(server, response_format={"type": "json_object"}, logit_bias=closing)
    assert json.loads(reply.choices[0].message.content) == {}


TOOLS = [{"type": "function", "function": {"name": name, "parameters": Trip.model_json_schema()}} for name in "ab"]
TRIP = {"to": {"land": "Peru"}, "is_far": True}


def tool_tokenizer():
    calls = "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    turns = "{% for m in messages %}{{ m.role }}:{{ m.content }}" + calls + "{{ eos_token }}{% endfor %}"
    return tiny_models.bytewise_tokenizer(
        "{{ tools | tojson }}" + turns + "{{ 'assistant:' if add_generation_prompt }}"
    )


@pytest.fixture(scope="module")
def caller():
    """Its model calls both tools, whenever it is free to."""
    tokenizer = tool_tokenizer()
    calls = "".join(f"<tool_call>{json.dumps({'name': name, 'arguments': TRIP})}</tool_call>" for name in "ab")
    script = tokenizer.encode("assistant:"), tokenizer.encode("Sure." + calls)
    with serving({"chat": text.load(puppets.program(tokenizer, script))}) as client:
        yield client


CALLING = {"tools": TOOLS, "max_tokens": 400, "logit_bias": None}


def called(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]


def test_tools_are_called_and_their_results_come_back(caller):
    (choice,) = chat(caller, **CALLING).choices
    assert (choice.message.content, choice.finish_reason) == ("Sure.", "tool_calls")
    assert called(choice.message) == [("a", TRIP), ("b", TRIP)]
    assert called(chat(caller, **CALLING, parallel_tool_calls=False).choices[0].message) == [("a", TRIP)]
    assert chat(caller, **CALLING, tool_choice="none").choices[0].message.tool_calls is None

    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "Far."}
    calls = [{"function": {"name": name, "arguments": TRIP}} for name in "ab"]
    meant = [*HELLO, {"role": "assistant", "content": "Sure.", "tool_calls": calls}, result]
    ids = tool_tokenizer().apply_chat_template(meant, tools=TOOLS, add_generation_prompt=True, return_dict=False)
    assert chat(caller, **CALLING, messages=[*HELLO, choice.message, result]).usage.prompt_tokens == len(ids)


def test_the_client_gathers_streamed_calls(caller):
    assert chunks(caller, **CALLING)[-1].choices[0].finish_reason == "tool_calls"
    with caller.openai().chat.completions.stream(**CHAT | CALLING) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, called(message)) == ("Sure.", [("a", TRIP), ("b", TRIP)])
    chat(caller, **CALLING, messages=[*HELLO, message])


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "b"}}], ids=["any", "named"])
def test_a_forced_call_satisfies_its_schema(caller, choice):
    tools = [openai.pydantic_function_tool(Place, name="a"), openai.pydantic_function_tool(Trip, name="b")]
    options = CALLING | {"tools": tools, "tool_choice": choice}
    (whole,), (chunk,) = chat(caller, **options).choices, chunks(caller, **options)
    ((name, arguments),) = called(whole.message)
    assert (whole.message.content, whole.finish_reason) == (None, "tool_calls")
    assert called(chunk.choices[0].delta) == [(name, arguments)] and (choice == "required" or name == "b")
    {"a": Place, "b": Trip}[name].model_validate(arguments, strict=True)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # The client's, about its own `parsed`.
@pytest.mark.parametrize(
    "options",
    [{"response_format": Trip}, {"tools": [openai.pydantic_function_tool(Trip)], "tool_choice": "required"}],
    ids=["content", "call"],
)
def test_a_message_that_the_client_has_parsed_can_come_back(caller, options):
    message = caller.openai().chat.completions.parse(**CHAT | {"max_tokens": 400} | options).choices[0].message
    assert isinstance(message.parsed or message.tool_calls[0].function.parsed_arguments, Trip)
    assert chat(caller, messages=[*HELLO, message, *HELLO]).choices


def test_completions_go_on_from_text_or_ids_without_the_template(server):
    ids = [text.load(chat_file()).encode(prompt) for prompt in ("One", "Three")]
    expected = [local(prompt, max_tokens=16).text for prompt in ids]
    for prompt, texts in ("One", expected[:1]), (ids[0], expected[:1]), (["One", "Three"], expected), (ids, expected):
        reply = complete(server, prompt=prompt, n=2)
        assert [(each.index, each.text) for each in reply.choices] == list(enumerate(t for t in texts for _ in "12"))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (8, 64)
    stream = server.openai().completions.create(model="chat", prompt="One", temperature=0, stream=True, **ENDLESS)
    assert "".join(chunk.choices[0].text for chunk in stream) == expected[0]


def test_completions_have_logprobs_in_their_own_shape(server):
    ids = text.load(chat_file()).encode("One")
    logprobs = complete(server, prompt=ids, logprobs=0).choices[0].logprobs
    assert logprobs.token_logprobs == [each.logprob for each in local(ids, max_tokens=16, logprobs=0).logprobs]
    assert logprobs.top_logprobs == [{t: p} for t, p in zip(logprobs.tokens, logprobs.token_logprobs, strict=True)]
    assert logprobs.text_offset[0] == 0 and logprobs.text_offset == sorted(logprobs.text_offset)


def test_neutral_values_change_nothing(server):
    neutral = {name: values[0] for name, values in generation_fields.Chat.neutral.items()}
    absent = dict.fromkeys(completion_create_params.CompletionCreateParamsStreaming.__annotations__)
    reply = server.ask("/v1/chat/completions", absent | neutral | CHAT | {"user": "someone"})
    assert reply.json["choices"][0]["message"]["content"] == local().text


STRICT = [{"type": "function", "function": {"name": "a", "strict": True}}]
BAD_CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "a", "arguments": "{"}}]}


@pytest.mark.parametrize(
    ("change", "param", "words"),
    [
        ({"store": True}, "store", "only false is supported"),
        ({"reasoning_effort": "high"}, "reasoning_effort", "not supported"),
        ({"max_token": 3}, "max_token", "not supported"),
        ({"stream_options": {"include_obfuscation": True}}, "include_obfuscation", "only false"),
        ({"model": None}, "model", "required"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role", "'assistant'"),
        ({"messages": [{"role": "user"}]}, "messages", "content or tool_calls"),
        ({"messages": [BAD_CALL]}, "messages", "to be JSON"),
        ({"temperature": 3}, "temperature", "less than or equal to 2"),
        ({"temperature": "1"}, "temperature", "number"),
        ({"max_tokens": 0}, "max_tokens", "greater than"),
        ({"max_completion_tokens": 5}, "max_tokens", "differ"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"logit_bias": {"999": 1}}, None, "not the id of a token"),
        ({"repetition_penalty": 1e-300}, "repetition_penalty", "0.01"),
        ({"logit_bias": {"1": 101}}, "logit_bias", "100"),
        ({"tool_choice": "any"}, "tool_choice", "'required'"),
        ({"tool_choice": {"type": "function", "function": {}}}, "tool_choice.function.name", "Field required"),
        ({"response_format": {"type": "json_schema"}}, "response_format", "json_schema"),
        ({"response_format": {"type": "json_object"}, "stop": "}"}, None, "can't go with stop"),
        ({"response_format": {"type": "json_object"}, "tools": TOOLS}, "response_format", "tools"),
        ({"tools": TOOLS}, None, "tool"),
        ({"tools": STRICT}, "tools", "strict"),
        ({"tool_choice": "required"}, "tool_choice", "not among the tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_request_is_refused_with_its_cause(server, change, param, words, stream):
    error = server.ask("/v1/chat/completions", CHAT | change | {"stream": stream}).error(400)
    assert (error.type, error.param) == ("invalid_request_error", param) and words in error.message


@pytest.mark.parametrize("change", [{"echo": True}, {"best_of": 2}, {"suffix": "."}, {"prompt": []}, {"prompt": [999]}])
def test_a_bad_completion_is_refused(server, change):
    server.ask("/v1/completions", {"model": "chat", "prompt": "One"} | change).error(400)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b"[" * 10**5, b'{"model": NaN}', b'{"model": "\\ud800"}'], ids=len
)
def test_what_is_no_json_object_is_refused(server, body):
    assert "JSON" in server.ask("/v1/chat/completions", body).error(400).message


@pytest.mark.parametrize("change", [{"messages": HELLO * 8}, {"max_tokens": 200}], ids=["prompt", "answer"])
def test_what_the_cache_could_never_hold_is_the_requests_fault(change):
    with serving({"chat": text.load(chat_file(), cache_tokens=32)}) as server:
        error = server.ask("/v1/chat/completions", CHAT | change).error(400)
        assert error.code == "context_length_exceeded" and "the cache holds 32" in error.message
        with pytest.raises(openai.APIError) as streamed:
            list(server.openai().chat.completions.create(**CHAT | change, stream=True))
        assert streamed.value.code == "context_length_exceeded"


def test_other_mistakes_have_the_same_shape(server):
    with pytest.raises(openai.BadRequestError) as long:
        chat(server, messages=[{"role": "user", "content": "a" * CONTEXT}])
    assert long.value.code == "context_length_exceeded"
    assert "far too long" in server.ask("/v1/completions", {"model": "chat", "prompt": "a" * 10**6}).error(400).message
    assert server.ask("/v1/chat/completions", CHAT | {"model": "other"}).error(404).code == "model_not_found"
    assert "/v1/chat" in server.ask("/v1/embeddings", {"model": "chat", "input": "a"}).error(400).message
    server.ask("/v1/chat/completions", CHAT, content_type="text/plain").error(415)
    server.ask("/v1/chat/completions").error(405)
    server.ask("/v1/nothing").error(404)
