"""Each server, in a process of its own on loopback, and a light client for both."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..worker import end_with_parent

Json = dict[str, Any]
_HOST = "127.0.0.1"
PATIENCE = 300


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    model: str

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(_HOST, self.port, timeout=PATIENCE)

    def get(self, path: str) -> tuple[int, str]:
        with closing(self.connect()) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def send(self, connection: http.client.HTTPConnection, path: str, body: Json) -> None:
        connection.request("POST", path, json.dumps({"model": self.model} | body), {"content-type": "application/json"})

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def read_reply(connection: http.client.HTTPConnection) -> list[Json]:
    """The chunks of a stream, or the one object of any other reply."""
    response = connection.getresponse()
    body = response.read().decode()
    if response.status != 200:
        raise RuntimeError(f"the server answered {response.status}: {body}")
    if not body.startswith("data: "):
        return [json.loads(body)]
    return [json.loads(line.removeprefix("data: ")) for line in body.split("\n") if line.startswith("data: {")]


@contextmanager
def _running(command: Sequence[object], model: str) -> Iterator[Server]:
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command), "--host", _HOST, "--port", str(port)]
    environment = {name: value for name, value in os.environ.items() if name != "RUSHLIGHT_API_KEY"}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, stdout=log, stderr=log, env=environment, preexec_fn=end_with_parent) as process,
    ):
        try:
            server, deadline = Server(port, process.pid, model), time.monotonic() + PATIENCE
            while not _is_healthy(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{words[0]} did not start")
                time.sleep(0.1)
            yield server
        except Exception:
            log.seek(0)
            print(log.read(), file=sys.stderr)
            raise
        finally:
            process.kill()


def _is_healthy(server: Server) -> bool:
    with suppress(ConnectionError):
        return server.get("/health")[0] == 200
    return False


def ours(path: Path, threads: int) -> AbstractContextManager[Server]:
    return _running([sys.executable, "-m", "rushlight.sdk.cli", "serve", path, "--threads", threads], path.stem)


def llama_server(program: Path, path: Path, threads: int, options: Sequence[object]) -> AbstractContextManager[Server]:
    return _running(
        [program, "-m", path, "-t", threads, "-tb", threads, "--offline", "--no-webui", *options], path.stem
    )
