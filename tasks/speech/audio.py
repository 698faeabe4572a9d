"""From whatever the caller has to blocks of mono samples, at the model's rate."""

import contextlib
import importlib.util
import io
import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from numbers import Real
from types import ModuleType
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import RunError
from rushlight.runtime.files import encoded
from rushlight.tasks.speech.errors import AudioError, check_length

Floats = NDArray[np.float32]

RATES = range(1_000, 768_001)
_MOST_CHANNELS = 8
# Floats may overshoot 1. Those of integers that were not scaled go much further.
_LOUDEST = 16


def read(audio: Any, rate: object, wanted_rate: int, max_seconds: float | None) -> Generator[Floats, None, None]:
    if isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(audio, "read"):
        if rate is not None:
            raise RunError("rate is for an array of samples: a file states its own")
        name = os.fsdecode(audio) if isinstance(audio, str | os.PathLike) else "the recording"
        with _opened(audio, name) as file:
            yield from _containers().decode(file, name, wanted_rate, max_seconds)
        return
    rate = wanted_rate if rate is None else rate
    if not isinstance(rate, Real) or not RATES[0] <= float(rate) <= RATES[-1] or float(rate) % 1:
        raise RunError(f"expected rate to be a whole number from {RATES[0]} to {RATES[-1]}, got {rate!r:.80}")
    samples, own_rate = _as_samples(audio), int(float(rate))
    check_length(len(samples) / own_rate, max_seconds)
    blocks = (_mono(samples[start : start + own_rate]) for start in range(0, len(samples), own_rate))
    yield from blocks if own_rate == wanted_rate else _containers().resample(blocks, own_rate, wanted_rate)


def _containers() -> ModuleType:
    if importlib.util.find_spec("av") is None:
        raise RunError(
            "Decoding and resampling audio needs PyAV, which is not installed. "
            'Install rushlight with its `audio` extra: pip install ".[audio]" in a checkout.'
        )
    from rushlight.tasks.speech import containers

    return containers


@contextlib.contextmanager
def _opened(source: Any, name: str) -> Iterator[IO[bytes]]:
    """A file that can seek, and starts where the recording does."""
    with contextlib.ExitStack() as stack:
        try:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(encoded(source, AudioError), "rb"))  # noqa: PTH123 (it is bytes)
            elif not hasattr(source, "read"):
                source = io.BytesIO(source if isinstance(source, bytes) else bytes(source))
            if not isinstance(source.read(0), bytes):
                raise AudioError("expected a file that is open in binary mode")
            if not (hasattr(source, "seekable") and source.seekable()) or source.tell():
                # An MP4 file may have its index at its end.
                shutil.copyfileobj(source, source := stack.enter_context(tempfile.TemporaryFile()))
                source.seek(0)
        except (OSError, ValueError) as error:
            raise AudioError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
        yield source


def _as_samples(audio: Any) -> NDArray[Any]:
    """[samples, channels]"""
    try:
        samples = np.asarray(audio)
    except (ValueError, TypeError, RuntimeError):
        samples = np.asarray(None)
    if samples.ndim == 0 or samples.dtype.kind not in "fiu":
        raise AudioError(f"expected a path, bytes, a binary file, or an array with rate=, got {type(audio).__name__}")
    if samples.size == 0:
        raise AudioError("the recording has no samples")
    if samples.dtype.kind != "f" and samples.dtype.name != "int16":
        raise AudioError(f"the scale of {samples.dtype} samples is not known: give int16, or floats from -1 to 1")
    if samples.ndim == 1 or (samples.ndim == 2 and len(samples) == 1):
        return samples.reshape(-1, 1)
    if samples.ndim > 2 or not samples.shape[1] <= _MOST_CHANNELS < len(samples):
        raise AudioError(
            f"an array of shape {list(samples.shape)} could be channels or several recordings: "
            f"give [samples], or [samples, channels] with up to {_MOST_CHANNELS} channels"
        )
    return samples


def _mono(samples: NDArray[Any]) -> Floats:
    if samples.dtype.kind != "f":
        return mean_of_channels(samples.astype(np.float32) / np.float32(2**15))
    if not (peak := np.abs(samples).max()) <= _LOUDEST:
        raise AudioError(f"expected samples from -1 to 1, got one of {peak:g}")
    return mean_of_channels(samples.astype(np.float32))


def mean_of_channels(samples: Floats) -> Floats:
    """NumPy's own mean is slow along so short an axis."""
    return np.asarray(sum(samples.T) / samples.shape[1], np.float32)
