"""`rushlight serve`, from its arguments to its end."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
import torch

import rushlight
from rushlight.sdk.cli import main
from rushlight.sdk.serve.tests.support import CHAT, PATIENCE, Client, Reply, chat_file, events, local


@pytest.fixture(autouse=True)
def _with_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my chat.pte").write_bytes(chat_file())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_lets_a_request_end(number, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_API_KEY", "sesame")
    script = "import sys; sys.modules['torch'] = None; from rushlight.sdk.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "serve", "my chat.pte", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            server = Client(int(re.fullmatch(r"rushlight: serving my chat at http://127.0.0.1:(\d+)/v1\n", line)[1]))
            server.ask("/v1/models").error(401)
            body = json.dumps(CHAT | {"model": "my chat", "stream": True}).encode()
            headers = {"authorization": "Bearer sesame", "expect": "100-continue", "content_length": len(body)}
            with server.connect() as idle, server.send("/v1/chat/completions", b"", **headers) as begun:
                assert begun.recv(100).startswith(b"HTTP/1.1 100")
                process.send_signal(number)
                assert idle.recv(1) == b""  # So the server is ending.
                begun.sendall(body)
                chunks = map(json.loads, events(Reply.of(begun).text))
            assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == local().text
            assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.pte"], "missing.pte"),
        (["."], "not a regular file"),
        (["plain.pte"], "plain.pte: the file is not of a language model"),
        (["my chat.pte", "other/my chat.pte"], "two files would both be the model my chat"),
        (["missing.pte", "--allow-origin", "*"], "needs an API key"),
    ],
)
def test_a_mistake_takes_one_line(arguments, words, capsys):
    if "plain.pte" in arguments:
        rushlight.export(torch.nn.ReLU(), torch.ones(1)).save("plain.pte")
    assert main(["serve", *arguments, "--port", "0"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_a_port_that_is_taken_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "my chat.pte", "--port", str(port)]) == 1
    assert f"can't listen on 127.0.0.1, port {port}" in capsys.readouterr().err


def test_a_plain_install_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["serve", "my chat.pte"]) == 1
    assert "`serve` extra" in capsys.readouterr().err
