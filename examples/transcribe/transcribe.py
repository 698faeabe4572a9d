"""Transcribes speech in the language that it is in, without torch:  transcribe.py whisper.pte speech.wav"""

import io
import json
import re
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tokenizers import Tokenizer

import rushlight

Floats = NDArray[np.float32]
# A program that writes to a pipe can't go back to fill in the size, and states 2 or 4 GiB or just under.
STREAMED_SIZE = 0x7FFF0000


def read_wav(path: str, rate: int) -> Floats:
    advice = f"expected a WAV file of 16-bit samples at {rate} Hz; convert with: ffmpeg -i IN -ar {rate} OUT.wav"
    content = Path(path).read_bytes()
    stream = io.BytesIO(content)
    try:
        with wave.open(stream) as file:
            if (file.getsampwidth(), file.getframerate()) != (2, rate):
                sys.exit(advice)
            channels, start = file.getnchannels(), stream.tell()
    except (wave.Error, EOFError, RuntimeError):
        sys.exit(advice)
    size = int.from_bytes(content[start - 4 : start], "little")
    data, rest = content[start : start + size], content[start + size :]
    if len(data) < size < STREAMED_SIZE:
        sys.exit(f"{path} is cut short: it has {len(data)} of the {size} bytes of audio that its header states")
    if len(data) % (2 * channels):
        sys.exit(f"{path} is cut short in the middle of a frame")
    if rest and not is_metadata(rest):
        sys.exit(f"{path} has {len(rest)} bytes beyond the {size} bytes of audio that its header states: save it again")
    return np.asarray(np.frombuffer(data, "<i2").reshape(-1, channels).mean(1) / 2**15, np.float32)


def is_metadata(rest: bytes) -> bool:
    """Whether what follows the audio is an ID3 tag, or a chunk: a name, and a size that fits."""
    is_chunk = re.match(rb"[\w ]{4}", rest) is not None and 8 + int.from_bytes(rest[4:8], "little") <= len(rest)
    return is_chunk or rest.startswith((b"ID3", b"TAG"))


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
            self.module.run("encode", [np.pad(part, [(0, 0), (0, self.window - part.shape[1])])[None]])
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
        frames = sliding_window_view(np.pad(audio, fft // 2, "reflect"), fft)[::hop][:-1]
        window, filters = np.hanning(fft + 1)[:-1], np.array(self.settings["filters"])
        parts = np.array_split(frames, -(-len(frames) // self.window))  # A whole recording's spectra would be large.
        powers = np.hstack([filters @ np.abs(np.fft.rfft(part * window)).T ** 2 for part in parts])
        levels = np.log10(np.maximum(powers, 1e-10))
        return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)

    def logits(self, tokens: list[int], cached: int) -> Floats:
        return np.asarray(self.module.run("forward", [np.array([tokens[cached:]]), np.array(cached)])[0][0])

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
    tokenizer: Any = Tokenizer.from_str(module.metadata["rushlight.tokenizer"])
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    audio = read_wav(wav, whisper.settings["rate"])
    if len(audio):
        print(tokenizer.decode(whisper.transcribe(audio)).strip())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (rushlight.Error, OSError) as error:
        sys.exit(str(error))
