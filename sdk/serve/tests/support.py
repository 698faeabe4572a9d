"""Servers on loopback, and their clients."""

import asyncio
import contextlib
import dataclasses
import functools
import http.client
import json
import socket
import threading
import time

import openai
import torch
import transformers
from prometheus_client.parser import text_string_to_metric_families

from rushlight import text
from rushlight.sdk.serve.server import Server, listen
from rushlight.sdk.serve.settings import Limits, Settings
from rushlight.text.tests import tiny_models

PATIENCE = 300  # Only a test that is failing waits so long.
CONTEXT = 256
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"logit_bias": {str(tiny_models.END_ID): -100}}
CHAT = {"model": "chat", "messages": HELLO, "max_tokens": 12, "temperature": 0, **ENDLESS}


@functools.cache
def chat_file():
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(tiny_models.CONFIGS["llama"]()).eval()
    return text.export(model, tokenizer=tiny_models.bytewise_tokenizer(tiny_models.TEMPLATE), context=CONTEXT).buffer


def local(prompt=HELLO, **options):
    """The whole generation that `CHAT` asks for, with no server."""
    defaults = {"max_tokens": 12, "temperature": 0, "logit_bias": {tiny_models.END_ID: -100}}
    generation = text.load(chat_file()).generate(prompt, **defaults | options)
    list(generation)
    return generation


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def strictly(kind, body):
    """As the client's own type, which is generated from the API's specification. The client itself checks nothing."""
    return kind.model_validate_json(body, strict=True, extra="forbid")


def events(body):
    *data, last = (event.removeprefix("data: ") for event in body.removesuffix("\n\n").split("\n\n"))
    assert last == "[DONE]"
    return data


@dataclasses.dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @classmethod
    def of(cls, connection):
        response = http.client.HTTPResponse(connection)
        response.begin()
        return cls(response.status, response.headers, response.read().decode())

    @property
    def json(self):
        return json.loads(self.text)

    def error(self, status):
        assert (self.status, self.headers["content-type"]) == (status, "application/json"), self.text
        assert self.json["error"].keys() == {"message", "type", "param", "code"}
        return strictly(openai.types.ErrorObject, json.dumps(self.json["error"]))


@dataclasses.dataclass
class Client:
    port: int
    server: Server | None = None

    def openai(self, key="unused"):
        direct = openai.DefaultHttpxClient(trust_env=False)  # Through no proxy.
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0, http_client=direct
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, path, body=None, connection=None, method=None, **headers):
        """Gives the connection. Headers are named with underscores, and one that is None is left out."""
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        defaults = {
            "host": f"127.0.0.1:{self.port}",
            "content_type": "application/json",
            "content_length": len(content),
        }
        lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/1.1"]
        lines += [
            f"{key.replace('_', '-')}: {value}" for key, value in (defaults | headers).items() if value is not None
        ]
        connection = connection or self.connect()
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + content)
        return connection

    def ask(self, path, body=None, **headers):
        with self.send(path, body, **headers) as connection:
            return Reply.of(connection)

    def metric(self, name, **labels):
        samples = (s for family in text_string_to_metric_families(self.ask("/metrics").text) for s in family.samples)
        return sum(s.value for s in samples if s.name == f"rushlight_{name}" and labels.items() <= s.labels.items())


@contextlib.contextmanager
def serving(models, api_key=None, origins=(), **limits):
    settings = Settings(api_key, origins, Limits(**{"receive_seconds": PATIENCE, "send_seconds": PATIENCE} | limits))
    server = Server(models, settings)
    with listen("127.0.0.1", 0, settings) as listener:
        client = Client(listener.getsockname()[1], server)
        thread = threading.Thread(target=asyncio.run, args=[server.serve_on(listener)], daemon=True)
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
            assert not thread.is_alive()


class Brake:
    """Lets language models take only so many steps, so that a test decides when answers end."""

    def __init__(self, monkeypatch):
        self.allowed = self.taken = 0
        step = text.Generation.step

        def braked(generation):
            if self.taken < self.allowed:
                self.taken += 1
                step(generation)
            else:
                time.sleep(0.001)

        monkeypatch.setattr(text.Generation, "step", braked)

    def release(self):
        self.allowed = float("inf")
