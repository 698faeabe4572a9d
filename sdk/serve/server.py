"""The socket, and the server's start and end."""

import asyncio
import functools
import signal
import socket
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import uvicorn

from rushlight.errors import Error
from rushlight.sdk.serve.access import is_loopback
from rushlight.sdk.serve.api import Api
from rushlight.sdk.serve.connections import Connection
from rushlight.sdk.serve.logs import log, log_discreetly
from rushlight.sdk.serve.models import Model
from rushlight.sdk.serve.settings import Settings

_SECONDS_BETWEEN_CHECKS = 0.1


def listen(host: str, port: int, settings: Settings) -> socket.socket:
    try:
        # Where a name has both kinds of address, clients are surest to try IPv4.
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if settings.api_key is None and not is_loopback(str(address[0])):
            raise Error(f"other machines could reach {host}, so it needs --api-key, or RUSHLIGHT_API_KEY")
        # asyncio turns Nagle's algorithm off only where a socket names its protocol.
        return socket.socket(family, kind, protocol, socket.create_server(address, family=family).detach())
    except (OSError, UnicodeError) as error:
        raise Error(f"can't listen on {host}, port {port}: {error}") from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Set `should_exit`, and it ends when the requests that have begun have."""

    def __init__(self, models: Mapping[str, Model], settings: Settings) -> None:
        self._models, self._settings = models, settings
        connection: Any = functools.partial(Connection, settings.limits)
        config = uvicorn.Config(
            "",  # The app needs the event loop.
            http=connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=3600,  # Connection ends an idle one sooner.
        )
        super().__init__(config)

    async def serve_on(self, listener: socket.socket) -> None:
        with closing(Api(self._models, self._settings)) as api:
            self.config.app = api.app()
            await self.serve([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """With `force_exit`, uvicorn only stops waiting. Hanging up stops the work, which `Api.close` waits for."""
        ending = asyncio.create_task(super().shutdown(sockets))
        while pending := {task for task in (ending, *self.server_state.tasks) if not task.done()}:
            if self.force_exit:
                for connection in list(self.server_state.connections):
                    connection.transport.abort()
            await asyncio.wait(pending, timeout=_SECONDS_BETWEEN_CHECKS)
        await ending


def serve(models: Mapping[str, Model], listener: socket.socket, settings: Settings) -> None:
    """Until Ctrl-C or SIGTERM, or on Windows Ctrl-Break."""
    log_discreetly()
    server = Server(models, settings)
    # At its end uvicorn passes the signal on to the earlier handler, and the default one would kill the process.
    for number in uvicorn.server.HANDLED_SIGNALS:
        signal.signal(number, server.handle_exit)
    log.info("serving %s at %s/v1", ", ".join(models), url_of(listener))
    asyncio.run(server.serve_on(listener))
