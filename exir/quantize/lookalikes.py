"""Makes up inputs that are like an example, for a user who gave few real ones."""

import contextlib
import statistics
from typing import Any

import torch
from torch import Generator, Tensor

from rushlight.exir.capture.oracle import run_graph
from rushlight.exir.capture.variations import is_constant, padded
from rushlight.exir.ir.closeness import as_tensor, is_inexact, is_near, magnitude
from rushlight.exir.ir.interpreter import Interpreter, may_not_end
from rushlight.exir.ir.method import Method

# The deviation of the logarithm of what each number is multiplied by.
_NOISE = 0.25
# A slice that is this many times the usual one is a feature in other units, or an outlier, and must stay in its place.
_APART = 8
# No smaller table is quantized.
_FEWEST_IDS = 16
_MOST_GAIN = 1.5


def is_blank(inputs: list[Any]) -> bool:
    """A constant example, such as zeros, only stands for a shape."""
    return all(is_constant(x) for x in inputs if isinstance(x, Tensor) and x.numel())


def lookalikes(method: Method, originals: list[list[Any]], seeds: range) -> list[list[Any]]:
    """One for each seed, of the originals in turn. There are fewer if the graph takes none that differ."""
    if may_not_end(method.graph):
        return []
    sound = [_sound_results(method, original) for original in originals]
    found = []
    for seed in seeds:
        original, wanted = originals[seed % len(originals)], sound[seed % len(originals)]
        for boldness in 2, 1, 0:
            # A custom operator may reject values in any way, and PyTorch can't vary every dtype.
            with contextlib.suppress(Exception):
                inputs = _varied(original, seed, boldness)
                is_same = all(is_near(*pair, slack=0) for pair in zip(inputs, original, strict=True))
                if not is_same and _sound_results(method, inputs) >= wanted:
                    found.append(inputs)
                    break
    return found


def louder(batches: list[list[Any]], among: list[list[Any]]) -> list[list[Any]]:
    """The loudest batch, as loud as one more might be, going by how the peaks differ `among` all. Or none.

    Fixed ranges clip such a batch, and a dozen real ones will often include none.
    """
    floats = [index for index, x in enumerate(among[0]) if isinstance(x, Tensor) and x.is_floating_point()]
    if not floats or not batches:
        return []

    def peak(inputs: list[Any], index: int) -> float:
        return magnitude(inputs[index])

    loudest = list(max(batches, key=lambda inputs: peak(inputs, floats[0])))
    is_changed = False
    for index in floats:
        peaks = [peak(inputs, index) for inputs in among]
        limit = min(2 * max(peaks) - statistics.median(peaks), _MOST_GAIN * peak(loudest, index))
        if limit > peak(loudest, index) and not torch.equal(loudest[index], loudest[index].round()):
            loudest[index], is_changed = loudest[index] * (limit / peak(loudest, index)), True
    return [loudest] if is_changed else []


def _sound_results(method: Method, inputs: list[Any]) -> set[int]:
    """Those with no NaN."""
    values = run_graph(method, inputs, {}, Interpreter()).values
    return {index for index, value in enumerate(values) if is_inexact(value) and not as_tensor(value).isnan().any()}


def _varied(original: list[Any], seed: int, boldness: int) -> list[Any]:
    """Boldness 0 adds noise, 1 also moves elements, and 2 draws new ones. Ids and their mask move together."""
    blank = is_blank(original)

    def vary(x: Any, index: int) -> Any:
        if not isinstance(x, Tensor) or not x.numel() or x.is_complex():
            return x
        generator = Generator().manual_seed(seed * len(original) + index)
        if is_constant(x):
            # Beside real values, a constant is a mask, a first state or the like.
            stays = not blank and (seed % 2 or not is_inexact(x))
            return x if stays else _invented(x, generator, boldness == 2)
        if is_inexact(x):
            return _noisy(_moved(x, seed) if boldness else x, generator)
        if boldness == 2 and seed % 2 and x.dtype is not torch.bool and int(x.max()) - int(x.min()) >= _FEWEST_IDS:
            return torch.randint(int(x.min()), int(x.max()), x.shape, generator=generator).to(x.dtype)
        return _moved(x, seed) if boldness else x

    return [vary(x, index) for index, x in enumerate(original)]


def _invented(x: Tensor, generator: Generator, is_bold: bool) -> Tensor:
    if is_bold and is_inexact(x):
        return (torch.randn(x.shape, generator=generator) * (x if x.any() else 1)).to(x.dtype)
    if is_bold and x.ndim and x.dtype is not torch.bool:
        return torch.randint(_FEWEST_IDS, x.shape, generator=generator).to(x.dtype)
    return padded(x, generator)


def _moved(x: Tensor, seed: int) -> Tensor:
    """Rolled and mirrored, which keeps an image's edges and a text's words."""
    generator = Generator().manual_seed(seed)
    for axis, size in enumerate(x.shape):
        shift, mirrors = divmod(int(torch.randint(2 * size, (), generator=generator)), 2)
        levels = torch.linalg.vector_norm(x.double().movedim(axis, 0).reshape(size, -1), dim=1)
        if not is_inexact(x) or levels.max() <= _APART * levels.median():
            x = (x.flip(axis) if mirrors else x).roll(shift, axis)
    return x


def _noisy(x: Tensor, generator: Generator) -> Tensor:
    """Within the example's range. Whole numbers may be a mask or a code, and stay."""
    if torch.equal(x, x.round()):
        return x
    factors = (torch.randn(x.shape, generator=generator) * _NOISE).exp()
    return (x * factors).to(x.dtype).clamp(x.min(), x.max())
