"""Joins the texts of concurrent requests into one call of a model."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

# A request comes a slice at a time, so that it holds up no other for long, and stops soon after its client has left.
SLICE = 64
_MOST_TEXTS = 4 * SLICE


class _Slice(NamedTuple):
    key: Hashable
    texts: Sequence[str]
    results: asyncio.Future[list[Any]]


class Batcher:
    """`compute(key, texts)` gives a result for each text. Only texts of equal keys are joined.

    Nothing waits for a batch to fill: what comes during one call goes into the next.
    """

    def __init__(self, compute: Callable[[Any, list[str]], list[Any]]) -> None:
        self._compute, self._thread = compute, ThreadPoolExecutor(1, "batch")
        self._waiting: list[_Slice] = []
        self._worker: asyncio.Task[None] | None = None

    async def run(self, key: Hashable, texts: Sequence[str]) -> list[Any]:
        results: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Slice(key, texts, results))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await results

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._settle(batch)

    def _next_batch(self) -> list[_Slice]:
        batch: list[_Slice] = []
        room, waiting, self._waiting = _MOST_TEXTS, self._waiting, []
        for each in waiting:
            if each.results.cancelled():
                continue
            if batch and (each.key != batch[0].key or len(each.texts) > room):
                self._waiting.append(each)
            else:
                batch.append(each)
                room -= len(each.texts)
        return batch

    async def _settle(self, batch: list[_Slice]) -> None:
        texts = [text for each in batch for text in each.texts]
        try:
            loop = asyncio.get_running_loop()
            results = await loop.run_in_executor(self._thread, self._compute, batch[0].key, texts)
        except Exception as error:
            for each in batch:
                if len(batch) > 1:  # One request's text must not fail the others.
                    await self._settle([each])
                elif not each.results.cancelled():
                    each.results.set_exception(error)
            return
        for each in batch:
            own, results = results[: len(each.texts)], results[len(each.texts) :]
            if not each.results.cancelled():
                each.results.set_result(own)
