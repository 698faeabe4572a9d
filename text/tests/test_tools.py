"""The templates here are small ones that write calls in the ways of well-known models."""

import json

import numpy as np
import pytest
from tokenizers import AddedToken

from rushlight import RunError, text
from rushlight.text.tests import puppets, tiny_tokenizers


def weather(city: str, days: int, code: str, hot: bool, more: dict):
    """Looks at the sky.

    Args:
        city: Where.
        days: How long.
        code: A postcode.
        hot: Whether to.
        more: The rest.
    """


TOOLS = [weather, {"type": "function", "function": {"name": "weather.now"}}]
ARGUMENTS = {"city": ' São "P" (x} 🙂\n y', "days": 3, "code": "7", "hot": True, "more": {"a": [1.5, "b", None]}}
ARGUMENTS |= {"from": "a, b=c", "max-age": 1}
CALLS = [("weather", ARGUMENTS), ("weather.now", {})]


def each_call(body, separator=""):
    loop = "{% for call in m.tool_calls %}{% set f = call.function %}"
    return loop + body + "{{ '" + separator + "' if not loop.last }}{% endfor %}"


def each_argument(body, separator=""):
    return "{% for k, v in f.arguments.items() %}" + body + "{{ '" + separator + "' if not loop.last }}{% endfor %}"


PLAIN = "{{ v if v is string else v | tojson }}"
QUOTED = """{% macro q(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}
{%- for k in v %}{{ k }}:{{ q(v[k]) }}{{ ',' if not loop.last }}{% endfor %}}{% elif v is sequence %}[
{%- for x in v %}{{ q(x) }}{{ ',' if not loop.last }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"""
FORMATS = {
    "Hermes": each_call("<tool_call>\n{{ f | tojson }}\n</tool_call>", "\\n"),
    "Qwen3-Coder": each_call(
        "<tool_call>\n<function={{ f.name }}>\n"
        + each_argument("<parameter={{ k }}>\n{{ v }}\n</parameter>\n")
        + "</function>\n</tool_call>"
    ),
    "GLM": each_call(
        "<tool_call>{{ f.name }}"
        + each_argument("<arg_key>{{ k }}</arg_key><arg_value>" + PLAIN + "</arg_value>")
        + "</tool_call>"
    ),
    "Llama 3": each_call("{{ {'name': f.name, 'parameters': f.arguments} | tojson }}", "; "),
    "Mistral list": "[TOOL_CALLS][" + each_call("{{ dict(f, id=call.id) | tojson }}", ", ") + "]",
    "Mistral": each_call("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ call.id }}[ARGS]{{ f.arguments | tojson }}"),
    "LFM2": "<|tool_call_start|>["
    + each_call("{{ f.name }}(" + each_argument("{{ k }}={{ ([v] | string)[1:-1] }}", ", ") + ")", ", ")
    + "]<|tool_call_end|>",
    "Gemma 4": QUOTED + each_call("<|tool_call>call:{{ f.name }}{{ q(f.arguments) }}<tool_call|>"),
    "gpt-oss": each_call(
        " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson if loop.first }}"
        "{% break %}"
    ),
}
SPECIAL = ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "<|tool_call>", "<tool_call|>", '<|"|>']
SPECIAL += ["<|channel|>", "<|constrain|>", "<|message|>"]


def tokenizer_for(calls, offer="{{ tools | tojson }}", added=()):
    tokenizer = tiny_tokenizers.make("byte level")
    tokenizer.add_special_tokens({"additional_special_tokens": SPECIAL})
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ["<tool_call>", "</tool_call>", *added]])
    turn = "<|start|>{{ m.role }}:{{ m.content }}{% if m.tool_calls %}" + calls + "{% endif %}<|end|>"
    ending = "{{ '<|start|>assistant:' if add_generation_prompt }}"
    tokenizer.chat_template = offer + "{% for m in messages %}" + turn + "{% endfor %}" + ending
    return tokenizer


def answered(tokenizer, answer, prompt="Hi", **options):
    """The pieces that were streamed, the calls, and the generation."""
    generation = puppets.answering(tokenizer, answer, prompt, tools=TOOLS, **options)
    pieces = list(generation)
    assert "".join(pieces) == generation.text
    return pieces, [tuple(call["function"].values()) for call in generation.tool_calls], generation


@pytest.mark.parametrize("name", FORMATS)
def test_calls_are_read_as_the_template_writes_them_and_can_be_appended(name):
    tokenizer, calls = tokenizer_for(FORMATS[name]), CALLS[:1] if name == "gpt-oss" else CALLS
    words = "" if name == "Llama 3" else "Let me see: 1 < 2."
    written = [{"id": "abcdefghi", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": words, "tool_calls": written}]
    whole = tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False)
    _, got, generation = answered(tokenizer, whole.rpartition("assistant:")[2].removesuffix("<|end|>"))
    assert (generation.text, got, generation.finish_reason) == (words, calls, "stop")
    assert len({call["id"] for call in generation.tool_calls}) == len(calls)

    messages[1:] = [generation.message, {"role": "tool", "content": "Rain."}]
    expected = tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True, return_dict=False)
    assert text.load(puppets.program(tokenizer)).tokenize(messages, tools=TOOLS) == expected


NOW = '<tool_call>{"name": "weather.now", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    ("name", "answer", "words", "calls"),
    [
        (
            "Hermes",
            '<tool_call>{"arguments":{"days":1},"name":"weather"}</tool_call>\n',
            "",
            [("weather", {"days": 1})],
        ),
        ("Hermes", f"a\n\n{NOW} b {NOW} c", "a b c", CALLS[1:] * 2),
        ("Hermes", f"<tool_call>oops {NOW}", "<tool_call>oops", CALLS[1:]),
        ("Hermes", f"<think>{NOW}?</think>{NOW}", f"<think>{NOW}?</think>", CALLS[1:]),
        ("Hermes", f"<think>{NOW}? Or", f"<think>{NOW}? Or", []),
        ("Hermes", f"<think></think>No <think> {NOW}", "<think></think>No <think>", CALLS[1:]),
        ("Llama 3", ' {"type": "function", "name": "weather", "parameters": {}}', "", [("weather", {})]),
        ("Mistral", "[TOOL_CALLS]weather[ARGS]{", "weather{", []),
        (
            "LFM2",
            '<|tool_call_start|>[weather(hot=true, city="a\nb")]<|tool_call_end|>Wait.',
            "Wait.",
            [("weather", {"hot": True, "city": "a\nb"})],
        ),
        (
            "gpt-oss",
            "Hm.<|start|>assistant<|channel|>commentary to=functions.weather.now <|constrain|>json<|message|>{}",
            "Hm.",
            CALLS[1:],
        ),
    ],
    ids=[
        "other order",
        "among words",
        "after a broken one",
        "in thoughts",
        "cut in thoughts",
        "after thoughts",
        "more keys",
        "cut",
        "words",
        "channel first",
    ],
)
def test_models_stray_from_their_templates(name, answer, words, calls):
    _, got, generation = answered(tokenizer_for(FORMATS[name]), answer)
    assert (generation.text, got) == (words, calls)


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("Hermes", 'a <tool_call>{"name": "weather", "arguments": {"days": }}</tool_call> b '),
        ("Hermes", '<tool_call>{"name": "unknown", "arguments": {}}</tool_call>'),
        ("Hermes", '<tool_call>{"name": ["weather"], "arguments": {}}</tool_call>'),
        ("Hermes", '<tool_call>{"name": "weather", "arguments": [1]}</tool_call>'),
        ("Hermes", '<tool_call>{"name": "weather", "arguments": {"days": NaN}}</tool_call>'),
        ("Hermes", '<tool_call>{"name": "weather", "args": {"days": 1}}</tool_call>'),
        ("Hermes", "a <tool_"),
        ("Qwen3-Coder", "<tool_call>\n<function=weather>\n<parameter=days>\n3\n</parameter>\n"),
        ("LFM2", "<|tool_call_start|>[weather(city=open('x'))]<|tool_call_end|>"),
        ("LFM2", "<|tool_call_start|>[weather('Oslo')]<|tool_call_end|>"),
        ("LFM2", "<|tool_call_start|>[weather('Oslo', days=1)]<|tool_call_end|>"),
        ("LFM2", "<|tool_call_start|>[weather(**{'days': 1})]<|tool_call_end|>"),
        ("LFM2", "<|tool_call_start|>[weather(days=1}]<|tool_call_end|>"),
        ("Llama 3", '{"name": "Ann"}'),
        ("Llama 3", '{"name": "weather", "meaning": "the state of the sky"}'),
        ("Llama 3", 'Say {"name": "weather", "parameters": {}}'),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_no_sound_call_stays_text(name, answer):
    _, calls, generation = answered(tokenizer_for(FORMATS[name]), answer)
    assert (generation.text, calls) == (answer, [])


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"const": "7"}, "7"),
        ({"type": ("string", "null")}, "7"),
        ({"$ref": "#/$defs/code"}, "7"),
        ({"allOf": [{"$ref": "#/$defs/code"}]}, "7"),
        ({"$ref": "#/$defs/ring"}, 7),
        ({"$ref": "#/absent/code"}, 7),
        (None, "7"),
    ],
    ids=str,
)
def test_a_tagged_argument_has_the_type_that_its_schema_leads_to(schema, value):
    parameters = {
        "properties": {"a": schema} if schema else {},
        "additionalProperties": {"type": "string"},
        "$defs": {"code": {"enum": ["7", "8"]}, "ring": {"anyOf": [{"type": "integer"}, {"$ref": "#/$defs/ring"}]}},
    }
    answer = "<tool_call>f<arg_key>a</arg_key><arg_value>7</arg_value></tool_call>"
    tools = [{"name": "f", "parameters": parameters}]
    generation = puppets.answering(tokenizer_for(FORMATS["GLM"]), answer, "Hi", tools=tools)
    assert list(generation) == []
    assert generation.tool_calls[0]["function"]["arguments"] == {"a": value}


def test_text_is_streamed_until_a_call_may_start():
    assert answered(tokenizer_for(FORMATS["Hermes"]), f"1 <2\n{NOW}")[0] == ["1", " <2"]
    assert answered(tokenizer_for(FORMATS["Llama 3"]), "1{2")[0] == ["1", "{", "2"]


def test_a_special_marker_that_is_only_spelled_starts_no_call():
    tokenizer, answer = tokenizer_for(FORMATS["Mistral list"]), '[TOOL_CALLS][{"name": "weather", "arguments": {}}]'
    _, calls, generation = answered(tokenizer, [tokenizer.encode(letter)[0] for letter in answer])
    assert (generation.text, calls) == (answer, [])


@pytest.mark.parametrize(("rest", "words", "calls"), [(NOW[20:], "", CALLS[1:]), ("oops", "oops", [])])
def test_a_call_can_be_begun_for_the_model(rest, words, calls):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So " + NOW[:20]}]
    _, got, generation = answered(tokenizer_for(FORMATS["Hermes"]), rest, messages)
    assert (generation.text, got) == (words, calls)


@pytest.mark.parametrize(
    ("offer", "added", "answer"),
    [
        ('{{ tools }} Write <tool_call>\n{"name": NAME}', [], NOW.replace("{", "\n{", 1).replace("}<", "}\n<")),
        ("{{ tools }}", ["<|tool_call_start|>"], "<|tool_call_start|>[weather.now()]<|tool_call_end|>"),
    ],
    ids=["SmolLM3", "LFM2"],
)
def test_calls_stay_in_a_conversation_whose_template_drops_them(offer, added, answer):
    tokenizer = tokenizer_for("", offer, added)
    _, calls, generation = answered(tokenizer, answer)
    assert calls == CALLS[1:]
    model = text.load(puppets.program(tokenizer))
    assert f"assistant:{answer}<|end|>" in model.detokenize(model.tokenize([generation.message], tools=TOOLS))


def test_a_template_for_tools_is_used_only_with_them():
    tokenizer = tokenizer_for(FORMATS["Hermes"])
    tokenizer.chat_template = {"default": "{{ messages[0].content }}", "tool_use": tokenizer.chat_template}
    model, messages = text.load(puppets.program(tokenizer)), [{"role": "user", "content": "Hi"}]
    for tools in None, TOOLS:
        expected = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_dict=False)
        assert model.tokenize(messages, tools=tools) == expected


@pytest.mark.parametrize(
    ("calls", "offer", "message"),
    [
        (FORMATS["Hermes"], "", "ignores tools"),
        ("", "{{ tools }}", "can't be told"),
        (
            each_call("I use {{ f.name }} on {{ f.arguments.values() | join(' and ') }}."),
            "{{ tools }}",
            "can't be told",
        ),
    ],
    ids=["no tools", "no calls", "prose"],
)
def test_a_template_that_cannot_serve_is_refused(calls, offer, message):
    with pytest.raises(RunError, match=message):
        text.load(puppets.program(tokenizer_for(calls, offer))).generate("Hi", tools=TOOLS)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (TOOLS[1], "a list of tools, got dict"),
        (["weather"], r"tools\[0\] to be a function"),
        ([weather, {"function": {}}], r"tools\[1\] to be a function"),
        ([{"name": "a", "parameters": {"properties": []}}], "parameters of the tool a"),
        ([weather, weather], "two tools are called weather"),
        ([json.loads], "loads can't be described"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tools_are_named(tools, message):
    with pytest.raises(RunError, match=message):
        text.load(puppets.program(tokenizer_for(FORMATS["Hermes"]))).generate("Hi", tools=tools)


@pytest.mark.parametrize(("answer", "calls"), [(f"{NOW}? Or", []), (f"Hm.</think>{NOW}", CALLS[1:])])
def test_a_template_may_begin_the_thoughts(answer, calls):
    tokenizer = tokenizer_for(FORMATS["Hermes"])
    tokenizer.chat_template += "{{ '<think>\\n' if add_generation_prompt }}"
    assert answered(tokenizer, answer)[1] == calls


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.generate(np.array(5)),
        lambda model: model.generate("Hi", stop=np.array(5.0)),
        lambda model: model.generate("Hi", tools=np.array(5)),
        lambda model: model.generate("Hi", tools=np.arange(2), json_schema={}),
        lambda model: model.detokenize(np.array(5)),
    ],
)
def test_an_array_out_of_place_is_named(call):
    with pytest.raises(RunError, match="expected"):
        call(text.load(puppets.program(tokenizer_for(FORMATS["Hermes"]))))
