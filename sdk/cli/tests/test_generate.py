import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest
import torch

from rushlight import RunError, text
from rushlight.sdk.cli import generating
from rushlight.text.tests import puppets, tiny_models, tiny_tokenizers


def test_modules_have_the_names_that_transformers_gives_them(cli):
    tiny_models.save("llama", "tiny")
    kept = ["lm_head", "model.layers.0.mlp.up_proj"]
    options = "--quantize", "int8", "--keep-float", kept[0], "--keep-float", "model.layers.*.up_proj"
    assert {*cli.json("export", "tiny", "-o", "tiny.pte", *options)["quantization"]["left_in_float"]} >= {*kept}


def test_from_a_folder_to_a_conversation(cli, monkeypatch):
    model, tokenizer = tiny_models.save("llama", "tiny chat", tiny_models.TEMPLATE)
    cli("export", "tiny chat", "--context", 96, "-o", "chat.pte")
    greedy = "--max-tokens", 6, "--temperature", 0

    report = cli.json("generate", "chat.pte", "Hello", *greedy)
    prompt = report["prompt_token_ids"]
    expected = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=6)
    assert prompt + report["token_ids"] == expected[0].tolist()
    assert report["prefill_tokens_per_second"] > 0
    assert report["decode_tokens_per_second"] > 0
    assert cli("generate", "chat.pte", "Hello", *greedy).out == report["text"] + "\n"

    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeffHello\r\n\r\nAgain\r\n"))
    first, second = map(json.loads, cli("generate", "chat.pte", *greedy, "--json").out.splitlines())
    assert first["token_ids"] == report["token_ids"]
    assert second["reused_tokens"] >= len(prompt)

    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeffOne.\r\nTwo.\r"))
    piped = cli.json("generate", "chat.pte", "Why?", *greedy)["prompt_token_ids"]
    assert tokenizer.decode(piped, skip_special_tokens=True) == "user: One.\nTwo.\n\nWhy?\nassistant: "
    with os.fdopen(os.open(os.devnull, os.O_WRONLY)) as as_under_nohup:
        monkeypatch.setattr("sys.stdin", as_under_nohup)
        assert cli.json("generate", "chat.pte", "Hello", *greedy)["token_ids"] == report["token_ids"]
    monkeypatch.setattr("sys.stdin", io.StringIO())

    with monkeypatch.context() as closed:
        for stream in ("stdin", "stdout", "stderr"):
            closed.setattr(f"sys.{stream}", None)
        cli("generate", "chat.pte", *greedy)
        cli("generate", "chat.pte", "Hello", *greedy)
        cli("profile", "chat.pte", "--sizes", "1=1", "--runs", 1)

    stored = cli.json("inspect", "chat.pte")["metadata"]["rushlight.tokenizer"]
    shown = cli("inspect", "chat.pte").out
    assert f"({len(stored):,} characters" in shown
    assert stored[-100:] not in shown

    assert "timeout of 1e-09 seconds" in cli.error("generate", "chat.pte", "Hello", "--timeout", "0.000001ms")
    assert "context holds 96" in cli.error("generate", "chat.pte", "long " * 20)
    assert "takes --context" in cli.error("export", "tiny chat", "--max-sizes", "0=2", "-o", "x.pte", status=2)


def save_puppet(path, template=tiny_models.TEMPLATE, **options):
    tokenizer = tiny_tokenizers.make("byte level")
    tokenizer.chat_template = template
    Path(path).write_bytes(puppets.program(tokenizer, **options))
    return tokenizer


def test_a_long_conversation_keeps_its_system_message_and_drops_its_oldest_turns(cli, monkeypatch):
    tokenizer = save_puppet("chat.pte", context=100)
    monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"Q{turn}?\n" for turn in range(12))))
    result = cli("generate", "chat.pte", "--system", "Be brief.", "--max-tokens", 3, "--temperature", 0, "--json")
    reports = list(map(json.loads, result.out.splitlines()))
    assert [report["finish_reason"] for report in reports] == ["max_tokens"] * 12
    last = tokenizer.decode(reports[-1]["prompt_token_ids"])
    assert last.startswith("system: Be brief.<|end|>\nuser: Q")
    assert [f"Q{turn}?" in last for turn in (0, 10, 11)] == [False, True, True]
    assert "the oldest 2 messages are dropped" in result.err


def test_options_for_schemas_variables_and_logits(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    tokenizer = save_puppet("chat.pte", "{{ [loud, mood] | tojson if mood }}{{ messages[0].content }}")
    Path("a schema.json").write_text('{"enum": [[1]]}', "utf-8-sig")
    for schema in "a schema.json", '{"enum": [[1]]}':
        assert json.loads(cli("generate", "chat.pte", "Hi", "--json-schema", schema).out) == [1]
    variables = "--variable", "loud=False", "--variable", "mood=a=b"
    logits = "--logit-bias", "7=99", "--logprobs", 2, "--presence-penalty", 1, "--frequency-penalty", 60
    report = cli.json("generate", "chat.pte", "Hi", *variables, *logits, "--max-tokens", 3, "--no-speculate")
    assert tokenizer.decode(report["prompt_token_ids"]) == '[false, "a=b"]Hi'
    assert [token == 7 for token in report["token_ids"]] == [True, True, False]
    assert [len(each["likeliest"]) for each in report["logprobs"]] == [2, 2, 2]
    for option, value in [("--json-schema", "{"), ("--logit-bias", "7"), ("--variable", "a"), ("--logprobs", 1)]:
        assert option in cli.error("generate", "chat.pte", "Hi", option, value, status=2)
    assert "absent.json" in cli.error("generate", "chat.pte", "Hi", "--json-schema", "absent.json")
    save_puppet("plain.pte", None)
    assert "--system is for a chat template" in cli.error("generate", "plain.pte", "Hi", "--system", "No.")


def test_calls_are_printed_as_json(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    template = '{{ tools }}<tool_call>{"name": ...}</tool_call>{{ messages[0].content }}'
    call, tools = {"name": "look", "arguments": {}}, [{"name": "look"}]
    tokenizer = save_puppet("chat.pte", template)
    prompt = text.load("chat.pte").tokenize("Hi", tools=tools)
    save_puppet("chat.pte", template, script=(prompt, tokenizer.encode(f"So<tool_call>{json.dumps(call)}</tool_call>")))
    assert cli("generate", "chat.pte", "Hi", "--tools", json.dumps(tools)).out == f"So\n{json.dumps(call)}\n"
    assert "needs a prompt" in cli.error("generate", "chat.pte", "--tools", "[]", status=2)


def pipe(monkeypatch, content, locale="utf-8"):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content), locale, "surrogateescape"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_piped_text_is_utf8_in_any_locale(monkeypatch, capsys, encoding):
    pipe(monkeypatch, "café\r\n".encode(encoding), "cp1252")
    assert generating.with_piped_text("Why?") == "café\n\nWhy?"
    assert not capsys.readouterr().err


@pytest.mark.parametrize("content", ["café".encode("utf-16"), "café".encode("cp1252"), "tea".encode("utf-16-le")])
def test_piped_text_in_another_encoding_is_refused(monkeypatch, content):
    pipe(monkeypatch, content)
    with pytest.raises(RunError, match="save it as UTF-8"):
        generating.with_piped_text("Why?")
    pipe(monkeypatch, content)
    with pytest.raises(RunError, match="save it as UTF-8"):
        generating.converse(mock.Mock(), None, {}, as_json=False)


def test_a_pipe_that_stays_open_is_named(monkeypatch):
    reader, writer = os.pipe()

    def finish(note):
        os.write(writer, note.encode())
        os.close(writer)

    monkeypatch.setattr(generating, "say", finish)
    with os.fdopen(reader) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert generating.with_piped_text("Why?").startswith("waiting for the standard input to end")
