import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration

HERE = Path(__file__).parent
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; sys.argv.pop(0); runpy.run_path(sys.argv[0], {}, '__main__')"
)


def babble():
    """Two seconds of a buzzing voice whose pitch and vowel move."""
    time = np.arange(32000) / 16000
    phase = 2 * np.pi * np.cumsum(120 + 20 * np.sin(5 * time)) / 16000
    vowel = 600 + 300 * np.sin(9 * time)
    voice = sum(np.sin(n * phase) / (1 + ((120 * n - vowel) / 150) ** 2) for n in range(1, 25))
    return (voice * np.sin(6 * time) ** 2 * 8000).astype(np.int16)


def test_the_transcript_is_that_of_transformers(tmp_path):
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(babble().tobytes())
    subprocess.run([sys.executable, HERE / "export.py", "whisper.pte"], cwd=tmp_path, check=True)
    command = [sys.executable, "-c", WITHOUT_TORCH, HERE / "transcribe.py", "whisper.pte", "speech.wav"]
    transcript = subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    features = processor(babble() / 2**15, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        whisper = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
        tokens = whisper.generate(features, language="en", task="transcribe", begin_suppress_tokens=[])
    assert transcript
    assert transcript == processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
