"""Chat completions and completions: from a request to generations, and from those to choices."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from starlette.types import ASGIApp

from rushlight.errors import RunError
from rushlight.sdk.serve.calls import Call
from rushlight.sdk.serve.generation_fields import Chat, Completion, Sampling
from rushlight.sdk.serve.replies import ApiError, EventStream, Json, json_response
from rushlight.sdk.serve.stepper import Job, Stepper, Update
from rushlight.text import Generation, Logprob
from rushlight.text.tools import as_call

_IMPOSSIBLE = -9999.0  # The protocol's own stand-in for the logarithm of 0.
# Tokenizing megabytes would hold up all other requests for seconds, only to find that they don't fit.
_BYTES_PER_TOKEN, _SPARE_BYTES = 64, 2**18
# How the engine's errors start where a request is too long for the context, or for the cache even when it is alone.
_TOO_LONG = "the prompt has ", "the sequence has "


class _Reply(ABC):
    kind: str
    chunk_kind: str
    id_prefix: str

    def __init__(self, request: Sampling, stepper: Stepper, prompts: int, streams_text: bool) -> None:
        self._sampling, self._stepper, self._model = request, stepper, stepper.model
        self._count, self._streams_text = prompts * request.n, streams_text
        self._head = {"id": self.id_prefix + secrets.token_hex(12), "created": int(time.time()), "model": request.model}
        self._ended: dict[int, Generation] = {}

    @abstractmethod
    def _generations(self) -> Iterator[Generation]:
        """`n` for each prompt. It runs on another thread."""

    @abstractmethod
    def _choice(self, update: Update) -> Json: ...

    async def respond(self, call: Call) -> ASGIApp:
        call.queue_for(self._count)
        context = self._model.context
        if len(call.body) > _SPARE_BYTES + self._count // self._sampling.n * context * _BYTES_PER_TOKEN:
            message = f"the request is far too long for the model's context of {context} tokens"
            raise ApiError(400, message, code="context_length_exceeded")
        job = Job(self._count, self._streams_text, call.started)
        call.callback(job.cancel)
        try:
            await self._stepper.start(job, self._generations)
        except RunError as error:
            raise _refusal(error) from None
        if self._sampling.stream:
            return EventStream(self._chunks(job))
        choices = sorted([choice async for choice in self._choices(job)], key=lambda choice: choice["index"])
        return json_response(self._head | {"object": self.kind, "choices": choices, "usage": self._usage()})

    async def _choices(self, job: Job) -> AsyncGenerator[Json, None]:
        try:
            async for update in job.updates():
                if update.ended:
                    self._ended[update.choice] = update.ended
                yield {"index": update.choice} | self._choice(update)
        except RunError as error:
            if str(error).startswith((*_TOO_LONG, "json_schema ")):  # A client would retry a 500, in vain.
                raise _refusal(error) from None
            raise

    async def _chunks(self, job: Job) -> AsyncGenerator[Json, None]:
        has_usage = self._sampling.stream_options.include_usage
        head = self._head | {"object": self.chunk_kind} | ({"usage": None} if has_usage else {})
        async for choice in self._choices(job):
            yield head | {"choices": [choice]}
        if has_usage:
            yield head | {"choices": [], "usage": self._usage()}

    def _usage(self) -> Json:
        firsts = [self._ended[choice] for choice in range(0, self._count, self._sampling.n)]
        prompt = sum(len(each.prompt_ids) for each in firsts)
        generated = sum(len(each.token_ids) for each in self._ended.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": sum(each.reused_tokens for each in firsts)},
        }

    def _token(self, token_id: int, logprob: float) -> Json:
        spelled = self._stepper.token_bytes(token_id)
        name = spelled.decode(errors="backslashreplace")
        return {"token": name, "logprob": max(logprob, _IMPOSSIBLE), "bytes": list(spelled)}

    def _likeliest(self, logprob: Logprob) -> list[Json]:
        return [self._token(*each) for each in logprob.likeliest.items()]


def _refusal(error: RunError) -> ApiError:
    return ApiError(400, str(error), code="context_length_exceeded" if str(error).startswith(_TOO_LONG) else None)


def _finish_reason(update: Update) -> str | None:
    return None if update.ended is None else "stop" if update.ended.finish_reason == "stop" else "length"


class ChatReply(_Reply):
    kind, chunk_kind, id_prefix = "chat.completion", "chat.completion.chunk", "chatcmpl-"

    def __init__(self, request: Chat, stepper: Stepper) -> None:
        request.check()
        super().__init__(request, stepper, 1, request.stream and not request.forced)
        self._request = request
        self._begun: set[int] = set()

    def _generations(self) -> Iterator[Generation]:
        request = self._request
        prompt: Any = [message.for_template() for message in request.messages]
        template = request.template_options()
        if request.forced:  # The model sees the tools, but a schema takes the place of its own way to call them.
            prompt, template = self._model.tokenize(prompt, **template), {}
        for choice in range(request.n):
            yield self._model.generate(prompt, **template, **request.options(choice))

    def _choice(self, update: Update) -> Json:
        request, calls = self._request, self._calls(update)
        text = "" if calls and request.forced else update.text
        message: Json = {"content": (text or None) if calls else text}
        if update.choice not in self._begun:
            self._begun.add(update.choice)
            message |= {"role": "assistant", "refusal": None}
        if calls:
            message["tool_calls"] = [{"index": i} | call for i, call in enumerate(calls)] if request.stream else calls
        tokens = [self._token(*each[:2]) | {"top_logprobs": self._likeliest(each)} for each in update.logprobs]
        reason = _finish_reason(update)
        return {
            "delta" if request.stream else "message": message,
            "logprobs": {"content": tokens, "refusal": None} if request.logprobs else None,
            "finish_reason": "tool_calls" if calls and reason == "stop" else reason,
        }

    def _calls(self, update: Update) -> list[Json]:
        if update.ended is None:
            return []
        calls = update.ended.tool_calls
        if self._request.forced and update.ended.finish_reason == "stop":
            calls = [as_call(**json.loads(update.text))]
        return list(map(_with_arguments_as_text, calls if self._request.parallel_tool_calls else calls[:1]))


def _with_arguments_as_text(call: Json) -> Json:
    function = call["function"]
    return call | {"function": function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}}


class CompletionReply(_Reply):
    kind, chunk_kind, id_prefix = "text_completion", "text_completion", "cmpl-"

    def __init__(self, request: Completion, stepper: Stepper) -> None:
        super().__init__(request, stepper, len(request.prompt), request.stream)
        self._request = request
        self._characters = Counter[int]()

    def _generations(self) -> Iterator[Generation]:
        request = self._request
        for prompt in request.prompt:
            ids = self._model.encode(prompt) if isinstance(prompt, str) else prompt
            for choice in range(request.n):
                yield self._model.generate(ids, logprobs=request.logprobs, **request.options(choice))

    def _choice(self, update: Update) -> Json:
        logprobs = None if self._request.logprobs is None else self._logprobs(update)
        return {"text": update.text, "logprobs": logprobs, "finish_reason": _finish_reason(update)}

    def _logprobs(self, update: Update) -> Json:
        tokens, offsets = [self._token(*each[:2]) for each in update.logprobs], []
        for token in tokens:
            offsets.append(self._characters[update.choice])
            # A character counts at its first byte.
            self._characters[update.choice] += sum(byte >> 6 != 0b10 for byte in token["bytes"])
        likeliest = ([*self._likeliest(each), token] for each, token in zip(update.logprobs, tokens, strict=True))
        return {
            "tokens": [token["token"] for token in tokens],
            "token_logprobs": [token["logprob"] for token in tokens],
            "top_logprobs": [{token["token"]: token["logprob"] for token in each} for each in likeliest],
            "text_offset": offsets,
        }
