"""Ends connections whose clients are too slow. uvicorn itself would wait for them for ever."""

import asyncio
import math
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from rushlight.sdk.serve.settings import Limits


class Connection(H11Protocol):
    def __init__(self, limits: Limits, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits = limits
        self._receiving: asyncio.TimerHandle | None = None
        self._sending: asyncio.TimerHandle | None = None
        self._awaited_since, self._received = math.inf, 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # So that any byte that the client has no room for starts the clock.
        self._await_request()
        if len(self.connections) > self._limits.queue + self._limits.spare_connections:
            # Idle or stalled connections must not keep a new one out.
            ours = (each for each in self.connections if isinstance(each, Connection))
            oldest = min(ours, key=lambda each: each._awaited_since)
            oldest._stop_awaiting()
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_awaiting()
        self._stop_sending()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def handle_events(self) -> None:
        super().handle_events()
        if self.conn.their_state not in (h11.IDLE, h11.SEND_BODY):
            self._stop_awaiting()

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self._await_request()
        super().on_response_complete()

    def pause_writing(self) -> None:
        seconds = self._limits.send_seconds + self.transport.get_write_buffer_size() * self._limits.seconds_per_byte
        self._sending = self.loop.call_later(seconds, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        self._stop_sending()
        super().resume_writing()

    def _await_request(self) -> None:
        self._stop_awaiting()
        self._awaited_since, self._received = self.loop.time(), 0
        self._check_request()

    def _check_request(self) -> None:
        limits = self._limits
        # A body that was refused is still read, so that the client gets to see why. It earns no more time than another.
        earned = min(self._received, limits.upload_bytes) * limits.seconds_per_byte
        deadline = self._awaited_since + limits.receive_seconds + earned
        if self.loop.time() < deadline:
            self._receiving = self.loop.call_at(deadline, self._check_request)
        else:
            self.transport.close()

    def _stop_awaiting(self) -> None:
        self._awaited_since = math.inf
        if self._receiving:
            self._receiving.cancel()

    def _stop_sending(self) -> None:
        if self._sending:
            self._sending.cancel()
