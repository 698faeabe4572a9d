"""Decodes and resamples with FFmpeg, through PyAV."""

import itertools
import os
import re
import struct
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import IO, Any

import av
import numpy as np

from rushlight.runtime.files import kind_of
from rushlight.tasks.speech.audio import RATES, Floats, mean_of_channels
from rushlight.tasks.speech.errors import AudioError, check_length

# Those that hold their own audio. Playlists and their like name other files and URLs, which FFmpeg would open.
_FORMATS = "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
# The second keeps any of them from following a reference.
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# Before 19, PyAV refuses a file whose tags are not UTF-8 unless it is told not to. Since then it has no such argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_SLACK_SECONDS = 0.5  # For a codec's padding.
# They stand between the frames of MP3 files that were joined.
_TAGS = re.compile(rb"ID3|TAG|LYRICS")
# A capture of such a stream may stop within a packet, and an MP3 file may end in padding.
_BROADCAST_FORMATS = "aac", "ac3", "eac3", "mp3", "mpeg", "mpegts"
# A program that writes to a pipe can't go back to fill in the size, and states 0, or 2 or 4 GiB or just under.
_STREAMED_SIZES = range(0x7FFF0000, 2**32)


def decode(file: IO[bytes], name: str, rate: int, max_seconds: float | None) -> Iterator[Floats]:
    if not (start := file.read(64)):
        raise AudioError(f"{name} is empty")
    if (kind := kind_of(start)).id == "lfs":
        raise AudioError(f"{name} is {kind.name}{kind.advice}")
    if start[:4] + start[8:12] == b"RIFFWAVE":
        _check_wav(file, name)
    try:
        if max_seconds is not None:
            with _opened(file, name) as container:
                _measure(container, _track_of(container, name), max_seconds)
        with _opened(file, name) as container:
            yield from _resampled(_frames(container, _track_of(container, name), name, max_seconds), rate)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise AudioError(f"{name} is damaged: {getattr(error, 'strerror', None) or error}") from None


def resample(blocks: Iterable[Floats], rate: int, wanted_rate: int) -> Iterator[Floats]:
    def frame_of(block: Floats) -> av.AudioFrame:
        frame = av.AudioFrame.from_ndarray(block[None], "flt", "mono")
        frame.sample_rate = rate
        return frame

    return _resampled(map(frame_of, blocks), wanted_rate)


def _check_wav(file: IO[bytes], name: str) -> None:
    """FFmpeg takes the lesser of the stated size and the file's, and says nothing."""
    end, place = file.seek(0, os.SEEK_END), 12
    for _ in range(100):
        file.seek(place)
        chunk, size = struct.unpack("<4sI", file.read(8).ljust(8, b"\0"))
        place += 8 + size + size % 2
        if chunk == b"data":
            break
    if chunk != b"data" or size == 0 or size in _STREAMED_SIZES:
        return
    if (missing := file.tell() + size - end) > 0:
        raise AudioError(f"{name} is cut short: it has {size - missing} of the {size} bytes of audio that it states")
    file.seek(size, os.SEEK_CUR)
    rest = file.read(9).removeprefix(b"\0")
    if rest.startswith(b"RIFF"):
        raise AudioError(f"{name} is several WAV files that were joined, of which only the first would be heard")
    is_chunk = re.match(rb"[\w ]{4}", rest) and int.from_bytes(rest[4:8], "little") <= end - place
    if end - place > 4096 and not is_chunk and not _TAGS.match(rest):
        raise AudioError(f"{name} has {end - place} bytes beyond the {size} bytes of audio that it states")


def _opened(file: IO[bytes], name: str) -> Any:
    file.seek(0)
    # Without the name, the content alone tells the format.
    unnamed = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        return av.open(unnamed, "r", container_options=_OPTIONS, **_ANY_TAGS)
    except (av.FFmpegError, OSError, ValueError):
        raise AudioError(f"{name} is damaged, or in no format of audio that is read") from None


def _track_of(container: Any, name: str) -> Any:
    if not container.streams.audio:
        raise AudioError(f"{name} has no audio")
    stream = container.streams.best("audio") or container.streams.audio[0]
    if stream.codec_context is None:
        raise AudioError(f"there is no decoder for the audio of {name}")
    return stream


def _measure(container: Any, stream: Any, max_seconds: float) -> None:
    """Packets tell their lengths, which is far quicker than to decode them."""
    seconds, tick = -_SLACK_SECONDS, float(stream.time_base)
    for packet in container.demux(stream):
        seconds += (packet.duration or 0) * tick
        check_length(seconds, max_seconds)


def _frames(container: Any, stream: Any, name: str, max_seconds: float | None) -> Iterator[av.AudioFrame]:
    kind, seconds, last = container.format.name.split(",")[0], 0.0, None
    packets = container.demux(stream)
    for packet in packets:
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if kind == "mp3" and _TAGS.search(bytes(packet)):
                continue
            if kind in _BROADCAST_FORMATS and not any(later.size for later in packets):
                break
            raise AudioError(f"{name} is damaged after {seconds:.1f} seconds") from None
        for last in frames:
            if last.sample_rate not in RATES:
                raise AudioError(f"{name} is damaged: it states a rate of {last.sample_rate} Hz")
            seconds += last.samples / last.sample_rate
            check_length(round(seconds, 6), max_seconds)
            yield last
    if last is None or not seconds:
        raise AudioError(f"{name} has no samples")
    if kind in ("matroska", "mov"):  # Their tracks may have gaps.
        seconds = max(seconds, (last.time or 0) + last.samples / last.sample_rate)
    if seconds < (stated := _stated_seconds(container, stream, kind)) - _SLACK_SECONDS:
        raise AudioError(f"{name} is cut short: it has {seconds:.1f} of the {stated:.1f} seconds that it states")


def _stated_seconds(container: Any, stream: Any, kind: str) -> float:
    """0 where FFmpeg only estimates them, from the file's size and its bit rate."""
    seconds = float((stream.duration or 0) * stream.time_base)
    if kind == "mp3":  # An estimate would not exceed the file.
        return seconds if seconds * (stream.bit_rate or 0) / 8 > 1.01 * container.size else 0
    if kind == "matroska":  # It states the longest track's, and a track has only an estimate.
        return (container.duration or 0) / av.time_base if len(container.streams) == 1 and not seconds else 0
    return seconds if kind in ("aiff", "flac", "mov") else 0


def _resampled(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Floats]:
    """In blocks of a second. The rate and the channels may change on the way, as in a broadcast."""
    for _, alike in itertools.groupby(frames, lambda frame: (frame.sample_rate, frame.format.name, frame.layout.name)):
        resampler = av.AudioResampler("flt", rate=rate, frame_size=rate)
        for frame in itertools.chain(alike, [None]):
            for block in resampler.resample(frame):
                yield mean_of_channels(np.asarray(block.to_ndarray(), np.float32).reshape(block.samples, -1))
