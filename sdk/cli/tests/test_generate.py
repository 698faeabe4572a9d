import io
import json
import os

import torch

from rushlight.text.tests import tiny_models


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
