"""The tasks whose inputs are texts."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rushlight.errors import RunError
from rushlight.runtime import Module
from rushlight.tasks.batching import Batching
from rushlight.tasks.running import ModuleTask, each_of, in_groups
from rushlight.tasks.scores import ACTIVATIONS, Floats, Labels, check_count
from rushlight.tasks.task import Usage
from rushlight.tasks.tokens import Framing, Tokenizer, Tokens
from rushlight.text.record import TOKENIZER_KEY

# So many are sorted by length at a time, which bounds the memory for their tokens.
_TEXTS_AT_ONCE = 4096


class TextTask(ModuleTask):
    def __init__(self, module: Module, fields: dict[str, Any]) -> None:
        super().__init__(module, fields)
        self._tokenizer = Tokenizer(module.metadata[TOKENIZER_KEY], Framing.read(fields["framing"]))
        self._batching = Batching.read(fields["batching"])
        self.context = self._tokenizer.framing.context
        self.prompts = {str(name): str(prompt) for name, prompt in fields.get("prompts", {}).items()}
        self._default_prompt = str(fields.get("default_prompt", ""))

    def _prompt(self, name: str | None, prompt: str | None) -> str:
        if name is None:
            return self._default_prompt if prompt is None else _checked(prompt, "the prompt")
        if prompt is not None:
            raise RunError("give a prompt or the name of one, but not both")
        if not isinstance(name, str) or name not in self.prompts:
            raise RunError(f"there is no prompt {name!r:.80}; the model has {', '.join(self.prompts) or 'none'}")
        return self.prompts[name]

    def _results(self, texts: Iterable[Tokens], truncate: bool, usage: Usage | None, prompt_length: int = 0) -> Floats:
        if not isinstance(usage, Usage | None):
            raise RunError(f"expected a rushlight.tasks.Usage, got {type(usage).__name__}")
        parts, used = [np.empty((0, self._outputs), np.float32)], Usage()
        for group in in_groups(texts, _TEXTS_AT_ONCE):
            used.tokens += (len(text.ids) for text in group)
            used.truncated += (text.is_truncated for text in group)
            if not truncate and any(used.truncated):
                index = used.truncated.index(True)
                raise RunError(f"input {index} has more than the {self.context} tokens that the model reads")
            parts.append(np.empty((len(group), self._outputs), np.float32))
            for method, rows in self._batching.batches(group):
                parts[-1][rows] = self._run(method, self._batching.arrays([group[row] for row in rows], prompt_length))
        if usage is not None:
            usage.tokens += used.tokens
            usage.truncated += used.truncated
        return np.concatenate(parts)


class Embedder(TextTask):
    task = "embed"

    def __init__(self, module: Module, fields: dict[str, Any]) -> None:
        super().__init__(module, fields)
        self.width = max(min(int(fields["dimensions"] or self._outputs), self._outputs), 1)

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        normalize: bool = False,
        truncate: bool = True,
        usage: Usage | None = None,
    ) -> Floats:
        check_count(dimensions, "dimensions", self._outputs)
        start = self._prompt(prompt_name, prompt)
        tokens = (self._tokenizer.single(start + text) for text in _strings(texts, "text"))
        vectors = self._results(tokens, truncate, usage, self._tokenizer.prompt_length(start))
        vectors = np.ascontiguousarray(vectors[:, : dimensions or self.width])
        if normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors


class Ranker(TextTask):
    task = "rank"

    def __init__(self, module: Module, fields: dict[str, Any]) -> None:
        super().__init__(module, fields)
        self._activation = ACTIVATIONS[fields["activation"]]

    def rank(
        self,
        query: str,
        documents: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool = True,
        usage: Usage | None = None,
    ) -> Floats:
        start = self._prompt(prompt_name, prompt)
        first = self._tokenizer.split(start + _checked(query, "the query"))
        tokens = (self._tokenizer.pair(first, document) for document in _strings(documents, "document"))
        return self._activation(self._results(tokens, truncate, usage, self._tokenizer.prompt_length(start)))[:, 0]


class TextClassifier(TextTask):
    task = "classify"

    def __init__(self, module: Module, fields: dict[str, Any]) -> None:
        super().__init__(module, fields)
        self._labels = Labels(fields)
        self.labels = list(self._labels.names)

    def classify(
        self, texts_or_images: Any, *, top: int | None = None, truncate: bool = True, usage: Usage | None = None
    ) -> list[list[tuple[str, float]]]:
        check_count(top, "top")
        tokens = (self._tokens(item, f"text {index}") for index, item in enumerate(_items(texts_or_images)))
        return self._labels.best(self._results(tokens, truncate, usage), top)

    def _tokens(self, item: Any, name: str) -> Tokens:
        is_pair = isinstance(item, tuple | list) and len(item) == 2
        first, second = (_checked(text, name) for text in (item if is_pair else (item, "")))
        # The pipeline, too, takes a pair whose second text is empty for a single text.
        return self._tokenizer.pair(self._tokenizer.split(first), second) if second else self._tokenizer.single(first)


def _items(texts: object) -> Iterator[Any]:
    return each_of([texts] if isinstance(texts, str) else texts, "a string")


def _strings(texts: object, noun: str) -> Iterator[str]:
    return (_checked(text, f"{noun} {index}") for index, text in enumerate(_items(texts)))


def _checked(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise RunError(f"expected {name} to be a string, got {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RunError(f"{name} is not valid text: {error.reason}") from None
    return text
