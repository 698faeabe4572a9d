import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rushlight import RunError
from rushlight.text import sandbox, template
from rushlight.text.record import Record

MESSAGES = [{"role": role, "content": f" {role}'s <words> "} for role in ["system", "user", "assistant", "user"]]
LONG = "{% set long = 'a' * 100000 %}"


def render(source, messages=MESSAGES):
    return template.render(Record(1, 1, [], source, {}), template.Chat(messages))


def doubling(step, start="'a'"):
    loop = "{% set n = namespace(x=START) %}{% for _ in range(99) %}STEP{% endfor %}{{ n.x }}"
    return loop.replace("START", start).replace("STEP", step)


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages[1:] if m.role != 'user' %}{{ loop.length ~ m['content'] | trim }}{% endfor %}",
        "{% for m in messages %}{{ loop.index0 % 2 }}{{ loop | length }}{{ m.content.split('<')[-1] }}{% endfor %}",
        "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('=' * 3) }}",
        "{{ 'any' if messages | selectattr('role', 'none') else 'none' }}",
        "{{ ', '.join(messages | map(attribute='role') | map('upper')) }} {{ absent | default(2 ** 5, true) }}",
        "{{ '2024: {} {role:>8}'.format(1, **messages[0]) }} {{ '%s, %03d' % ('a', 7) }} {{ '%s!' | format('b') }}",
        "{% macro say(m) %}[{{ m.role }}]{% endmacro %}{% set all %}{{ say(messages[0]) }}{% endset %}{{ all * 2 }}",
        "{% for k, v in messages[0].items() %}{% filter upper %}{{ k.replace('o', '0') }}{% endfilter %}{% endfor %}",
        "{% set a, b = 1, {'c': [2, 3]} %}{{ a in b.c }} {{ b is mapping }} {{ (a, b) }}",
    ],
)
def test_the_limits_change_no_text(source):
    assert render(source) == ImmutableSandboxedEnvironment().from_string(source).render(messages=MESSAGES)


def test_a_long_conversation_is_within_the_limits():
    source = """{% set n = namespace(text='') %}{% for m in messages %}
        {% if messages[loop.index0].role %}{% set n.text = n.text + m.content.replace('b', 'c') %}{% endif %}
        {% endfor %}{{ n.text }}"""
    assert render(source, [{"role": "user", "content": "ab" * 500}] * 500) == "ac" * 250_000


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ ('{0.__class__.__name__}' | attr('format'))(messages) }}", "unsafe"),
        ("{{ 9 ** (9 ** 9) }}", "a power above"),
        (doubling("{% set n.x = n.x * n.x %}", "2"), "more than 64 bits"),
        (doubling("{% set n.x = n.x + n.x %}"), "a value of more than"),
        (doubling("{% set n.x = n.x ~ n.x %}"), "a value of more than"),
        (doubling("{% set n.x %}{{ n.x }}{{ n.x }}{% endset %}"), "a value of more than"),
        (doubling("{% set n.x = [n.x, n.x] %}", "'a' * 100000"), "a value of more than"),
        (doubling("{% set n.x = namespace(a=n.x, b=n.x) %}", "'a' * 100000"), "a value of more than"),
        (LONG + "{% for _ in range(99999) %}{{ long }}{% endfor %}", "characters in all"),
        ("{% for _ in range(99999) %}" + "a" * 100_000 + "{% endfor %}", "characters in all"),
        (LONG + "{{ 100000 * long }}", r"its \* are too large"),
        (LONG + "{{ long.replace('a', long) }}", "its replace are too large"),
        (LONG + "{{ range(99999) | map('string') | join(d=long) }}", "its join are too large"),
        ("{{ '' | center(10 ** 10) }}", "its center are too large"),
        ("{{ (1).to_bytes(10 ** 10) }}", "its to_bytes are too large"),
        ("{{ '{:9999999999}'.format(1) }}", "a field whose width"),
        ("{{ '%*d' % (10 ** 10, 1) }}", "a field whose width"),
        ("{{ lipsum(10 ** 10) }}", "may not"),
        ("{{ 1 | round(-(10 ** 10)) }}", "may not"),
        ("{{ 1 }}" * 20_000, "more than 131,072 characters"),
    ],
    ids=lambda text: text[-50:],
)
def test_a_template_past_a_limit_is_refused(source, message):
    with pytest.raises(RunError, match=message):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
    ],
)
def test_an_endless_template_ends(source, monkeypatch):
    monkeypatch.setattr(sandbox, "_MOST_SECONDS", 0.1)
    with pytest.raises(RunError, match=r"more than 0\.1 seconds"):
        render(source)
