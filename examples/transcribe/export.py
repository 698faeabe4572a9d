"""Exports Whisper-tiny, with what it takes to compute its spectrogram:  export.py whisper.pte"""

import json
import sys

from transformers import AutoFeatureExtractor, GenerationConfig

from rushlight import text

NAME = "openai/whisper-tiny"


def main(path: str) -> None:
    extractor = AutoFeatureExtractor.from_pretrained(NAME)
    settings = GenerationConfig.from_pretrained(NAME).to_diff_dict() | {
        "rate": extractor.sampling_rate,
        "samples": extractor.n_samples,
        "hop": extractor.hop_length,
        "fft": extractor.n_fft,
        "filters": extractor.mel_filters.T.tolist(),
    }
    text.export(NAME, metadata={"settings": json.dumps(settings)}).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
