"""Generates text from an exported language model. The C++ engine takes and gives token ids; text is handled here."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rushlight.errors import RunError
from rushlight.runtime import _native
from rushlight.runtime.method import to_seconds
from rushlight.runtime.origin import Data, Origin, Source, count
from rushlight.text import options
from rushlight.text.guides import Guide, StopGuide
from rushlight.text.inputs import Prompt, PromptReader
from rushlight.text.record import TOKENIZER_KEY, read_record
from rushlight.text.schemas import Schemas
from rushlight.text.stopping import Transcript, sort_stops
from rushlight.text.streaming import Generation
from rushlight.text.tokens import MOST_TOKENS, Vocabulary, as_ids
from rushlight.text.tools import as_tools

Tools = Sequence[Mapping[str, Any] | Callable[..., Any]]


def load(
    path_or_bytes: Source,
    *,
    threads: int | None = None,
    data: Data = None,
    memory_limit: int | None = None,
    cache_tokens: int | None = None,
) -> "LanguageModel":
    """Loads a file that `rushlight.text.export` or `rushlight export` made of a language model.

    `cache_tokens` is how many tokens all generations may hold together. The other arguments are `rushlight.load`'s.
    """
    tokens = 0 if cache_tokens is None else count(cache_tokens, "cache_tokens", least=1)
    return LanguageModel(Origin(path_or_bytes, threads, data, memory_limit), tokens)


class CacheUsage(NamedTuple):
    """`used_bytes` are held by running generations, and `kept_bytes` for later prompts that start in the same way."""

    capacity_tokens: int
    running: int
    waiting: int
    used_bytes: int
    kept_bytes: int


class LanguageModel:
    """A model with its tokenizer and its cache. Any thread may use it, and its generations are computed together.

    A pickle holds the files and the options of the load. It has no generations, and an empty cache.
    """

    def __init__(self, origin: Origin, cache_tokens: int) -> None:
        """Use `load`."""
        self._origin, self._cache_tokens = origin, cache_tokens
        engine = _native.load_engine(origin.files, origin.threads, origin.memory_limit, cache_tokens)
        metadata = engine.metadata()
        self._engine, self._record = engine, read_record(metadata)
        self._vocabulary = Vocabulary(metadata[TOKENIZER_KEY])
        self._prompts = PromptReader(self._record, self._vocabulary, engine.source())

    @property
    def context(self) -> int:
        """The most tokens in a prompt and its answer."""
        return self._record.context

    @property
    def has_chat_template(self) -> bool:
        """Without one, a prompt is text to continue, or for the encoder to read."""
        return bool(self._record.chat_template)

    def cache_usage(self) -> CacheUsage:
        """How many generations run and wait, and what they hold."""
        return CacheUsage(*self._engine.usage())

    def tokenize(
        self,
        prompt: Prompt,
        *,
        tools: Tools | None = None,
        template_variables: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
    ) -> list[int]:
        """The ids that `generate` would read, even if they are more than the context holds."""
        return self._prompts.read(prompt, tools, template_variables, continue_final_message).ids

    def encode(self, text: str) -> list[int]:
        """The ids of text to continue, with no chat template. A special token's name in it becomes that token."""
        if not isinstance(text, str):
            raise RunError(f"expected text, got {type(text).__name__}")
        return self._vocabulary.encode(text, add_special_tokens=True)

    def token_bytes(self, token_id: int) -> bytes:
        """The UTF-8 of one token, which may be part of a character."""
        return self._vocabulary.spell(*as_ids([token_id]))

    def detokenize(self, ids: Iterable[int]) -> str:
        """The text of token ids, with the names of special tokens."""
        return self._vocabulary.decode(as_ids(ids), skip_special=False)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: int | None = None,
        seed: int | None = None,
        stop: Iterable[int | str] = (),
        json_schema: Mapping[str, Any] | type | None = None,
        tools: Tools | None = None,
        template_variables: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
        speculate: bool = True,
        timeout: float | None = None,
    ) -> Generation:
        """An iterator over the pieces of the answer, which are computed while any of the model's answers is read.

        What is not given comes from the model's `generation_config.json`. Where that is silent too, the temperature
        is 0.7 and `top_p` is 0.95.

        Args:
            prompt: A user's message, or plain text if the model has no chat template; a conversation, as dicts of
                `role` and `content`; token ids; or an array of features, for an encoder that takes those.
            max_tokens: The answer also ends at a stop, or at the end of the context.
            temperature: 0 always takes the likeliest token.
            top_k: Sample among so many of the likeliest tokens.
            top_p: Sample among the fewest tokens whose probabilities add up to this.
            min_p: Leave out tokens that are less likely than this share of the likeliest.
            repetition_penalty: Above 1, tokens of the prompt and of the answer so far become less likely.
            presence_penalty: Taken from the logit of each token that is in the answer so far.
            frequency_penalty: The same, for each time that it is there.
            logit_bias: What to add to logits, by token id. `-math.inf` bans a token.
            logprobs: Record each token's log-probability, and those of so many of the likeliest in its place.
            seed: Makes sampling repeatable.
            stop: Strings and token ids that end the answer, and are left out of its text.
            json_schema: A JSON Schema, or a pydantic class, that the answer must satisfy.
            tools: What the model may call, as dicts in OpenAI's shape or as functions.
            template_variables: Further variables of the chat template, such as `enable_thinking`.
            continue_final_message: Whether the answer goes on from the last message's text. By default it does if
                that message is the assistant's, and calls no tool.
            speculate: Whether to guess tokens from the text so far. It changes only the speed.
            timeout: The most seconds for each run of the model, on a token or a chunk of the prompt.
        """
        sampling = options.counts(max_tokens=max_tokens, top_k=top_k, logprobs=logprobs)
        sampling |= options.seed(seed) | options.logit_bias(logit_bias, self._record.vocabulary)
        sampling |= options.numbers(
            temperature=temperature,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
        )
        seconds, stops = to_seconds(timeout), options.stops(stop)
        if json_schema is None:
            stops += self._record.generation.get("stop_strings", ())
        elif stops or as_tools(tools):
            raise RunError(f"json_schema can't go with {'stop' if stops else 'tools'}: the answer is one JSON value")
        stop_tokens, stop_strings = sort_stops(stops, self._record.stop_tokens, self._vocabulary)

        read = self._prompts.read(prompt, tools, template_variables, continue_final_message)
        ids, source = self._prompts.for_engine(read)
        calls = self._prompts.call_filter(read)
        markers = calls.markers if calls else {}
        transcript = functools.partial(Transcript, self._vocabulary, read.earlier, stop_strings, markers)
        guide: Guide | None = StopGuide(transcript) if stop_strings else None
        if json_schema is not None:
            guide = self._schemas.guide(json_schema, read.begun)
        ends = [token for token in stop_tokens if 0 <= token < MOST_TOKENS]
        stream = self._engine.start(ids, source, sampling, ends, guide, bool(speculate))
        return Generation(stream, read.ids, transcript(), stop_tokens, calls, logprobs is not None, seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        return LanguageModel, (self._origin, self._cache_tokens)

    @functools.cached_property
    def _schemas(self) -> Schemas:
        return Schemas(self._vocabulary, self._record.stop_tokens)
