"""The routes."""

import time
from collections.abc import Mapping
from typing import TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from rushlight.sdk.serve.access import BrowserGuard
from rushlight.sdk.serve.calls import Call, Capacity, Endpoint, Handler
from rushlight.sdk.serve.completions import ChatReply, CompletionReply
from rushlight.sdk.serve.generation_fields import Chat, Completion
from rushlight.sdk.serve.metrics import Metrics
from rushlight.sdk.serve.models import Model
from rushlight.sdk.serve.replies import ApiError, Json, json_response
from rushlight.sdk.serve.settings import Settings
from rushlight.sdk.serve.stepper import Stepper
from rushlight.sdk.serve.texts import Embed, Embedder, Ranker, Rerank
from rushlight.sdk.serve.transcriptions import Transcribe, Transcriber
from rushlight.text import LanguageModel

_Worker = Stepper | Embedder | Ranker | Transcriber
W = TypeVar("W", bound=_Worker)
_ROUTES = {
    Stepper: "/v1/chat/completions or /v1/completions",
    Embedder: "/v1/embeddings",
    Ranker: "/v1/rerank",
    Transcriber: "/v1/audio/transcriptions",
}


class Api:
    """It is made, used and closed on one event loop."""

    def __init__(self, models: Mapping[str, Model], settings: Settings) -> None:
        self._settings, self._created = settings, int(time.time())
        self._metrics, self._capacity = Metrics(), Capacity(settings.limits)
        self._metrics.queue.set_function(lambda: self._capacity.places.used)
        self._workers = {name: self._worker_for(name, model) for name, model in models.items()}

    def app(self) -> ASGIApp:
        limits = self._settings.limits
        routes = [
            self._route("/health", self._health, needs_key=False),
            self._route("/metrics", self._read_metrics),
            self._route("/v1/models", self._list_models),
            self._route("/v1/models/{name}", self._describe_model),
            self._route("/v1/chat/completions", self._chat, limits.json_bytes),
            self._route("/v1/completions", self._complete, limits.json_bytes),
            self._route("/v1/embeddings", self._embed, limits.json_bytes),
            self._route("/v1/rerank", self._rerank, limits.json_bytes),
            self._route("/v1/audio/transcriptions", self._transcribe, limits.upload_bytes),
        ]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _refuse_route})
        app.router.redirect_slashes = False
        return BrowserGuard(app, self._settings)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _worker_for(self, name: str, model: Model) -> _Worker:
        if isinstance(model, LanguageModel):
            return Stepper(name, model, self._metrics)
        if model.task == "transcribe":
            return Transcriber(model, self._settings.limits.audio_seconds)
        return (Embedder if model.task == "embed" else Ranker)(name, model, self._metrics)

    def _route(self, path: str, handler: Handler, body_limit: int | None = None, needs_key: bool = True) -> Route:
        key = self._settings.api_key if needs_key else None
        endpoint = Endpoint(path, handler, body_limit, key, self._capacity, self._metrics)
        return Route(path, endpoint, methods=["GET" if body_limit is None else "POST"])

    def _check_name(self, name: str) -> None:
        if name not in self._workers:
            message = f"there is no model {name!r:.80}; the server has {', '.join(self._workers)}"
            raise ApiError(404, message, param="model", code="model_not_found")

    def _worker(self, name: str, kind: type[W]) -> W:
        self._check_name(name)
        if not isinstance(worker := self._workers[name], kind):
            raise ApiError(400, f"the model {name} is for {_ROUTES[type(worker)]}", param="model")
        return worker

    def _card(self, name: str) -> Json:
        self._check_name(name)
        return {"id": name, "object": "model", "created": self._created, "owned_by": "rushlight"}

    async def _health(self, call: Call) -> ASGIApp:
        return json_response({"status": "ok"})

    async def _read_metrics(self, call: Call) -> ASGIApp:
        return self._metrics.response()

    async def _list_models(self, call: Call) -> ASGIApp:
        return json_response({"object": "list", "data": list(map(self._card, self._workers))})

    async def _describe_model(self, call: Call) -> ASGIApp:
        return json_response(self._card(call.request.path_params["name"]))

    async def _chat(self, call: Call) -> ASGIApp:
        request = Chat.of(call)
        return await ChatReply(request, self._worker(request.model, Stepper)).respond(call)

    async def _complete(self, call: Call) -> ASGIApp:
        request = Completion.of(call)
        return await CompletionReply(request, self._worker(request.model, Stepper)).respond(call)

    async def _embed(self, call: Call) -> ASGIApp:
        request = Embed.of(call)
        return await self._worker(request.model, Embedder).respond(request)

    async def _rerank(self, call: Call) -> ASGIApp:
        request = Rerank.of(call)
        return await self._worker(request.model, Ranker).respond(request)

    async def _transcribe(self, call: Call) -> ASGIApp:
        request = await Transcribe.of_form(call)
        return await self._worker(request.model, Transcriber).respond(request, call)


async def _refuse_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = ApiError(error.status_code, f"there is no route {request.method} {request.scope['path']:.80}").response()
    response.headers.update(error.headers or {})
    return response
