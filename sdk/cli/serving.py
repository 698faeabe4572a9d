"""`rushlight serve`."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

from rushlight.errors import Error
from rushlight.sdk.serve.settings import Settings

_NEEDED = "prometheus_client", "pydantic", "python_multipart", "starlette", "uvicorn"


def serve(
    paths: Sequence[Path], host: str, port: int, settings: Settings, threads: int | None, cache_tokens: int | None
) -> None:
    for name in _NEEDED:
        if importlib.util.find_spec(name) is None:
            advice = 'Install rushlight with its `serve` extra: pip install ".[serve]" in a checkout.'
            raise Error(f"Serving needs {name}, which is not installed. {advice}")
    from rushlight.sdk.serve import server
    from rushlight.sdk.serve.models import load_models

    with server.listen(host, port, settings) as listener:
        server.serve(load_models(paths, threads, cache_tokens), listener, settings)
