"""The one thread that runs a language model for all requests."""

import asyncio
import functools
import itertools
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from rushlight.errors import RunError
from rushlight.sdk.serve.metrics import Metrics
from rushlight.text import Generation, LanguageModel, Logprob

# The event loop and the clients take their time from the model's cores, so they are woken no more often than this, but
# for an answer's start and end.
_SECONDS_BETWEEN_UPDATES = 0.025


class Update(NamedTuple):
    """What an answer has gained since its last update."""

    choice: int
    text: str
    logprobs: list[Logprob]
    ended: Generation | None  # In the last update, when the stepper has let go of it.


class Job:
    """The answers to one request. Without `streams`, each has a single update."""

    def __init__(self, count: int, streams: bool, started: float) -> None:
        self.count, self.streams, self.started = count, streams, started
        self.is_over = False
        self.mailbox: asyncio.Queue[Update | Exception] = asyncio.Queue()

    def cancel(self) -> None:
        self.is_over = True

    async def updates(self) -> AsyncIterator[Update]:
        left = self.count
        while left:
            update = await self.mailbox.get()
            if isinstance(update, Exception):
                raise update
            left -= update.ended is not None
            yield update


@dataclass
class _Answer:
    job: Job
    choice: int
    generation: Generation
    sent_characters: int = 0
    sent_tokens: int = 0

    def update(self) -> Update:
        own = self.generation
        text, logprobs = own.text[self.sent_characters :], (own.logprobs or [])[self.sent_tokens :]
        self.sent_characters, self.sent_tokens = len(own.text), len(own.token_ids)
        return Update(self.choice, text, logprobs, own if own.finish_reason else None)


_Mail = list[tuple[Job, Update | Exception]]


class Stepper:
    def __init__(self, name: str, model: LanguageModel, metrics: Metrics) -> None:
        self.model, self.token_bytes = model, functools.cache(model.token_bytes)
        self._name, self._metrics = name, metrics
        metrics.watch(name, model)
        self._loop = asyncio.get_running_loop()
        # A long prompt or a large schema must halt neither the steps nor the event loop.
        self._preparer = ThreadPoolExecutor(1, "prepare")
        self._arrivals: queue.SimpleQueue[_Answer | None] = queue.SimpleQueue()
        self._answers: list[_Answer] = []
        self._turns, self._last_update = itertools.count(), 0.0
        self._thread = threading.Thread(target=self._run, name="step", daemon=True)
        self._thread.start()

    async def start(self, job: Job, generations: Callable[[], Iterator[Generation]]) -> None:
        def prepare() -> None:
            # Each joins the engine as it is made, so from then on the stepper must know of it, to close it.
            for choice, generation in enumerate(generations()):
                self._arrivals.put(_Answer(job, choice, generation))
                if job.is_over:
                    return

        await self._loop.run_in_executor(self._preparer, prepare)

    def close(self) -> None:
        self._preparer.shutdown(cancel_futures=True)
        self._arrivals.put(None)
        self._thread.join()

    def _run(self) -> None:
        while self._admit():
            mail: _Mail = []
            leader = self._leader()
            self._try(leader, mail, leader.generation.step)
            is_due = time.monotonic() > self._last_update + _SECONDS_BETWEEN_UPDATES
            for answer in self._answers:
                self._collect(answer, mail, is_due)
            if is_due:
                self._last_update = time.monotonic()
            if mail:
                self._loop.call_soon_threadsafe(_deliver, mail)

    def _admit(self) -> bool:
        """Waits until there is work. False if the server is closing."""
        while True:
            self._retire()
            if self._answers and self._arrivals.empty():
                return True
            if (arrival := self._arrivals.get()) is None:
                return False
            self._answers.append(arrival)

    def _leader(self) -> _Answer:
        """The engine favours the answer that is stepped. So they take turns, but of those that wait only the oldest."""
        candidates = [answer for answer in self._answers if answer.generation.token_ids]
        candidates += itertools.islice((answer for answer in self._answers if not answer.generation.token_ids), 1)
        return candidates[next(self._turns) % len(candidates)]

    def _collect(self, answer: _Answer, mail: _Mail, is_due: bool) -> None:
        own = answer.generation
        had_begun = bool(own.token_ids)
        self._try(answer, mail, own.take)
        if own.token_ids and not had_begun:
            self._metrics.first_token_seconds.labels(self._name).observe(time.monotonic() - answer.job.started)
        has_news = len(own.text) > answer.sent_characters and (is_due or not answer.sent_characters)
        if own.finish_reason or (answer.job.streams and has_news):
            mail.append((answer.job, answer.update()))

    def _try(self, answer: _Answer, mail: _Mail, action: Callable[[], object]) -> None:
        try:
            action()
        except BaseException as error:  # A panic in a library of Rust is no Exception, and this thread must go on.
            answer.job.cancel()
            mail.append((answer.job, error if isinstance(error, Exception) else RunError("the generation failed")))

    def _retire(self) -> None:
        going_on = []
        for answer in self._answers:
            own = answer.generation
            if own.finish_reason or answer.job.is_over:
                own.close()
                self._metrics.tokens.labels(self._name, "prompt").inc(len(own.prompt_ids) if own.token_ids else 0)
                self._metrics.tokens.labels(self._name, "generated").inc(len(own.token_ids))
            else:
                going_on.append(answer)
        self._answers = going_on


def _deliver(mail: _Mail) -> None:
    for job, update in mail:
        job.mailbox.put_nowait(update)
