"""Who gets in, and what gets out."""

import logging
import socket

import openai
import pytest

from rushlight import Error, text
from rushlight.sdk.serve import logs
from rushlight.sdk.serve.server import listen
from rushlight.sdk.serve.settings import Settings
from rushlight.sdk.serve.tests.support import CHAT, chat_file, serving

ROUTE = "/v1/chat/completions"
FRIEND, STRANGER = "https://app.example", "https://stranger.example"


@pytest.fixture(scope="module")
def server():
    with serving({"chat": text.load(chat_file())}, origins=[FRIEND]) as client:
        yield client


def test_the_key_is_needed_for_all_but_health():
    with serving({"chat": text.load(chat_file())}, api_key="sesame") as server:
        for wrong in None, "sesame", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "Bearer sésame":
            for route, body in (ROUTE, CHAT), ("/v1/models", None), ("/v1/models/chat", None), ("/metrics", None):
                assert server.ask(route, body, authorization=wrong).error(401).code == "invalid_api_key"
        with pytest.raises(openai.AuthenticationError):
            server.openai("other").models.list()
        assert server.openai("sesame").chat.completions.create(**CHAT).choices
        assert server.ask("/health").status == 200
        assert server.ask("/v1/models", authorization="bearer sesame", host="models.example").status == 200
        server.ask("/v1/models", authorization="Bearer sesame", origin=STRANGER).error(403)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_another_address_needs_a_key(host, monkeypatch):
    def nothing_is_bound(*arguments, **options):
        raise OSError("it got as far as binding")

    monkeypatch.setattr(socket, "create_server", nothing_is_bound)
    with pytest.raises(Error, match="needs --api-key"):
        listen(host, 0, Settings())
    with pytest.raises(Error, match="as far as binding"):
        listen(host, 0, Settings("sesame"))


@pytest.mark.parametrize(
    "settings",
    [{"api_key": ""}, {"api_key": "a b"}, *({"origins": [each]} for each in ["*", "null", FRIEND + "/"])],
    ids=str,
)
def test_settings_that_would_not_do_what_they_seem_to_are_refused(settings):
    with pytest.raises(Error):
        Settings(**settings)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": STRANGER},
        {"origin": STRANGER, "content_type": "text/plain"},
        {"origin": "null"},
        {"origin": FRIEND + ".stranger.example"},
        {"origin": "http://localhost:3000"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
        {"host": "stranger.example:8000"},
        {"host": "127.0.0.1.stranger.example"},
        {"host": "localhost.stranger.example"},
    ],
    ids=str,
)
def test_a_strange_page_is_refused(server, headers):
    for route, body in (ROUTE, CHAT), ("/v1/audio/transcriptions", b""), ("/v1/models", None), ("/health", None):
        reply = server.ask(route, body, **headers)
        assert reply.error(403).type == "permission_error" and "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize("host", ["localhost", "LocalHost:8000", "127.0.0.1", "[::1]:8000", "[::1]"])
def test_loopback_has_several_names(server, host):
    assert server.ask("/v1/models", host=host, sec_fetch_site="none").status == 200


def test_an_allowed_page_gets_through_and_can_read_errors(server):
    asking = {
        "method": "OPTIONS",
        "access_control_request_method": "POST",
        "access_control_request_headers": "authorization",
    }
    server.ask(ROUTE, origin=STRANGER, **asking).error(403)
    for body, headers, status in (None, asking, 200), (CHAT, {"sec_fetch_site": "cross-site"}, 200), ({}, {}, 400):
        reply = server.ask(ROUTE, body, origin=FRIEND, **headers)
        assert (reply.status, reply.headers["access-control-allow-origin"]) == (status, FRIEND)


def test_no_url_is_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a"
        image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": url}}}
        for change in {"messages": image}, {"response_format": schema}:
            server.ask(ROUTE, CHAT | change).error(400)
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_the_log_has_a_failures_place_and_no_prompt(server, monkeypatch, capsys):
    def failing(model, messages, **options):
        logging.getLogger("a.library").warning("I was given %s", messages)
        try:
            raise KeyError(messages)
        except KeyError as error:
            raise ValueError(messages) from error

    monkeypatch.setattr(text.LanguageModel, "generate", failing)
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.log_discreetly()
    error = server.ask(ROUTE, CHAT).error(500)
    logging.captureWarnings(False)
    logged = capsys.readouterr().err
    assert all(words in logged for words in ["warning from a.library", "in failing", "ValueError"])
    assert "Hello" not in logged + error.message
