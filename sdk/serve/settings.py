"""Who may use the server, and how much."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rushlight.errors import Error


@dataclass(frozen=True)
class Limits:
    # Answers that run or wait. A request has one for each prompt and `n`, and otherwise counts as one.
    queue: int = 256
    audio_seconds: float = 1800
    json_bytes: int = 4 * 2**20
    upload_bytes: int = 25 * 2**20
    held_bytes: int = 256 * 2**20  # Of all requests' bodies together.
    spare_connections: int = 512  # Beyond one for each place in the queue.
    # A client has so long to send a request, or to take what was sent to it, and more for each byte.
    receive_seconds: float = 30
    send_seconds: float = 30
    seconds_per_byte: float = 1 / 2**16


@dataclass(frozen=True)
class Settings:
    api_key: str | None = field(default=None, repr=False)
    origins: Sequence[str] = ()
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise Error("expected the API key to be one or more visible ASCII characters, with no space")
        for origin in self.origins:
            if origin == "*" and self.api_key is None:
                raise Error("--allow-origin '*' needs an API key, since any web page could then use the server")
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9.:\[\]_-]+", origin):
                raise Error(f"expected an origin such as http://localhost:3000, in lower case, with no path: {origin}")
