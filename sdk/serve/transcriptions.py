"""Transcriptions."""

import asyncio
import functools
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from rushlight.errors import RunError
from rushlight.sdk.serve.calls import Call
from rushlight.sdk.serve.fields import Fields
from rushlight.sdk.serve.replies import ApiError, Json, json_response, unsupported
from rushlight.tasks import AudioTooLongError, Segment, Task

# They take turns at the model. With several, a short recording, or the refusal of a long one, need not wait for the end
# of another.
_THREADS = 4
_PIECE_BYTES = 2**18


class Transcribe(Fields):
    neutral: ClassVar = {
        "chunking_strategy": ["auto"],
        "stream": ["false", "False"],
        "timestamp_granularities": ["segment"],
    }

    model: str
    file: bytes
    language: str | None = None
    prompt: str | None = None
    response_format: Literal["json", "verbose_json", "text", "srt", "vtt"] = "json"
    temperature: Annotated[float, Field(strict=False)] = 0

    @classmethod
    async def of_form(cls, call: Call) -> Self:
        async def pieces() -> Any:
            for start in range(0, len(call.body), _PIECE_BYTES):
                yield bytes(call.body[start : start + _PIECE_BYTES])
                await asyncio.sleep(0)

        call.expect("multipart/form-data")
        parser = MultiPartParser(call.request.headers, pieces(), max_files=1, max_fields=32)
        parser.spool_max_size = len(call.body)  # It is in memory already.
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise ApiError(400, f"the body is not a valid form: {error.message}") from None
        try:
            given: Json = {}
            for key, value in form.multi_items():
                name = key.removesuffix("[]")
                if name in given:
                    raise unsupported(name[:80], "it can have only one value")
                given[name] = await value.read() if isinstance(value, UploadFile) else value or None
        finally:
            await form.close()
        if isinstance(given.get("file"), str):
            raise ApiError(400, "file: expected the recording itself, as an upload", param="file")
        request = cls.checked(given)
        if request.temperature:
            raise unsupported("temperature", "only 0 is supported")
        return request


class Transcriber:
    def __init__(self, task: Task, most_seconds: float) -> None:
        self._task, self._most_seconds = task, most_seconds
        self._threads = ThreadPoolExecutor(_THREADS, "transcribe")

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def respond(self, request: Transcribe, call: Call) -> Response:
        stop = threading.Event()
        call.callback(stop.set)
        options: Json = {"language": request.language, "prompt": request.prompt, "max_seconds": self._most_seconds}
        work = functools.partial(self._task.transcribe, request.file, **options, stop=stop)
        try:
            transcript = await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except AudioTooLongError as error:
            raise ApiError(413, str(error), param="file", code="audio_too_long") from None
        except RunError as error:
            raise ApiError(400, str(error)) from None
        if request.response_format not in ("json", "verbose_json"):
            return PlainTextResponse(transcript.format(request.response_format))
        reply: Json = {"text": transcript.text, "usage": {"type": "duration", "seconds": transcript.duration}}
        if request.response_format == "verbose_json":
            reply |= {
                "language": self._task.languages.get(transcript.language or "", "").lower(),
                "duration": transcript.duration,
                "segments": [_segment(*each) for each in enumerate(transcript.segments)],
            }
        return json_response(reply)


def _segment(index: int, segment: Segment) -> Json:
    text = segment.text.encode()
    return {
        "id": index,
        "seek": round(segment.start * 100),  # In frames of the spectrogram.
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": list(segment.tokens),
        "temperature": 0.0,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": segment.no_speech_prob,
    }
