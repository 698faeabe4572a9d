"""Serves folders to a browser on this machine, for the web's tests and its race."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# With these a page may share memory between threads.
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}


@dataclass(frozen=True)
class Site:
    url: str
    # The bodies of what pages POST, and those that they GET from /, which waits until there is one.
    posts: queue.Queue[bytes]
    messages: queue.Queue[bytes]


@contextlib.contextmanager
def serve(folders: Mapping[str, Path], headers: Mapping[str, str]) -> Iterator[Site]:
    """/NAME/FILE is that file of the folder with that name."""
    posts, messages = queue.Queue[bytes](), queue.Queue[bytes]()

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            name, _, rest = path.removeprefix("/").partition("/")
            if name not in folders:
                return ""
            self.directory = str(folders[name])
            return super().translate_path(f"/{rest}")

        def end_headers(self) -> None:
            for name, value in headers.items():
                self.send_header(name, value)
            super().end_headers()

        def do_GET(self) -> None:
            if self.path != "/":
                return super().do_GET()
            body = messages.get()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()
            posts.put(body)

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield Site(f"http://127.0.0.1:{server.server_port}", posts, messages)
        finally:
            server.shutdown()
