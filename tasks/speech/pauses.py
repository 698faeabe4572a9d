"""Finds silence and pauses in a spectrogram's levels, [frames, mels], which are in bels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rushlight.tasks.speech.audio import Floats

# Over so many frames, in one of so many bands, steady noise varies by less than `_STEADY`, and speech by far more.
_BLOCK, _BANDS, _STEADY = 20, 8, 0.7
_LEAST_BLOCKS = 3
# Just above the rounding of 16-bit samples.
_INAUDIBLE = -7.5
# The frames that a recording's ends distort.
_EDGE = 2
# Longer than the gap before a consonant such as t.
_PAUSE = 13
# Whisper's timestamps miss a pause by up to so many frames, and are more often late than early.
_LATE, _EARLY = 45, 25


def silent_frames(levels: Floats) -> int:
    """How many at the start are silent, or hold only a steady sound, such as hiss or hum."""
    if levels.max() <= _INAUDIBLE:
        return len(levels)
    inner = levels[_EDGE:-_EDGE]
    if (count := len(inner) // _BLOCK) < _LEAST_BLOCKS:
        return 0
    # The last block reaches back, so that no frame is left out.
    blocks = np.vstack([inner[: count * _BLOCK].reshape(count, _BLOCK, -1).mean(1), inner[-_BLOCK:].mean(0)])
    bands = np.stack([band.mean(1) for band in np.array_split(blocks, min(_BANDS, blocks.shape[1]), 1)], 1)
    varies = (np.maximum.accumulate(bands) - np.minimum.accumulate(bands)).max(1) > _STEADY
    return int(varies.argmax()) * _BLOCK if varies.any() else len(levels)


def quietest(levels: Floats, first: int, last: int) -> int:
    """The middle of the best pause from frame `first` up to `last`."""
    width = min(_PAUSE, last - first)
    return first + int(np.convolve(levels[first:last].mean(1), np.ones(width), "valid").argmin()) + width // 2


def pauses_near(levels: Floats, frames: list[int]) -> list[int | None]:
    """For each frame, itself if it is in a pause, or else a frame of the pause that it was meant for, if any."""
    loudness, half = np.log10(np.exp(np.log(np.float32(10)) * levels).sum(1)), _PAUSE // 2
    least, most = np.percentile(loudness, [5, 90])
    loudest = sliding_window_view(np.pad(loudness, half, "edge"), _PAUSE).max(1)
    middles = np.flatnonzero(loudest <= least + 0.3 * (most - least))

    def pause_near(frame: int) -> int | None:
        near = middles[(middles >= frame - _LATE) & (middles <= frame + _EARLY)]
        if not len(near):
            return None
        nearest = int(near[np.abs(near - frame).argmin()])
        return frame if abs(nearest - frame) <= half else nearest

    return list(map(pause_near, frames))
