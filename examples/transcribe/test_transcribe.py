import runpy
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoProcessor, WhisperForConditionalGeneration

HERE = Path(__file__).parent
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; sys.argv.pop(0); runpy.run_path(sys.argv[0], {}, '__main__')"
)
STORY = """The old lighthouse stood at the end of the island. Every evening the keeper climbed the stairs and lit the
lamp. Ships passed in the night, and the sailors were glad to see it. One winter a great storm came from the north. The
waves broke the door, and the water rose into the kitchen. The keeper carried his books and his cat to the top of the
tower. There he waited for three days and three nights. When the sun came back, the people of the village rowed out to
bring him bread and coffee. He thanked them, and asked if anyone had thought of bringing a fish for the cat. Nobody had,
so they all went home and came back the next morning."""


def speech(voice, text, folder):
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", folder / "spoken.wav", text], check=True)
    with wave.open(str(folder / "spoken.wav")) as file:
        samples, rate = np.frombuffer(file.readframes(file.getnframes()), np.int16), file.getframerate()
    return np.interp(np.arange(0, len(samples), rate / 16000), np.arange(len(samples)), samples).astype(np.int16)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("whisper") / "whisper.pte"
    subprocess.run([sys.executable, HERE / "export.py", path], check=True)
    return path


@pytest.mark.parametrize(
    ("voice", "text", "word"),
    [
        ("en", "Good morning. The weather is fine today.", "Good morning"),
        ("de", "Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Garten.", "Guten Morgen"),
        ("en", " ", ""),
        ("en", STORY, "next morning"),
    ],
    ids=["English", "German", "silence", "longer than a window"],
)
def test_the_transcript_is_that_of_transformers(program, tmp_path, voice, text, word):
    samples = speech(voice, text, tmp_path)
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    command = [sys.executable, "-c", WITHOUT_TORCH, HERE / "transcribe.py", program, tmp_path / "speech.wav"]
    transcript = subprocess.check_output(command, text=True).strip()

    is_long = len(samples) > 30 * 16000
    assert is_long == (text == STORY)
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True} if is_long else {}
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    inputs = processor(samples / 2**15, sampling_rate=16000, return_tensors="pt", **whole)
    whisper = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    # Transformers refuses a long recording without timestamps.
    tokens = whisper.generate(**inputs, **({"return_timestamps": True} if is_long else {}))
    assert transcript == processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
    assert word in transcript


def test_a_missing_recording_is_named(program, tmp_path):
    command = [sys.executable, HERE / "transcribe.py", program, tmp_path / "absent.wav"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "absent.wav" in result.stderr
    assert "Traceback" not in result.stderr


def read_changed(folder, change):
    """A stereo file of 1000 frames, after a change to its bytes."""
    path = folder / "changed.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.ones(2000, np.int16).tobytes())
    path.write_bytes(change(path.read_bytes()))
    return runpy.run_path(str(HERE / "transcribe.py"))["read_wav"](str(path), 16000)


def stating(size):
    return lambda wav: wav[:40] + size.to_bytes(4, "little") + wav[44:]


@pytest.mark.parametrize(
    "change", [bytes, stating(0xFFFFFFFF), stating(0x7FFFF000), lambda wav: wav + b"LIST\4\0\0\0INFO"]
)
def test_a_whole_wav_is_read_whole(tmp_path, change):
    assert read_changed(tmp_path, change).tolist() == [2**-15] * 1000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (stating(0), "4000 bytes beyond the 0"),
        (stating(400), "3600 bytes beyond the 400"),
        (lambda wav: wav[:2044], "2000 of the 4000 bytes"),
        (lambda wav: wav[:2046], "cut short"),
        (lambda wav: stating(0xFFFFFFFF)(wav)[:-1], "middle of a frame"),
        (lambda wav: wav[:30], "expected a WAV file"),
    ],
)
def test_a_damaged_wav_is_refused(tmp_path, change, message):
    with pytest.raises(SystemExit, match=message):
        read_changed(tmp_path, change)
