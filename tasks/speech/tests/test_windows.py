"""Words are tones here, and the model is a function that tells them by their pitch, with one of Whisper's habits."""

import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from rushlight.tasks.speech.decoder import Reading, Request, looped_tokens
from rushlight.tasks.speech.pauses import silent_frames
from rushlight.tasks.speech.spectrogram import Spectrogram
from rushlight.tasks.speech.tests.sounds import RATE, babble, tone
from rushlight.tasks.speech.windows import Listener

FIRST, GARBLED = 101, 99
# Each filter is one bin of 40 Hz.
RECORD = SimpleNamespace(rate=RATE, hop=160, fft=400, window=3000, filters=np.eye(80, 201), end=100, no_timestamps=100)
RECORD.no_speech_threshold, RECORD.logprob_threshold = 0.6, -1
WORDS = list(range(10, 50))


def spoken(words):
    return np.concatenate([np.pad(tone(1.6, 40 * word), (0, 2 * RATE // 3)) for word in words])


def words_in(features):
    """Each with its timestamps. A part of one is garbled."""
    pitches = np.where(features[0].max(0) > 1.3, features[0].argmax(0), 0)
    frame, found = 0, []
    for pitch, run in itertools.groupby(pitches):
        length = len(list(run))
        if pitch and length > 5:
            found.append([FIRST + frame // 2, pitch if length > 152 else GARBLED, FIRST + (frame + length + 1) // 2])
        frame += length
    return found


def joined(segments):
    return [token for segment in segments for token in segment]


def opens_what_is_cut(heard):
    return joined(segment[:1] if GARBLED in segment else segment for segment in heard), True


def closes_what_is_cut(heard):
    return joined(heard), True


def leaves_out_what_is_cut(heard):
    return joined(segment for segment in heard if GARBLED not in segment), True


def has_no_timestamps(heard):
    return [FIRST, *(word for _, word, _ in heard)], True


def has_one_segment(heard):
    return [FIRST, *(word for _, word, _ in heard), heard[-1][2]], True


def is_late(heard):
    ends = [start + 10 for start, _, _ in heard[1:]]
    return opens_what_is_cut(
        [[start, word, end] for (start, word, _), end in zip(heard, [*ends, heard[-1][2]], strict=True)]
    )


def fills_its_context(heard):
    return joined(heard)[:14], len(heard) < 5


def loops_in_a_long_window(heard):
    return ([FIRST, GARBLED], False) if len(heard) > 4 else closes_what_is_cut(heard)


def repeats_a_segment(heard):
    return joined([start, heard[min(index, 2)][1], end] for index, (start, _, end) in enumerate(heard)), True


def listen(samples, habit, timestamps=True, no_speech=0.0, logprob=-0.2):
    """The words with their times, and how many windows the model read."""
    calls = []

    def read(features, request):
        calls.append(request.language)
        return Reading(*habit(words_in(features)), "de", logprob, no_speech)

    spectrogram = Spectrogram([samples], RECORD, io.BytesIO())
    windows = list(Listener(spectrogram, RECORD, read, Request(None, False, [], timestamps, lambda: None)).windows())
    assert [0, *(window.end for window in windows)] == [*(window.start for window in windows), spectrogram.frames]
    words = [(word, at.start + part.start) for at in windows for part in at.stretches for word in part.tokens]
    return [word for word, _ in words], [frame / 100 for _, frame in words], calls


@pytest.mark.parametrize("lead", [0, 0.4, 1.1])
@pytest.mark.parametrize(
    "habit",
    [
        opens_what_is_cut,
        closes_what_is_cut,
        leaves_out_what_is_cut,
        has_no_timestamps,
        has_one_segment,
        is_late,
        fills_its_context,
        loops_in_a_long_window,
    ],
)
def test_each_word_is_heard_once(habit, lead):
    words, _, languages = listen(np.pad(spoken(WORDS), (int(lead * RATE), 0)), habit)
    assert words == WORDS
    assert (languages[0], languages[-1]) == (None, "de")


def test_without_timestamps_the_cuts_are_in_pauses():
    words, _, calls = listen(spoken(WORDS), lambda heard: ([word for _, word, _ in heard], True), timestamps=False)
    assert words == WORDS
    assert len(calls) <= 5


def test_a_segment_that_loops_is_heard_again():
    assert listen(spoken(WORDS[:15]), repeats_a_segment)[0][:9] == WORDS[:9]


def test_what_is_really_repeated_is_kept():
    words, _, calls = listen(spoken([20] * 30), opens_what_is_cut)
    assert words == [20] * 30
    assert len(calls) <= 4


def test_a_model_that_always_loops_comes_to_an_end():
    words, _, calls = listen(spoken(WORDS[:9]), lambda heard: ([FIRST, GARBLED], False))
    assert 0 < len(words) < len(calls) < 40


def test_silence_is_passed_over_and_keeps_its_time():
    samples = np.concatenate([np.zeros(70 * RATE, np.float32), spoken([20, 30]), np.zeros(40 * RATE, np.float32)])
    words, times, calls = listen(samples, closes_what_is_cut)
    assert (words, len(calls)) == ([20, 30], 1)
    assert times == pytest.approx([70, 72.26], abs=0.04)


@pytest.mark.parametrize(("no_speech", "logprob", "words"), [(0.9, -1.5, []), (0.9, -0.5, [20]), (0.1, -1.5, [20])])
def test_the_model_may_find_no_speech(no_speech, logprob, words):
    assert listen(spoken([20]), closes_what_is_cut, True, no_speech, logprob)[0] == words


def test_steady_sounds_are_silence_and_faint_speech_is_not():
    def silent(samples):
        return silent_frames(Spectrogram([samples.astype(np.float32)], RECORD, io.BytesIO()).levels(0, 1000))

    hiss = np.random.default_rng(0).standard_normal(10 * RATE) * 0.01
    for steady in hiss * 0, hiss, hiss + tone(10, 50), hiss * 0 + 0.3:
        assert silent(steady) == 1000
    assert silent(babble(10) / 1000) < 50
    assert 480 <= silent(hiss + np.pad(babble(5), (5 * RATE, 0))) <= 520


def test_a_loop_needs_four_rounds_and_many_tokens():
    assert looped_tokens([1, 2, *[3, 4] * 32]) == 62
    assert looped_tokens(list(range(30)) * 4) == 90
    assert looped_tokens([*range(50), *[3, 4] * 10]) == looped_tokens(list(range(30)) * 3) == 0
