"""Embeddings, reranking and transcriptions are those of the tasks themselves."""

import asyncio
import json
import signal
import socket
import threading

import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse
from openai.types.audio import Transcription, TranscriptionVerbose

from rushlight import LoadError, RunError, tasks
from rushlight.sdk.serve.batcher import SLICE, Batcher
from rushlight.sdk.serve.models import load_models
from rushlight.sdk.serve.tests.support import PATIENCE, Reply, serving, strictly, wait_until
from rushlight.tasks.speech.tests import tiny_whisper
from rushlight.tasks.speech.tests.sounds import babble, encoded
from rushlight.tasks.tests import tiny_tasks

TEXTS = [f"{'a cat ' * (number % 5)}{number}" for number in range(2 * SLICE + 3)]
LONG = "a dog " * tiny_tasks.CONTEXT
SOUND = encoded(babble(2))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    makers = {"embed": tiny_tasks.embedder, "rank": tiny_tasks.reranker, "speech": tiny_whisper.save}
    for name, make in makers.items():
        make(folder / name)
        tasks.export(folder / name).save(folder / f"{name}.pte")
    return load_models([folder / f"{name}.pte" for name in makers], None, None)


@pytest.fixture(scope="module")
def server(models):
    with serving(models, audio_seconds=3) as client:
        yield client


def vectors(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


def test_embeddings_come_in_order_in_both_encodings(server, models):
    usage, create = tasks.Usage(), server.openai().embeddings.with_raw_response.create
    expected = models["embed"].embed(TEXTS, usage=usage)
    floats = strictly(CreateEmbeddingResponse, create(model="embed", input=TEXTS, encoding_format="float").text)
    packed = create(model="embed", input=TEXTS)
    assert isinstance(json.loads(packed.text)["data"][0]["embedding"], str)
    assert vectors(packed.parse()) == vectors(floats)
    np.testing.assert_allclose(vectors(floats), expected, atol=1e-6)
    assert floats.usage.prompt_tokens == floats.usage.total_tokens == sum(usage.tokens)


def test_a_vector_can_be_shortened_and_a_text_prompted_or_cut(server, models):
    extra = {"prompt_name": "query", "truncate": True}
    reply = server.openai().embeddings.create(model="embed", input=LONG, dimensions=5, extra_body=extra)
    expected = models["embed"].embed(LONG, prompt_name="query")[:, :5]
    np.testing.assert_allclose(vectors(reply), expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"input": ["cat", LONG]}, "input[1] has more than the model's 24 tokens"),
        ({"input": [1, 2]}, "expected text"),
        ({"input": [[1, 2]]}, "expected text"),
        ({"input": []}, "at least 1"),
        ({"input": ""}, "at least 1"),
        ({"input": ["a"] * 2049}, "at most 2048"),
        ({"dimensions": 999}, "dimensions"),
        ({"prompt_name": "other"}, "there is no prompt"),
        ({"model": "rank"}, "is for /v1/rerank"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_embedding_request_is_refused(server, change, words):
    assert words in server.ask("/v1/embeddings", {"model": "embed", "input": "cat"} | change).error(400).message


def test_documents_are_ranked_best_first(server, models):
    scores = models["rank"].rank("cat", TEXTS)
    request = {"model": "rank", "query": "cat", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]]}
    results = server.ask("/v1/rerank", request).json["results"]
    assert sorted(each["index"] for each in results) == list(range(len(TEXTS)))
    found = [each["relevance_score"] for each in results]
    np.testing.assert_allclose(found, scores[[each["index"] for each in results]], atol=1e-6)
    assert found == sorted(found, reverse=True)
    best = server.ask("/v1/rerank", request | {"top_n": 2, "return_documents": True}).json["results"]
    assert best == [each | {"document": {"text": TEXTS[each["index"]]}} for each in results[:2]]


def test_texts_that_come_together_are_joined_and_fail_alone():
    calls = []

    def compute(key, texts):
        calls.append("".join(texts))
        if "!" in texts:
            raise RunError("no")
        return [text * key for text in texts]

    async def run():
        batcher = Batcher(compute)
        together = [(1, "ab"), (2, "c"), (1, "d"), (1, "gone"), (3, "e"), (3, "!")]
        requests = [asyncio.create_task(batcher.run(key, list(texts))) for key, texts in together]
        asyncio.get_running_loop().call_soon(requests[3].cancel)
        return await asyncio.gather(*requests, return_exceptions=True)

    first, second, third, gone, spared, failed = asyncio.run(run())
    assert (first, second, third, spared) == (["a", "b"], ["cc"], ["d"], ["eee"])
    assert isinstance(gone, asyncio.CancelledError) and isinstance(failed, RunError)
    assert calls == ["abd", "c", "e!", "e", "!"]


def test_concurrent_embeddings_share_a_call_and_one_that_left_gets_no_more(server, models, monkeypatch):
    embed, calls, may_go_on = models["embed"].embed, [], threading.Event()

    def held(texts, **options):
        calls.append(len(texts))
        assert may_go_on.wait(PATIENCE)
        return embed(texts, **options)

    monkeypatch.setattr(models["embed"], "embed", held)
    wait_until(lambda: server.metric("queue") == 0)
    with server.send("/v1/embeddings", {"model": "embed", "input": TEXTS}):
        wait_until(lambda: calls)
        others = [server.send("/v1/embeddings", {"model": "embed", "input": text}) for text in TEXTS[:5]]
        wait_until(lambda: server.metric("queue") == 6)
    wait_until(lambda: server.metric("queue") == 5)
    may_go_on.set()
    found = [Reply.of(connection).json["data"][0]["embedding"] for connection in others]
    np.testing.assert_allclose(found, embed(TEXTS[:5]), atol=1e-6)
    assert calls == [SLICE, 5]


def transcribe(server, file=SOUND, **options):
    return server.openai().audio.transcriptions.with_raw_response.create(model="speech", file=file, **options).text


def test_a_transcription_comes_in_each_format(server, models):
    expected = models["speech"].transcribe(SOUND)
    assert strictly(Transcription, transcribe(server, temperature=0, stream=False)).text == expected.text != ""
    for kind in "text", "srt", "vtt":
        assert transcribe(server, response_format=kind) == expected.format(kind)
    expected = models["speech"].transcribe(SOUND, language="de", prompt="Hallo")
    body = transcribe(
        server, response_format="verbose_json", language="de", prompt="Hallo", timestamp_granularities=["segment"]
    )
    verbose = strictly(TranscriptionVerbose, body)
    assert (verbose.text, verbose.language, verbose.duration) == (expected.text, "german", 2)
    assert [(s.start, s.end, s.tokens) for s in verbose.segments] == [
        (s.start, s.end, s.tokens) for s in expected.segments
    ]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"file": encoded(babble(5))}, 413, "limit of 3 seconds"),
        ({"file": b"no sound"}, 400, "damaged"),
        ({"language": "xx"}, 400, "xx"),
        ({"temperature": 0.5}, 400, "only 0"),
        ({"timestamp_granularities": ["word"]}, 400, "segment"),
        ({"timestamp_granularities": ["word", "segment"]}, 400, "timestamp_granularities"),
        ({"stream": True}, 400, "stream"),
        ({"include": ["logprobs"]}, 400, "include"),
        ({"response_format": "diarized_json"}, 400, "response_format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_transcription_request_is_refused(server, options, status, words):
    with pytest.raises(openai.APIStatusError, match=words) as refusal:
        transcribe(server, **options)
    assert refusal.value.status_code == status


def send_form(server, file, is_upload=True):
    head = b'--x\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n'
    body = head % (b"model", b"") + b"speech\r\n" + head % (b"file", b'; filename="a.m3u8"' * is_upload) + file
    return server.send(
        "/v1/audio/transcriptions", body + b"\r\n--x--\r\n", content_type="multipart/form-data; boundary=x"
    )


def test_no_recording_is_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = b"http://127.0.0.1:%d/a.ts" % bait.getsockname()[1]
        playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n%b\n#EXT-X-ENDLIST\n" % url
        for file, is_upload in (url, False), (url, True), (playlist, True):
            Reply.of(send_form(server, file, is_upload)).error(400)
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


@pytest.mark.parametrize("kind", ["multipart/form-data", "multipart/form-data; boundary=x"])
def test_a_damaged_form_is_refused(server, kind):
    server.ask("/v1/audio/transcriptions", b"--y\r\n", content_type=kind).error(400)


@pytest.fixture
def stops(models, monkeypatch):
    """Those of transcriptions that go on until they are stopped."""
    stops = []

    def endless(audio, stop, **options):
        stops.append(stop)
        stop.wait(PATIENCE)
        raise RunError("stopped")

    monkeypatch.setattr(models["speech"], "transcribe", endless)
    return stops


def test_a_client_that_leaves_stops_its_transcription(server, stops):
    with send_form(server, SOUND):
        wait_until(lambda: stops)
        assert not stops[0].is_set()
    wait_until(stops[0].is_set)


def test_a_second_interrupt_stops_the_work_under_way(models, stops, caplog):
    with serving(models) as server, send_form(server, SOUND):
        wait_until(lambda: stops)
        for _ in range(2):
            server.server.handle_exit(signal.SIGINT, None)
        assert stops[0].wait(PATIENCE / 2)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_classifier_is_refused(tmp_path):
    tasks.export(tiny_tasks.classifier(tmp_path)).save(tmp_path / "labels.pte")
    with pytest.raises(LoadError, match="labels.pte: the protocol has no route for a classifier"):
        load_models([tmp_path / "labels.pte"], None, None)
