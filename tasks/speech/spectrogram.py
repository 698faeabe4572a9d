"""Whisper's log-mel spectrogram of a whole recording."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rushlight.runtime import ops
from rushlight.tasks.speech.audio import Floats
from rushlight.tasks.speech.errors import AudioError
from rushlight.tasks.speech.record import Record

# Levels are powers in bels.
_LEAST_LEVEL = -10
_RANGE = 8
_FRAMES_AT_ONCE = 200  # Their spectra stay in the cache.


class Spectrogram:
    """Every level is held to a range below the loudest, which is known only at the end. So they wait in a file."""

    def __init__(self, blocks: Iterable[Floats], record: Record, file: IO[bytes]) -> None:
        self._record, self._file, self._samples = record, file, 0
        filters = np.ascontiguousarray(np.array(record.filters, np.float32).T)
        taper = np.hanning(record.fft + 1)[:-1].astype(np.float32)
        peak, self._mels = float(_LEAST_LEVEL), filters.shape[1]
        for frames in self._frames(blocks):
            with np.errstate(all="ignore"):
                spectra = np.fft.rfft(frames * taper)
                powers = spectra.real**2 + spectra.imag**2
            # NumPy's own product would wake threads that then spin beside the model's.
            levels = np.log10(np.maximum(ops.call("aten::mm.out", powers, filters, threads=1), 10.0**_LEAST_LEVEL))
            if not np.isfinite(loudest := levels.max()):
                raise AudioError("the recording has samples that are NaN or out of all range")
            peak = max(peak, float(loudest))
            file.write(levels)
        self._floor = max(peak - _RANGE, _LEAST_LEVEL)
        self.frames, self.seconds = self._samples // record.hop, self._samples / record.rate

    def levels(self, start: int, count: int) -> Floats:
        """[frames, mels]. There are fewer than `count` at the end."""
        self._file.seek(4 * start * self._mels)
        levels = np.frombuffer(self._file.read(4 * count * self._mels), np.float32).reshape(-1, self._mels)
        return np.maximum(levels, np.float32(self._floor))

    def features(self, start: int, count: int | None = None) -> Floats:
        """The encoder's input: `count` frames and then silence, or else a whole window as transformers pads it."""
        window = self._record.window
        levels = np.full((window, self._mels), self._floor, np.float32)
        # The last samples reach into a few more frames.
        found = self.levels(start, count if count and start + count < self.frames else window)
        levels[: len(found)] = found
        features = np.ascontiguousarray((levels.T + 4) / 4, np.float32)
        if count is None:
            features[:, max(self.frames, window) - start :] = 0
        return features[None]

    def _frames(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        """A frame is centred on its sample. The recording is mirrored at its ends, once silence has filled a window."""
        fft, hop, half = self._record.fft, self._record.hop, self._record.fft // 2
        held, done = np.empty(0, np.float32), 0
        for block in blocks:
            held = np.concatenate([held, block])
            self._samples += len(block)
            if len(held) >= fft + _FRAMES_AT_ONCE * hop:
                held = held if done else np.pad(held, (half, 0), "reflect")
                count = (len(held) - fft) // hop
                yield sliding_window_view(held, fft)[::hop][:count]
                held, done = held[count * hop :], done + count
        # What is further from the sound than this is at the least level, and need not be computed.
        silence = min(max(self._record.window * hop - self._samples, 0), 2 * fft)
        held = np.pad(np.pad(held, (0, silence)), (0 if done else half, fft - half), "reflect")
        yield sliding_window_view(held, fft)[::hop][: (self._samples + silence) // hop - done]
