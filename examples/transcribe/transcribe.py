"""Transcribes speech in the language that it is in, without torch:  transcribe.py whisper.pte speech.wav"""

import json
import sys
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import rushlight

Floats = NDArray[np.float32]


def read_wav(path: str, rate: int) -> Floats:
    advice = f"expected a WAV file of 16-bit samples at {rate} Hz; convert with: ffmpeg -i IN -ar {rate} OUT.wav"
    try:
        with wave.open(path) as file:
            if (file.getsampwidth(), file.getframerate()) != (2, rate):
                sys.exit(advice)
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16).reshape(-1, file.getnchannels())
    except (wave.Error, EOFError):
        sys.exit(advice)
    return np.asarray(samples.mean(1) / 2**15, np.float32)


class Whisper:
    """Decodes as transformers does with the model's own generation config."""

    def __init__(self, module: rushlight.Module) -> None:
        self.module = module
        self.settings = settings = json.loads(module.metadata["settings"])
        self.window: int = settings["samples"] // settings["hop"]  # In frames of the spectrogram.
        self.end: int = settings["eos_token_id"]
        self.first_timestamp: int = settings["no_timestamps_token_id"] + 1

    def transcribe(self, audio: Floats) -> list[int]:
        features, settings = self.spectrogram(audio), self.settings
        # In a long recording, timestamps tell where to start the next window so that no word is cut in two.
        is_long = features.shape[1] > self.window
        prompt, tokens, frame = [settings["decoder_start_token_id"]], [], 0
        while frame < features.shape[1]:
            part = features[:, frame : frame + self.window]
            self.module.run("encode", [np.pad(part, [(0, 0), (0, self.window - part.shape[1])])])
            if len(prompt) == 1:
                language = max(settings["lang_to_id"].values(), key=self.logits(prompt, 0).__getitem__)
                prompt += [language, settings["task_to_id"]["transcribe"]]
                prompt += [] if is_long else [settings["no_timestamps_token_id"]]
            finished, frames = self.finished_part(self.decode(prompt, is_long))
            tokens += [token for token in finished if token < self.end]
            frame += frames
        return tokens

    def spectrogram(self, audio: Floats) -> Floats:
        samples, hop, fft = (self.settings[name] for name in ("samples", "hop", "fft"))
        audio = np.pad(audio, (0, max(samples - len(audio), 0)))
        padded = np.pad(np.pad(audio, fft // 2, "reflect"), (0, samples))
        parts = [padded[start : start + samples + fft - hop] for start in range(0, len(audio), samples)]
        levels = np.hstack([self.module.run("levels", [part])[0] for part in parts])[:, : len(audio) // hop]
        return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4)

    def logits(self, tokens: list[int], cached: int) -> Floats:
        return np.asarray(self.module.run("decode", [np.array([tokens[cached:]]), np.array(cached)])[0])

    def decode(self, prompt: list[int], with_timestamps: bool) -> list[int]:
        tokens: list[int] = []
        while len(prompt) + len(tokens) < self.settings["max_length"]:
            logits = self.logits(prompt + tokens, len(prompt) + len(tokens) - 1 if tokens else 0)
            logits[self.settings["suppress_tokens"]] = -np.inf
            if not tokens:
                logits[self.settings["begin_suppress_tokens"]] = -np.inf
            if with_timestamps:
                self.order_timestamps(logits, tokens)
            if (token := int(logits.argmax())) == self.end:
                break
            tokens.append(token)
        return tokens

    def order_timestamps(self, logits: Floats, tokens: list[int]) -> None:
        """Each stretch of text stands between two timestamps, and time does not run backwards."""
        first = self.first_timestamp
        logits[self.settings["no_timestamps_token_id"]] = -np.inf
        if not tokens:
            logits[:first] = logits[first + self.settings["max_initial_timestamp_index"] + 1 :] = -np.inf
        elif tokens[-1] < first:
            logits[first : max(tokens) + 1] = -np.inf
        elif len(tokens) == 1 or tokens[-2] >= first:
            logits[first:] = -np.inf
        else:
            logits[: self.end] = logits[first : tokens[-1]] = -np.inf
        if np.logaddexp.reduce(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf

    def finished_part(self, tokens: list[int]) -> tuple[list[int], int]:
        """Without a last stretch that the window's end cut short; and how many frames the rest covers."""
        is_time = [token >= self.first_timestamp for token in tokens]
        breaks = [index for index in range(1, len(tokens)) if is_time[index - 1] and is_time[index]]
        if not breaks or is_time[-2:] == [False, True]:
            return tokens, self.window
        return tokens[: breaks[-1]], 2 * (tokens[breaks[-1] - 1] - self.first_timestamp) or self.window


def main(model: str, wav: str) -> None:
    module = rushlight.load(model)
    whisper = Whisper(module)
    tokenizer: Any = Tokenizer.from_str(module.metadata["tokenizer"])
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    audio = read_wav(wav, whisper.settings["rate"])
    if len(audio):
        print(tokenizer.decode(whisper.transcribe(audio)).strip())


if __name__ == "__main__":
    main(*sys.argv[1:])
