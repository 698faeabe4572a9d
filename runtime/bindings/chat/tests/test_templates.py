"""Templates give the text that they give in transformers, and none can exhaust the process."""

import pytest

from rushlight import RunError
from rushlight.text.tests import tiny_tokenizers

TOKENIZER = tiny_tokenizers.make("byte level")
MESSAGES = [{"role": role, "content": f" {role}'s <words> "} for role in ["system", "user", "assistant", "user"]]
PARAMETERS = {"z": [1, 2.5, 1e-7, 1e16, 1e3], "a": {}, "b": [], "é": 'a "b"\n\x7f<😀>', "c": None, "d": True}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]
LONG = "{% set long = 'a' * 1000000 %}"


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages[1:] if m.role != 'user' %}{{ loop.length ~ m['content'] | trim }}{% endfor %}",
        "{% for m in messages[::-1] %}{{ m.content.split('<')[-1].rstrip('> ').upper() }}{{ m.get('x') }}{% endfor %}",
        "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('=' * 3) }}",
        "{{ '2024: {} {:>8}'.format(1, 'a') }} {{ '%s!' | format('b') }} {{ 'aba' | trim('a') }} {{ 1 | trim }}",
        "{% macro say(m, n) %}{{ m.role }}{{ say(m, n - 1) if n }}{% endmacro %}{{ say(messages[0], n=2) }}",
        "{% set n = namespace(x=[]) %}{% for m in messages %}{% set n.x = n.x + [m.role] %}{% endfor %}{{ n.x }}",
        "{% for m in 'abc' %}{% if loop.first %}{% continue %}{% endif %}{{ loop.previtem }}{% break %}{% endfor %}",
        "{% for x in [[1, [2]], 3] recursive %}({{ loop(x) ~ '.' if x is iterable else x }}){% endfor %}",
        "  {% if true %}\r\n a\n  {%- generation %}\ngeneration {{ 1 }}{% endgeneration -%}\n b\n  {% endif %}\n\n",
        "{{ tools | tojson }} {{ tools | tojson(indent=2) }}",
        "{{ tools | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
        "{% for k, v in tools[0].function.items() %}{{ k }}{{ v is mapping }}{{ v is sequence }}{% endfor %}",
        "{{ messages }} {{ (1, none, true) }} {{ none is iterable }} {{ documents }} {{ absent }} {{ eos_token }}",
        "{{ enable_thinking is defined and enable_thinking is false }} {{ strftime_now('%d %b %Y %%') | length }}",
    ],
)
def test_a_template_gives_the_text_of_transformers(new_chat, source):
    options = {"chat_template": source, "add_generation_prompt": True, "tokenize": False, "enable_thinking": False}
    chat = new_chat(TOKENIZER, chat_template=source)
    ids = chat.tokenize(MESSAGES, tools=TOOLS, template_variables={"enable_thinking": False})
    assert TOKENIZER.decode(ids) == TOKENIZER.apply_chat_template(MESSAGES, tools=TOOLS, **options)


def test_a_long_conversation_is_within_the_limits(new_chat):
    source = """{% set n = namespace(text='') %}{% for m in messages %}
        {% if messages[loop.index0:] %}{% set n.text = n.text + m.content.replace('b', 'c') %}{% endif %}
        {% endfor %}{{ n.text }}"""
    ids = new_chat(TOKENIZER, chat_template=source).tokenize([{"role": "user", "content": "ab" * 500}] * 500)
    assert TOKENIZER.decode(ids) == "ac" * 250_000


def test_the_longest_chain_of_branches_fits_on_the_stack(new_chat):
    source = "{%if x%}" + "{%elif x%}" * 13_000 + "{%else%}a{%endif%}"
    assert TOKENIZER.decode(new_chat(TOKENIZER, chat_template=source).tokenize(MESSAGES)) == "a"


def repeated(step, start="'a'"):
    loop = "{% set n = namespace(x=START) %}{% for _ in range(99999) %}STEP{% endfor %}{{ n.x }}"
    return loop.replace("START", start).replace("STEP", step)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "template fails: .*Roles must alternate"),
        ("{% if %}", "syntax error"),
        ("{% include 'a' %}", "unknown statement"),
        ("{{ 1 }}" * 20_000, "more than 131072 characters"),
        ("{{ " + "-" * 100_000 + "1 }}", "a tag of more than"),
        ("{{ " + "(" * 1000 + "1" + ")" * 1000 + " }}", "recursion"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "fuel"),
        (repeated("{% set n.x = n.x ~ n.x %}"), "a value of more than"),
        (repeated("{% set y %}{{ n.x }}{{ n.x }}{% endset %}{% set n.x = y %}"), "a value of more than"),
        (repeated("{% set n.x = [n.x, n.x] %}"), "a value of more than"),
        (repeated("{% set n.x = dict(a=n.x, b=n.x) %}"), "a value of more than"),
        (repeated("{% set n.x = [n.x] %}"), "nests a value"),
        (repeated("{% set n.x = n.x | batch(1) %}"), "nests a value"),
        (repeated("{% set n.x = n.x | map('reverse') %}", "[[1]]"), "inside another value"),
        (repeated("{% set n.x = n %}"), "inside another value"),
        (repeated("{% set n.x = namespace(x=n) %}"), "inside another value"),
        (repeated("{% set n.x = loop %}"), "inside another value"),
        (LONG + "{% for _ in range(9) %}{{ long }}{% endfor %}", "a value of more than"),
        (LONG + "{{ 1000000 * long }}", "fuel"),
        (LONG + "{{ long.replace('a', long) }}", "fuel"),
        (LONG + "{{ long | replace('a', long) }}", "fuel"),
        (LONG + "{{ range(99999) | join(long) }}", "fuel"),
        (LONG + "{{ range(99999) | map('replace', '0', long) | list }}", "fuel"),
        (LONG + "{{ long | trim(long.upper() ~ 'a') }}", "fuel"),
        (LONG + "{{ ('{0}' * 100000).format(long) }}", "fuel"),
        (LONG + "{{ ('%(a)s' * 100000) | format({'a': long}) }}", "fuel"),
        (LONG + "{{ range(99999) | tojson(indent=long) }}", "a value of more than"),
        ("{{ '{:9999999999}'.format(1) }}", "a width above"),
        ("{{ '%9999999999d' | format(1) }}", "fuel|width"),
        ("{{ 'a\nb' | indent(10 ** 12) }}", "fuel"),
        ("{{ [1] | slice(10 ** 12) }}", "fuel"),
    ],
    ids=lambda text: text[-50:],
)
def test_a_template_that_fails_or_passes_a_limit_is_an_error(new_chat, source, message):
    with pytest.raises(RunError, match=message):
        new_chat(TOKENIZER, chat_template=source).tokenize(MESSAGES)
