import subprocess

import pytest

from rushlight import RunError, text
from rushlight.text.tests import tiny_models, tiny_tokenizers
from rushlight.tools.tests.checkout import CHECKOUT

HELLO = [{"role": "user", "content": "hello"}]
STOPPED, AT_MAX_TOKENS = 1, 2
BYTES = tiny_tokenizers.make("byte level")


def saying(new_chat, tokenizer, answer, **changes):
    script = tokenizer.encode("<|start|>"), tokenizer.encode(answer)
    return new_chat(tokenizer, script, chat_template="<|start|>", **changes)


@pytest.mark.parametrize("family", tiny_tokenizers.FAMILIES)
def test_the_pieces_are_those_of_python(new_chat, family):
    chat = saying(new_chat, tiny_tokenizers.make(family), "the user<|start|> says 世界<think> é")
    pieces, finish = chat.reply(HELLO)
    assert (pieces, finish) == (list(chat.in_python.generate(HELLO)), STOPPED)
    assert "says 世界<think>" in "".join(pieces)


def test_special_tokens_are_spelled_when_there_are_tools(new_chat):
    pieces, _ = saying(new_chat, BYTES, "<|start|>f()").reply(HELLO, tools=[{"name": "f"}])
    assert "".join(pieces) == "<|start|>f()"


def test_an_unfinished_character_and_nul_are_left_out(new_chat):
    limit = {"max_new_tokens": 8}
    assert saying(new_chat, BYTES, "🌍\0!🌍", generation=limit).reply(HELLO) == (["🌍", "!"], AT_MAX_TOKENS)


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        (["er sa"], "the us"),
        (["says", "user says x", "r"], "the use"),
        (["🌍"], "the user says "),
        (["<|start|>"], "the user says 🌍"),
        (["endless", "<|end|> and more"], "the user says 🌍 the end"),
    ],
)
@pytest.mark.parametrize("are_the_models", [False, True])
def test_a_reply_ends_before_a_stop(new_chat, stops, expected, are_the_models):
    generation = {"stop_strings": stops if are_the_models else []}
    chat = saying(new_chat, BYTES, "the user says 🌍<|start|> the end", generation=generation)
    pieces, finish = chat.reply(HELLO, stop=["never"] if are_the_models else stops)
    assert ("".join(pieces), finish) == (expected, STOPPED)


@pytest.mark.parametrize(("stop", "message"), [("", "is empty"), ("a<|start|>", "<.start.> is a special token")])
def test_a_stop_that_no_text_holds_is_refused(new_chat, stop, message):
    with pytest.raises(RunError, match=message):
        new_chat(BYTES).set(HELLO, stop=[stop])


def test_a_continuation_keeps_its_first_space(new_chat):
    tokenizer = tiny_tokenizers.make("space first")
    script = tokenizer.encode("the"), tokenizer.encode("user")
    chat = new_chat(tokenizer, script, chat_template="")
    assert "".join(chat.reply([{"role": "user", "content": "the"}])[0]) == " user"


def test_the_engines_error_is_passed_on(new_chat):
    with pytest.raises(RunError, match="context"):
        new_chat(BYTES).reply([{"role": "user", "content": "z" * 5000}])


def test_the_example_holds_the_conversation_that_python_does(link, tmp_path):
    model, _ = tiny_models.save("llama", tmp_path, tiny_models.TEMPLATE)
    model.generation_config.update(do_sample=False, max_new_tokens=24, suppress_tokens=list(range(94, 256)))
    model.generation_config.save_pretrained(tmp_path)
    text.export(tmp_path, context=256).save(tmp_path / "a model.pte")
    in_python, messages, lines = text.load(tmp_path / "a model.pte"), [], ["Hello, 世界", "Bye <|end|>"]
    for line in lines:
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": "".join(in_python.generate(messages))})

    example = CHECKOUT / "examples/chat.c"
    app = link("chat", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", example)
    printed = subprocess.check_output([app, tmp_path / "a model.pte"], input="\n".join(lines), encoding="utf-8")
    assert printed.splitlines() == [message["content"] for message in messages[1::2]]
    assert printed.strip()
    assert len(example.read_text().splitlines()) <= 30
