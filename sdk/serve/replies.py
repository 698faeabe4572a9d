"""Replies and errors, in OpenAI's shapes."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rushlight.errors import RunError
from rushlight.sdk.serve.logs import log

Json = dict[str, Any]
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> Response:
        return json_response(self.body, self.status, _HEADERS.get(self.status))


def unsupported(param: str, reason: str) -> ApiError:
    return ApiError(400, f"{param}: {reason}", param=param, code="unsupported_parameter")


def as_api_error(error: Exception) -> ApiError:
    """Any other kind of error is the server's own failure."""
    if isinstance(error, ApiError):
        return error
    log.error("a request failed", exc_info=error)
    return ApiError(500, str(error) if isinstance(error, RunError) else "the server failed: see its log")


def _encoded(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def json_response(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encoded(body), status, headers, "application/json")


class EventStream:
    """Server-sent events. A failure is the last of them, since the status has gone out."""

    def __init__(self, events: AsyncGenerator[Json, None]) -> None:
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(event: bytes, more: bool) -> None:
            await send({"type": "http.response.body", "body": b"data: %b\n\n" % event, "more_body": more})

        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        last = b"[DONE]"
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    await write(_encoded(event), more=True)
        except Exception as error:
            last = _encoded(as_api_error(error).body)
        await write(last, more=False)
