"""Whisper-tiny on what eSpeak NG reads out, against transformers and against the text."""

import difflib
import re
import subprocess

import numpy as np
import pytest
from transformers import AutoProcessor, WhisperForConditionalGeneration

from rushlight import tasks
from rushlight.tasks.speech import audio
from rushlight.tasks.speech.tests.sounds import RATE, encoded

NAME = "openai/whisper-tiny"
ENGLISH = "Good morning. The weather is fine today."
GERMAN = "Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Garten."
STORY = """The old lighthouse stood at the end of the island. Every evening the keeper climbed the stairs and lit the
lamp. Ships passed in the night, and the sailors were glad to see it. One winter a great storm came from the north. The
waves broke the door, and the water rose into the kitchen. The keeper carried his books and his cat to the top of the
tower. There he waited for three days and three nights. When the sun came back, the people of the village rowed out to
bring him bread and coffee. He thanked them, and asked if anyone had thought of bringing a fish for the cat. Nobody had,
so they all went home and came back the next morning."""


def speech(text, voice="en-us"):
    content = subprocess.check_output(["espeak-ng", "-v", voice, "-s", "150", "--stdout", " ".join(text.split())])
    return np.concatenate(list(audio.read(content, None, RATE, None)))


@pytest.fixture(scope="module")
def task():
    return tasks.load(tasks.export(NAME).buffer)


@pytest.fixture(scope="module")
def reference():
    return WhisperForConditionalGeneration.from_pretrained(NAME), AutoProcessor.from_pretrained(NAME)


@pytest.mark.parametrize(
    ("text", "language", "options"),
    [
        (ENGLISH, "en", {}),
        (ENGLISH, "en", {"timestamps": False}),
        (ENGLISH, "en", {"prompt": "A forecast from Ada."}),
        (GERMAN, "de", {}),
        (GERMAN, "de", {"translate": True}),
    ],
    ids=["English", "no timestamps", "prompt", "German", "translated"],
)
def test_a_clip_has_the_text_and_times_of_transformers(task, reference, text, language, options):
    (model, processor), samples = reference, speech(text, language)
    said = task.transcribe(samples, **options)
    expected = model.generate(
        **processor(samples, sampling_rate=RATE, return_tensors="pt"),
        return_timestamps=options.get("timestamps", True),
        return_segments=True,
        task="translate" if "translate" in options else "transcribe",
        prompt_ids=processor.get_prompt_ids(options["prompt"], "pt") if "prompt" in options else None,
    )
    assert said.language == language
    assert said.text == processor.decode(expected["sequences"][0], skip_special_tokens=True).strip()
    times = [min(float(part[end]), said.duration) for part in expected["segments"][0] for end in ("start", "end")]
    assert [time for part in said.segments for time in (part.start, part.end)] == pytest.approx(times, abs=0.01)


def share_of_words(heard, text):
    said, heard = (re.findall(r"\w+", each.lower()) for each in (text, heard))
    return difflib.SequenceMatcher(None, said, heard, autojunk=False).ratio()


@pytest.mark.parametrize("timestamps", [True, False])
def test_a_long_file_keeps_its_words(task, timestamps):
    samples = np.concatenate([np.zeros(40 * RATE), speech(STORY), np.zeros(40 * RATE)])
    said = task.transcribe(encoded(samples, "mp3", "mp3"), timestamps=timestamps)
    assert share_of_words(said.text, STORY) > 0.85
    assert said.segments[0].start == pytest.approx(40, abs=1)
    assert "next morning" in said.segments[-1].text


def test_int8_keeps_the_words():
    task = tasks.load(tasks.export(NAME, quantize="int8").buffer)
    assert share_of_words(task.transcribe(speech(STORY)).text, STORY) > 0.85


@pytest.mark.parametrize("level", [0, 1e-4, 1e-2, 0.3])
def test_noise_gives_no_text(task, level):
    assert task.transcribe(np.random.default_rng(0).standard_normal(35 * RATE) * level).text == ""
