"""Many clients, large ones, slow ones, and those that leave."""

import contextlib
import json
import socket

import pytest

from rushlight import RunError, text
from rushlight.sdk.serve import stepper
from rushlight.sdk.serve.tests.support import CHAT, Brake, Reply, chat_file, local, serving, wait_until

ROUTE = "/v1/chat/completions"


@pytest.fixture
def model():
    return text.load(chat_file())


@pytest.fixture
def brake(monkeypatch):
    return Brake(monkeypatch)


def answers_in(model):
    return model.cache_usage().running + model.cache_usage().waiting


def content(connection):
    with connection:
        return Reply.of(connection).json["choices"][0]["message"]["content"]


def has_ended(connection):
    with connection, contextlib.suppress(ConnectionError):
        while connection.recv(2**16):
            pass
    return True


def test_concurrent_requests_share_their_steps(model, brake):
    prompts = [[{"role": "user", "content": letter}] for letter in "abcdefgh"]
    with serving({"chat": model}) as server:
        connections = [server.send(ROUTE, CHAT | {"messages": messages}) for messages in prompts]
        wait_until(lambda: answers_in(model) == 8)
        assert server.metric("answers", state="waiting") == server.metric("queue") == 8
        brake.release()
        assert list(map(content, connections)) == [local(messages).text for messages in prompts]
        assert brake.taken < 2 * 12
        wait_until(lambda: server.metric("tokens_total", model="chat", kind="generated") == 8 * 12)
        wait_until(lambda: server.metric("requests_total", route=ROUTE, status="200") == 8)
        assert server.metric("first_token_seconds_count") == 8


def test_text_streams_before_the_answer_ends(model, brake, monkeypatch):
    monkeypatch.setattr(stepper, "_SECONDS_BETWEEN_UPDATES", 0)
    brake.allowed = 10
    with serving({"chat": model}) as server:
        stream = server.openai().chat.completions.create(**CHAT | {"max_tokens": 200}, stream=True)
        first = next(stream).choices[0]
        assert first.delta.content and not first.finish_reason and answers_in(model) == 1
        brake.release()
        assert (
            first.delta.content + "".join(each.choices[0].delta.content for each in stream)
            == local(max_tokens=200).text
        )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("steps", [0, 3])
def test_a_client_that_leaves_frees_its_work_and_no_other(model, brake, stream, steps):
    with serving({"chat": model}) as server:
        staying = server.send(ROUTE, CHAT | {"max_tokens": 99})
        with server.send(ROUTE, CHAT | {"n": 2, "stream": stream, "max_tokens": 99}):
            wait_until(lambda: answers_in(model) == 3)
            brake.allowed = steps
            wait_until(lambda: brake.taken == steps)
        wait_until(lambda: answers_in(model) == server.metric("queue") == 1)
        assert server.metric("requests_total", status="499") == 1
        brake.release()
        assert content(staying) == local(max_tokens=99).text


def test_a_full_queue_is_refused_before_the_body_comes(model, brake):
    with serving({"chat": model}, queue=3) as server:
        assert "the queue holds 3" in server.ask(ROUTE, CHAT | {"n": 4}).error(400).message
        waiting = [server.send(ROUTE, CHAT | {"n": 2})]
        wait_until(lambda: answers_in(model) == 2)
        server.ask(ROUTE, CHAT | {"n": 2}).error(429)
        waiting.append(server.send(ROUTE, CHAT))
        wait_until(lambda: answers_in(model) == 3)
        reply = server.ask(ROUTE, b"", content_length=100)
        assert (reply.error(429).type, reply.headers["retry-after"]) == ("rate_limit_error", "1")
        assert server.ask("/health").json == {"status": "ok"}
        brake.release()
        assert list(map(content, waiting)) == [local().text] * 2
        wait_until(lambda: server.metric("queue") == 0)


def test_a_large_body_is_refused_before_it_ends(model):
    with serving({"chat": model}, json_bytes=1000, upload_bytes=2000) as server:
        assert server.ask(ROUTE, json.dumps(CHAT).encode().ljust(1000)).status == 200
        assert "limit of 1000 bytes" in server.ask(ROUTE, b"", content_length=1001).error(413).message
        server.ask(ROUTE, b" " * 10**7).error(413)
        chunk = b"258\r\n" + b" " * 0x258 + b"\r\n"
        for route, count in (ROUTE, 2), ("/v1/audio/transcriptions", 4):
            server.ask(route, chunk * count, content_length=None, transfer_encoding="chunked").error(413)


def test_slow_senders_hold_no_place_and_only_so_many_bytes(model):
    with serving({"chat": model}, queue=1, held_bytes=1000) as server:
        with server.send(ROUTE, b" " * 700, content_length=900):
            assert server.ask(ROUTE, CHAT).status == 200
            # The two together are too large, and whichever is read last is refused.
            with server.send(ROUTE, b" " * 700, content_length=900):
                wait_until(lambda: server.metric("requests_total", status="429") == 1)
        wait_until(lambda: server.ask(ROUTE, json.dumps(CHAT).encode().ljust(1000)).status == 200)


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"POST /v1/chat",
        b"POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{",
        b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\nGET",
    ],
    ids=["nothing", "headers", "a body", "a second request"],
)
def test_a_client_that_stalls_is_cut_off(model, sent):
    with serving({"chat": model}, receive_seconds=0.05) as server:
        connection = server.connect()
        with contextlib.suppress(ConnectionError):
            connection.sendall(sent)
        assert has_ended(connection)


def test_a_client_that_does_not_read_is_cut_off(model):
    large = CHAT | {"n": 2, "max_tokens": 200, "logprobs": True, "top_logprobs": 20, "stream": True}
    with serving({"chat": model}, send_seconds=0.05, seconds_per_byte=0) as server, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect(("127.0.0.1", server.port))
        wait_until(lambda: server.server.server_state.connections)
        (accepted,) = server.server.server_state.connections
        accepted.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
        server.send(ROUTE, large, connection)
        wait_until(lambda: not server.server.server_state.connections and not server.server.server_state.tasks)
        wait_until(lambda: answers_in(model) == 0)


def test_the_idlest_connection_gives_way_and_not_one_that_is_served(model, brake):
    with serving({"chat": model}, queue=2, spare_connections=1) as server:
        served = server.send(ROUTE, CHAT)
        wait_until(lambda: answers_in(model) == 1)
        idle = [server.connect() for _ in range(2)]
        wait_until(lambda: len(server.server.server_state.connections) == 3)
        assert server.ask("/health").status == 200
        assert has_ended(idle[0])
        brake.release()
        assert content(served) == local().text


def test_a_failure_ends_only_its_own_request(model, monkeypatch):
    take = text.Generation.take

    def failing(generation):
        if generation.logprobs is not None:
            raise RunError("the logits hold a NaN")
        return take(generation)

    monkeypatch.setattr(text.Generation, "take", failing)
    with serving({"chat": model}) as server:
        assert server.ask(ROUTE, CHAT | {"logprobs": True, "n": 2}).error(500).message == "the logits hold a NaN"
        streamed = server.ask(ROUTE, CHAT | {"logprobs": True, "stream": True}).text
        assert json.loads(streamed.removeprefix("data: "))["error"]["type"] == "server_error"
        assert content(server.send(ROUTE, CHAT)) == local().text
        wait_until(lambda: answers_in(model) == 0)
