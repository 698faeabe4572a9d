"""Embeddings and reranking."""

import base64
import secrets
from collections.abc import Hashable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from starlette.responses import Response

from rushlight.errors import RunError
from rushlight.sdk.serve.batcher import SLICE, Batcher
from rushlight.sdk.serve.fields import LONE, Fields, SomeItems
from rushlight.sdk.serve.metrics import Metrics
from rushlight.sdk.serve.replies import ApiError, Json, json_response, unsupported
from rushlight.tasks import Task, Usage

_MOST_TEXTS = 2048


def _not_ids(given: object) -> object:
    if isinstance(given, int | list):
        raise unsupported("input", "expected text, since the token ids that clients send are another tokenizer's")
    return given


def _text_of(given: object) -> object:
    return given["text"] if isinstance(given, dict) and given.keys() == {"text"} else given


class _TextFields(Fields):
    model: str
    # Not OpenAI's.
    prompt_name: str | None = None
    truncate: bool = False


class Embed(_TextFields):
    input: Annotated[
        SomeItems[Annotated[str, Field(min_length=1), BeforeValidator(_not_ids)]], Field(max_length=_MOST_TEXTS), LONE
    ]
    dimensions: Annotated[int, Field(ge=1)] | None = None
    encoding_format: Literal["float", "base64"] = "float"
    user: str = ""  # A label, which asks nothing of the answer.


class Rerank(_TextFields):
    query: str
    documents: Annotated[SomeItems[Annotated[str, BeforeValidator(_text_of)]], Field(max_length=_MOST_TEXTS)]
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = False


class _Result(NamedTuple):
    value: Any
    tokens: int
    is_cut: bool


class _TextModel:
    def __init__(self, name: str, task: Task, metrics: Metrics) -> None:
        self._task, self._batcher = task, Batcher(self._compute)
        self._tokens = metrics.tokens.labels(name, "prompt")

    def close(self) -> None:
        self._batcher.close()

    def _call(self, key: Any, texts: list[str], usage: Usage) -> NDArray[np.float32]:
        raise NotImplementedError

    def _compute(self, key: Hashable, texts: list[str]) -> list[_Result]:
        usage = Usage()
        values = self._call(key, texts, usage)
        self._tokens.inc(sum(usage.tokens))
        return list(map(_Result, values, usage.tokens, usage.truncated))

    async def _run(self, key: Hashable, texts: list[str], param: str, truncate: bool) -> tuple[list[Any], Json]:
        """A value for each text, and the usage."""
        # Texts of like lengths run best together, and the longest show soonest whether any is too long.
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        values, tokens = [None] * len(texts), 0
        for indices in (order[start : start + SLICE] for start in range(0, len(order), SLICE)):
            try:
                results = await self._batcher.run(key, [texts[index] for index in indices])
            except RunError as error:
                raise ApiError(400, str(error)) from None
            for index, result in zip(indices, results, strict=True):
                if result.is_cut and not truncate:
                    message = f"{param}[{index}] has more than the model's {result.tokens} tokens"
                    advice = 'shorten it, or have it cut with "truncate": true'
                    raise ApiError(400, f"{message}: {advice}", param=param, code="context_length_exceeded")
                values[index], tokens = result.value, tokens + result.tokens
        return values, {"prompt_tokens": tokens, "total_tokens": tokens}


class Embedder(_TextModel):
    async def respond(self, request: Embed) -> Response:
        key = request.prompt_name, request.dimensions
        vectors, usage = await self._run(key, request.input, "input", request.truncate)

        def written(vector: NDArray[np.float32]) -> object:
            is_packed = request.encoding_format == "base64"
            return base64.b64encode(vector.astype("<f4").tobytes()).decode() if is_packed else vector.tolist()

        data = [{"object": "embedding", "index": i, "embedding": written(vector)} for i, vector in enumerate(vectors)]
        return json_response({"object": "list", "model": request.model, "data": data, "usage": usage})

    def _call(self, key: tuple[str | None, int | None], texts: list[str], usage: Usage) -> NDArray[np.float32]:
        name, dimensions = key
        return self._task.embed(texts, prompt_name=name, dimensions=dimensions, normalize=bool(dimensions), usage=usage)


class Ranker(_TextModel):
    async def respond(self, request: Rerank) -> Response:
        key = request.prompt_name, request.query
        scores, usage = await self._run(key, request.documents, "documents", request.truncate)
        results = [
            {"index": index, "relevance_score": float(scores[index])}
            | ({"document": {"text": request.documents[index]}} if request.return_documents else {})
            for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: request.top_n]
        ]
        reply = {"id": f"rerank-{secrets.token_hex(12)}", "model": request.model, "results": results, "usage": usage}
        return json_response(reply)

    def _call(self, key: tuple[str | None, str], texts: list[str], usage: Usage) -> NDArray[np.float32]:
        name, query = key
        return self._task.rank(query, texts, prompt_name=name, usage=usage)
