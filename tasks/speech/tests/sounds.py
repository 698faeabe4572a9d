"""Generated audio, and files of it."""

import io

import av
import numpy as np

RATE = 16000


def tone(seconds, pitch=440, rate=RATE):
    return (0.4 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def babble(seconds, seed=0):
    """Noise that swells and fades, as speech does."""
    count = round(seconds * RATE)
    swell = 0.11 + 0.1 * np.sin(np.arange(count) * 8 / RATE)
    return (np.random.default_rng(seed).standard_normal(count) * swell**2).astype(np.float32)


def encoded(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono", **options):
    """`samples` are [samples] or [samples, channels]."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32).reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.pts = rate, 0
    with av.open(file := io.BytesIO(), "w", container, options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
