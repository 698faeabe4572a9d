"""Transcribes English speech, 30 seconds at a time and without torch:  transcribe.py whisper.pte speech.wav"""

import json
import sys
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import rushlight


def read_wav(path: str, rate: int) -> NDArray[np.float32]:
    with wave.open(path) as file:
        if (file.getsampwidth(), file.getframerate()) != (2, rate):
            sys.exit(f"expected 16-bit samples at {rate} Hz; convert with: ffmpeg -i IN -ar {rate} OUT.wav")
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16).reshape(-1, file.getnchannels())
    return np.asarray(samples.mean(1) / 2**15, np.float32)


def transcribe(module: rushlight.Module, settings: dict[str, Any], audio: NDArray[np.float32]) -> list[int]:
    module.run("encode", [np.pad(audio, (0, settings["samples"] - len(audio)))])
    tokens, cached = list(settings["start"]), 0
    while tokens[-1] != settings["end"] and len(tokens) < settings["context"]:
        (logits,) = module.run("decode", [np.array([tokens[cached:]]), np.array(cached)])
        logits[settings["suppressed"]] = -np.inf
        cached = len(tokens)
        tokens.append(int(logits.argmax()))
    return tokens


def main(model: str, wav: str) -> None:
    module = rushlight.load(model)
    settings, tokenizer = json.loads(module.metadata["settings"]), Tokenizer.from_str(module.metadata["tokenizer"])
    audio = read_wav(wav, settings["rate"])
    for start in range(0, len(audio), settings["samples"]):
        print(tokenizer.decode(transcribe(module, settings, audio[start : start + settings["samples"]])).strip())


if __name__ == "__main__":
    main(*sys.argv[1:])
