"""Changes logits by the tokens so far, as transformers' logits processors do, and in their order."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from rushlight.text.settings import Settings


def penalize(
    logits: NDArray[np.float32], settings: Settings, prompt: list[int], answer: list[int], ends: Collection[int]
) -> None:
    """In place. `ends` are the model's own stop tokens."""
    tokens = prompt + answer
    for phrase, bias in settings.sequence_bias:
        if _is_completed_next(phrase, tokens) and phrase[-1] < logits.size:
            logits[phrase[-1]] += bias
    if (penalty := settings.repetition_penalty) != 1:
        seen = np.array([token for token in set(tokens) if token < logits.size], np.intp)
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
    banned = [*settings.suppress_tokens, *_repeats(tokens, settings.no_repeat_ngram_size or 0)]
    for phrase in settings.bad_words_ids:
        if _is_completed_next(phrase, tokens) and not (len(phrase) == 1 and phrase[0] in ends):
            banned.append(phrase[-1])
    if not answer:
        banned += settings.begin_suppress_tokens
    shortest = (settings.min_length or 0) - len(prompt) if settings.min_new_tokens is None else settings.min_new_tokens
    if len(answer) < shortest:
        banned += ends
    logits[[token for token in banned if 0 <= token < logits.size]] = -np.inf


def _is_completed_next(phrase: list[int], tokens: list[int]) -> bool:
    return len(phrase) == 1 or tokens[1 - len(phrase) :] == phrase[:-1]


def _repeats(tokens: list[int], size: int) -> Iterator[int]:
    """The tokens that would end a run of `size` that has come before."""
    if size:
        begun = tokens[len(tokens) - size + 1 :]
        yield from (tokens[end] for end in range(size - 1, len(tokens)) if tokens[end - size + 1 : end] == begun)
