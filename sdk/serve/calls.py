"""A request's life: its key, its body, its place in the queue, and its end if the client leaves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rushlight.sdk.serve.access import check_key
from rushlight.sdk.serve.metrics import Metrics
from rushlight.sdk.serve.replies import ApiError, as_api_error
from rushlight.sdk.serve.settings import Limits

_CLIENT_LEFT = 499


class _Budget:
    def __init__(self, size: int, unit: str) -> None:
        self.size, self.used, self._unit = size, 0, unit

    def check(self, amount: int) -> None:
        if self.used + amount > self.size:
            message = f"the server is full, with its limit of {self.size} {self._unit}: try again later"
            raise ApiError(429, message, code="rate_limit_exceeded")

    def take(self, amount: int) -> None:
        self.check(amount)
        self.used += amount


class Capacity:
    def __init__(self, limits: Limits) -> None:
        self.places = _Budget(limits.queue, "answers in the queue")
        self.bytes = _Budget(limits.held_bytes, "bytes of requests")


class Call(ExitStack):
    """A request, and what it holds until it ends in any way."""

    def __init__(self, request: Request, capacity: Capacity) -> None:
        super().__init__()
        self.request, self.body, self.started = request, bytearray(), time.monotonic()
        self._capacity, self._places = capacity, 0
        self.callback(self._give_back)

    async def read_body(self, limit: int) -> None:
        """The call is queued only then, so that a slow sender holds no place."""
        self._check_size(int(self.request.headers.get("content-length", 0)), limit)
        self._capacity.places.check(1)
        async for chunk in self.request.stream():
            self._check_size(len(self.body) + len(chunk), limit)
            self._capacity.bytes.take(len(chunk))
            self.body += chunk
        self.queue_for(1)

    def queue_for(self, answers: int) -> None:
        if answers > (most := self._capacity.places.size):
            raise ApiError(400, f"the request asks for {answers} answers, but the queue holds {most}", param="n")
        self._capacity.places.take(answers - self._places)
        self._places = answers

    def expect(self, media_type: str) -> None:
        if self.request.headers.get("content-type", "").partition(";")[0].strip().lower() != media_type:
            raise ApiError(415, f"expected the header Content-Type: {media_type}")

    def _check_size(self, size: int, limit: int) -> None:
        if size > limit:
            raise ApiError(413, f"the body has more than the limit of {limit} bytes", code="request_too_large")

    def _give_back(self) -> None:
        self._capacity.places.used -= self._places
        self._capacity.bytes.used -= len(self.body)
        self.body = bytearray()


Handler = Callable[[Call], Awaitable[ASGIApp]]


@dataclass(frozen=True)
class Endpoint:
    route: str
    handler: Handler
    body_limit: int | None  # None if it takes no body, and does no work that needs the queue.
    api_key: str | None
    capacity: Capacity
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = outcome = _CLIENT_LEFT

        async def watched_send(message: Message) -> None:
            nonlocal status, outcome
            status = message.get("status", status)
            await send(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                outcome = status

        with Call(Request(scope, receive), self.capacity) as call:
            try:
                check_key(call.request.headers, self.api_key)
                if self.body_limit is None:
                    await self._answer(call, watched_send)
                else:
                    await call.read_body(self.body_limit)
                    await _unless_client_leaves(self._answer(call, watched_send), receive)
            except ClientDisconnect:
                pass
            except Exception as error:
                await as_api_error(error).response()(scope, receive, watched_send)
        self.metrics.requests.labels(self.route, outcome).inc()
        self.metrics.request_seconds.labels(self.route).observe(time.monotonic() - call.started)

    async def _answer(self, call: Call, send: Send) -> None:
        response = await self.handler(call)
        await response(call.request.scope, call.request.receive, send)


async def _unless_client_leaves(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    # Once the body has been read, the only message left is that of the connection's end.
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        leaving.cancel()
