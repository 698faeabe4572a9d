"""Every way to give a recording, and every way for one to be wrong."""

import io
import os
import socket
import sys
import tracemalloc
from types import SimpleNamespace

import av
import numpy as np
import pytest

from rushlight import RunError
from rushlight.tasks import AudioError, AudioTooLongError
from rushlight.tasks.speech import audio, containers
from rushlight.tasks.speech.tests.sounds import RATE, babble, encoded, tone

WAV = encoded(tone(1), fflags="+bitexact")


def read(source, rate=None, max_seconds=None):
    return np.concatenate(list(audio.read(source, rate, RATE, max_seconds)))


def assert_is_tone(samples, seconds, level=0.4):
    assert samples.dtype == np.float32
    assert abs(len(samples) / RATE - seconds) < 0.15
    middle = samples[RATE // 4 :][: RATE // 2]
    assert 2 * np.abs(np.fft.rfft(middle)).argmax() == 440
    assert middle.std() * 2**0.5 == pytest.approx(level, rel=0.1)


@pytest.mark.parametrize(
    ("container", "codec", "rate", "layout"),
    [
        ("wav", "pcm_u8", 8000, "mono"),
        ("wav", "pcm_mulaw", 8000, "mono"),
        ("wav", "pcm_s24le", 96000, "5.1"),
        ("wav", "pcm_f32le", 16000, "7.1"),
        ("aiff", "pcm_s16be", 22050, "stereo"),
        ("caf", "alac", 44100, "stereo"),
        ("flac", "flac", 48000, "stereo"),
        ("mp3", "mp3", 48000, "stereo"),
        ("mp3", "mp3", 44100, "mono"),
        ("mp4", "aac", 44100, "stereo"),
        ("adts", "aac", 32000, "mono"),
        ("mpegts", "mp2", 48000, "stereo"),
        ("ogg", "libopus", 48000, "mono"),
        ("webm", "libopus", 48000, "stereo"),
    ],
)
def test_a_format_gives_its_sound(container, codec, rate, layout):
    samples = np.repeat(tone(1.5, rate=rate)[:, None], len(av.AudioLayout(layout).channels), 1)
    assert_is_tone(read(encoded(samples, container, codec, rate, layout)), 1.5)


def test_a_title_in_another_encoding_does_no_harm():
    tags = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Caf\xe9\0\0"
    assert np.array_equal(read(WAV.replace(b"data", tags + b"data", 1)), read(WAV))


def test_channels_are_averaged():
    samples = np.stack([tone(1), np.zeros(RATE)], 1)
    assert np.array_equal(read(samples), tone(1) / 2)
    assert np.array_equal(read(encoded(samples, codec="pcm_f32le", layout="stereo")), tone(1) / 2)


def test_every_kind_of_source_gives_the_same_samples(tmp_path):
    content = encoded(tone(1), "mp4", "aac")
    # FFmpeg would take this name for a protocol.
    (path := tmp_path / "concat:a talk.wav").write_bytes(content)
    later = io.BytesIO(b"header" + content)
    later.seek(6)
    pipe, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    with path.open("rb") as file, os.fdopen(pipe, "rb") as piped:
        plain = SimpleNamespace(read=io.BytesIO(content).read)
        for source in path, str(path), bytearray(content), memoryview(content), file, later, piped, plain:
            assert np.array_equal(read(source), read(content))
        assert not file.closed


def test_arrays_are_read_in_any_layout_and_rate():
    samples = tone(2.5)
    for same in samples.astype(np.float64), samples[None], samples[:, None], samples.repeat(2)[::2], samples.tolist():
        assert np.array_equal(read(same, RATE), samples)
    integers = (samples * 2**15).astype(np.int16)
    assert np.array_equal(read(integers), integers / 2**15)
    assert_is_tone(read(tone(2.5, rate=44100), 44100.0), 2.5)


def test_joined_mp3_files_may_change_their_rate():
    parts = [encoded(tone(1, rate=rate), "mp3", "mp3", rate) for rate in (44100, 22050)]
    assert_is_tone(read(b"".join(parts)), 2.05)


@pytest.mark.parametrize("padding", [b"\0", b"\xff"])
def test_an_mp3_file_may_end_in_padding(padding):
    content = encoded(babble(2), "mp3", "mp3")
    clean = read(content)
    assert len(clean) >= 2 * RATE
    assert np.array_equal(read(content + padding * 3000)[: len(clean)], clean)


@pytest.mark.parametrize(("container", "missing"), [("adts", 50), ("mpegts", 3 * 188)])
def test_a_capture_may_stop_within_a_packet(container, missing):
    content = encoded(babble(4), container, "aac")
    part = read(content[:-missing])
    assert len(part) > 3.5 * RATE
    assert np.array_equal(part[: 3 * RATE], read(content)[: 3 * RATE])


def stating(size):
    return WAV[:40] + size.to_bytes(4, "little") + WAV[44:]


@pytest.mark.parametrize(
    "content",
    [stating(0), stating(0xFFFFFFFF), stating(0x7FFFF000), WAV + b"LIST\4\0\0\0INFO"],
    ids=["0", "4 GiB", "2 GiB", "a later chunk"],
)
def test_a_wav_file_that_was_streamed_or_tagged_is_whole(content):
    assert np.array_equal(read(content), read(WAV))


def halved(*arguments):
    content = encoded(babble(4), *arguments)
    return content[: len(content) // 2]


def overwritten(container, codec):
    content = bytearray(encoded(babble(4), container, codec))
    third = len(content) // 3
    content[third : 2 * third] = b"\x55" * third
    return content


def silent_film():
    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        stream = output.add_stream("mpeg4", 25, width=16, height=16)
        output.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode(None)])
    return file.getvalue()


BAD = {
    "empty": (b"", "is empty"),
    "text": (b"Dear diary,\n" * 50, "no format of audio"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "LFS"),
    "film": (silent_film(), "has no audio"),
    "header alone": (stating(0)[:44], "has no samples"),
    "cut header": (WAV[:30], "damaged"),
    "cut wav": (WAV[:2044], "2000 of the 32000 bytes"),
    "understated wav": (stating(400), "31600 bytes beyond the 400"),
    "cut mp3": (halved("mp3", "mp3"), "cut short"),
    "cut flac": (halved("flac", "flac"), "cut short|damaged"),
    "cut mp4": (halved("mp4", "aac"), "damaged"),
    "cut matroska": (halved("matroska", "flac"), "cut short"),
    "overwritten flac": (overwritten("flac", "flac"), "damaged|cut short"),
    "overwritten aac": (overwritten("adts", "aac"), "damaged after"),
    "joined wav": (WAV + WAV, "several WAV files that were joined"),
    "1 Hz": (WAV[:24] + (1).to_bytes(4, "little") + WAV[28:], "rate of 1 Hz"),
    "missing": ("absent.mp3", "cannot read absent.mp3: No such file"),
    "URL": ("http://127.0.0.1:9/talk.mp3", "No such file"),
    "folder": (".", "Is a directory"),
    "text mode": (io.StringIO("RIFF"), "binary mode"),
    "None": (None, "got NoneType"),
    "pair": ((tone(1), RATE), "an array with rate=, got tuple"),
    "no samples": (np.zeros(0), "no samples"),
    "channels first": (np.zeros((2, 500)), r"shape \[2, 500\] could be channels or several recordings"),
    "square": (np.zeros((4, 4)), "could be channels"),
    "int32": (np.zeros(500, np.int32), "scale of int32"),
    "unscaled": (tone(1) * 2**15, "from -1 to 1"),
    "NaN": (np.full(500, np.nan), "got one of nan"),
}


@pytest.mark.parametrize(("source", "message"), BAD.values(), ids=BAD)
def test_what_is_wrong_is_named(source, message):
    with pytest.raises(AudioError, match=message):
        read(source)


@pytest.mark.parametrize(
    ("source", "rate"), [(WAV, RATE), (tone(1), 0), (tone(1), 44.1), (tone(1), "8k")], ids=range(4)
)
def test_a_wrong_rate_is_refused(source, rate):
    with pytest.raises(RunError, match="rate"):
        read(source, rate)


@pytest.mark.parametrize("formats", [containers._FORMATS, "concat,hls,mpegts,wav"], ids=["as it is", "second guard"])
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, formats):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(containers._OPTIONS, "format_whitelist", formats)
    (tmp_path / "other.wav").write_bytes(WAV)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/part.ts"
        lists = {
            "a.ffconcat": "ffconcat version 1.0\nfile other.wav\n",
            "b.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
        }
        for name, content in lists.items():
            (tmp_path / name).write_text(content)
            with pytest.raises(AudioError, match="no format of audio"):
                read(name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_limit_ends_the_reading():
    for source in tone(6), encoded(tone(6), "flac", "flac"), encoded(tone(6), "mp3", "mp3"):
        with pytest.raises(AudioTooLongError, match="limit of 2 seconds"):
            next(audio.read(source, None, RATE, 2))
        whole = read(source)  # An MP3 encoder may add to the end.
        assert np.array_equal(read(source, max_seconds=len(whole) / RATE), whole)
    file = io.BytesIO(encoded(tone(60)))
    with pytest.raises(AudioTooLongError):
        read(file, max_seconds=2)
    assert file.tell() < len(file.getvalue()) / 2


def test_a_file_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "long.wav").write_bytes(encoded(tone(120)))
    tracemalloc.start()
    count = sum(map(len, audio.read(path, None, RATE, None)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 120 * RATE
    assert peak < path.stat().st_size / 4


def test_without_pyav_the_extra_is_named_and_samples_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for source, rate in (WAV, None), (tone(1), 8000):
        with pytest.raises(RunError, match="`audio` extra"):
            read(source, rate)
    assert np.array_equal(read(tone(1)), tone(1))
