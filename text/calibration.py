"""Finds the text that a language model is calibrated on, so that quantizing it needs no data set."""

from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.ir.heap import trim_heap
from rushlight.progress import track
from rushlight.text.cache import cache_argument, cache_of

# By the value of `quantize`.
TEXTS = {"int4": 64, "auto": 16}
# They share each reading of the weights. More would need a large cache.
_TEXTS_AT_ONCE = 32


def own_calibration(model: Any, vocabulary: int, count: int, length: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Inputs of `forward`, the same each time. Each text starts with a random token, so that their topics vary."""
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(vocabulary, (count, length), generator=generator)
    steps = [(texts, place) for texts in ids.split(_TEXTS_AT_ONCE) for place in range(1, length)]
    cache = None
    for texts, place in track(steps, "Writing calibration text"):
        cache = _write_token(model, texts, place, cache if place > 1 else None, generator)
        trim_heap()
    del cache
    for text in ids:
        yield text[None], torch.tensor(0)


def prose_calibration(tokenizer: Any, start: list[int], count: int, length: int) -> dict[str, list[Any]]:
    """Inputs of `encode` and of `forward`. Such a model can't write without a source, so both read Python's manual."""
    pages = sorted(sorted(set(topics.values()), key=len)[-count:])
    sources = [tokenizer(" ".join(page.split()[:length])).input_ids for page in pages]
    # The last token ends a source.
    sources = [[*ids[:-1][: length - 1], ids[-1]] for ids in sources]
    return {
        "encode": [(torch.tensor([ids]),) for ids in sources],
        "forward": [(torch.tensor([[*start, *ids][:length]]), torch.tensor(0)) for ids in sources],
    }


@torch.no_grad()
def _write_token(model: Any, texts: Tensor, place: int, cache: Any, generator: torch.Generator) -> Any:
    outputs = model(texts[:, place - 1 : place], use_cache=True, **cache_argument(model, cache))
    # `multinomial` would draw a number for each token of the vocabulary.
    bounds = outputs.logits[:, -1].softmax(-1).cumsum(-1)[:, :-1]
    texts[:, place] = (bounds < torch.rand(len(texts), 1, generator=generator)).sum(-1)
    return cache_of(outputs)
