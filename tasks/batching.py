"""Runs a text model on any number of texts, in batches of like length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.tasks.tokens import Tokens

# What a method may take, each as int64 [rows, length]. The last marks the tokens that are pooled.
INPUTS = "input_ids", "attention_mask", "token_type_ids", "pooling_mask"
# Enough rows to keep the matrix products at their peak, and few enough to keep activations in the caches.
_BATCH_TOKENS = 1024
# One more run, which reads all the weights again, costs about as much as so many tokens.
_MOST_PADDING = 24


class Method(NamedTuple):
    name: str
    rows: int
    length: int


@dataclass(frozen=True)
class Batching:
    inputs: list[str]
    methods: list[Method]  # By rising length.
    pad_id: int
    may_pad: bool  # In some models the padding reaches the result, in spite of the mask.

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Batching":
        methods = [Method(str(name), int(rows), int(length)) for name, rows, length in fields["methods"]]
        if not methods or not set(fields["inputs"]) <= set(INPUTS):
            raise ValueError("it names no method, or an unknown input")
        return cls(list(fields["inputs"]), methods, int(fields["pad_id"]), bool(fields["may_pad"]))

    def batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[str, list[int]]]:
        """Each is a method, and the indices of its texts."""
        waiting = sorted(range(len(texts)), key=lambda index: len(texts[index].ids))
        while waiting:
            batch = [waiting.pop()]
            length, spare = max(len(texts[batch[0]].ids), 1), _MOST_PADDING if self.may_pad else 0
            method = next((method for method in self.methods if length <= method.length), self.methods[-1])
            while waiting and len(batch) < min(method.rows, _BATCH_TOKENS // length):
                spare -= length - len(texts[waiting[-1]].ids)
                if spare < 0:
                    break
                batch.append(waiting.pop())
            yield method.name, batch

    def arrays(self, texts: Sequence[Tokens], prompt_length: int = 0) -> list[NDArray[np.int64]]:
        """Padding is always on the right, so that each text has the positions that it has alone."""
        shape = len(texts), max(1, *(len(text.ids) for text in texts))
        ids, (mask, types) = np.full(shape, self.pad_id, np.int64), np.zeros((2, *shape), np.int64)
        for row, text in enumerate(texts):
            place = row, slice(len(text.ids))
            ids[place], mask[place], types[place] = text.ids, 1, text.types
        pooled = mask * (np.arange(shape[1]) >= prompt_length)
        named = dict(zip(INPUTS, (ids, mask, types, pooled), strict=True))
        return [named[name] for name in self.inputs]
