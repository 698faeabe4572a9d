"""Speech whose text is known: Piper's voices read sentences of Python's reference manual."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..samples import passages

_VOICES = "en_US-ljspeech-medium", "en_US-john-medium"
# How many recordings there are, and the passages in each. A clip is a passage's first sentence.
_CLIPS, _TALKS, _PASSAGES = 6, 6, 5


def write(folder: Path) -> None:
    """MP3 files, and in works.json the text of each, by the name of its work."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    voices = []
    for name in _VOICES:
        path = f"en/{name.replace('-', '/')}/{name}.onnx"
        voices.append(PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", path + end) for end in ("", ".json"))))
    texts = passages("test")
    works = {
        "Clips": [text.partition(". ")[0].rstrip(".") + "." for text in texts[-_CLIPS:]],
        "Talks": [" ".join(texts[index * _PASSAGES :][:_PASSAGES]) for index in range(_TALKS)],
    }
    for work, own in works.items():
        for index, text in enumerate(own):
            _read_out(voices[index % len(voices)], text, path_of(folder, work, index))
    (folder / "works.json").write_text(json.dumps(works))


def path_of(folder: Path, work: str, index: int) -> Path:
    return folder / f"{work}-{index}.mp3"


def _read_out(voice: Any, text: str, path: Path) -> None:
    import av
    from piper import SynthesisConfig

    rate = voice.config.sample_rate
    # Without noise, the same text gives the same sound.
    sentences = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    samples = np.concatenate([np.pad(sentence.audio_float_array, (0, rate // 4)) for sentence in sentences])
    frame = av.AudioFrame.from_ndarray(0.8 * samples[None], "flt", "mono")
    frame.sample_rate = rate
    with av.open(path, "w") as container:
        stream = container.add_stream("mp3", rate, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])


def word_errors(texts: Sequence[str], transcripts: Sequence[str]) -> tuple[int, int]:
    """The words that were changed, lost or added, case and punctuation aside; and those that were said."""
    import jiwer

    said, heard = ([" ".join(re.findall(r"[\w']+", text.lower())) for text in part] for part in (texts, transcripts))
    found = jiwer.process_words(said, heard)
    return found.substitutions + found.deletions + found.insertions, sum(map(len, found.references))
