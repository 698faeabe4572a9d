"""Exports Whisper-tiny as three methods of one file, which share the attention caches:  export.py whisper.pte"""

import json
import sys
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoProcessor, WhisperForConditionalGeneration
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

import rushlight
from rushlight.text.cache import ATTENTION, KeyValueBuffers, cache_argument, cache_of

NAME = "openai/whisper-tiny"


class Transcriber(nn.Module):
    def __init__(self, whisper: Any, extractor: Any) -> None:
        super().__init__()
        self.whisper, self.hop = whisper, extractor.hop_length
        self.window = nn.Buffer(torch.hann_window(extractor.n_fft))
        self.filters = nn.Buffer(torch.tensor(extractor.mel_filters, dtype=torch.float32).T)
        with torch.no_grad():
            features = torch.zeros(1, extractor.feature_size, extractor.nb_max_frames)
            cache = cache_of(whisper(features, decoder_input_ids=torch.zeros(1, 1, dtype=torch.int64), use_cache=True))
        self.text = KeyValueBuffers(cache.self_attention_cache.layers, whisper.config.max_target_positions)
        self.sound = KeyValueBuffers(cache.cross_attention_cache.layers, whisper.config.max_source_positions)
        whisper.set_attn_implementation(ATTENTION)

    def levels(self, audio: Tensor) -> Tensor:
        """The log-mel spectrogram of one window. Its floor depends on the whole recording, so the caller sets that."""
        spectrum = torch.stft(audio, len(self.window), self.hop, window=self.window, center=False, return_complex=True)
        return (self.filters @ spectrum.abs().square()).clamp(min=1e-10).log10()

    def encode(self, features: Tensor) -> None:
        """Computes once what every step of the decoder attends to."""
        encoded = self.whisper.model.encoder(features[None]).last_hidden_state
        stores: Any = self.sound.layers
        for layer, store in zip(self.whisper.model.decoder.layers, stores, strict=True):
            attention = layer.encoder_attn
            for projection, buffer in (attention.k_proj, store.keys), (attention.v_proj, store.values):
                buffer.copy_(projection(encoded).unflatten(2, (attention.num_heads, -1)).transpose(1, 2))

    def decode(self, ids: Tensor, start: Tensor) -> Tensor:
        stores: Any = self.sound.layers
        sound = DynamicCache([(store.keys, store.values) for store in stores])
        hidden = self.whisper.model.decoder(
            ids,
            # Only whether there are any matters, since their keys and values are cached.
            encoder_hidden_states=torch.empty(1, 1, self.whisper.config.d_model),
            position_ids=(torch.arange(ids.shape[1]) + start)[None],
            use_cache=True,
            **cache_argument(self.whisper, EncoderDecoderCache(self.text.filled_to(start, ids.shape[1]), sound)),
        ).last_hidden_state
        logits: Tensor = self.whisper.proj_out(hidden[0, -1])
        return logits


def main(path: str) -> None:
    whisper, processor = WhisperForConditionalGeneration.from_pretrained(NAME), AutoProcessor.from_pretrained(NAME)
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    settings = whisper.generation_config.to_diff_dict() | {
        "rate": extractor.sampling_rate,
        "samples": extractor.n_samples,
        "hop": extractor.hop_length,
        "fft": extractor.n_fft,
    }
    rushlight.export(
        Transcriber(whisper.eval(), extractor),
        {
            "levels": torch.randn(extractor.n_samples + extractor.n_fft - extractor.hop_length) / 10,
            "encode": torch.rand(extractor.feature_size, extractor.nb_max_frames),
            "decode": (torch.tensor([tokenizer.prefix_tokens]), torch.tensor(0)),
        },
        dynamic_shapes={"decode": ({1: torch.export.Dim.AUTO(min=1, max=8)}, None)},
        metadata={"settings": json.dumps(settings), "tokenizer": tokenizer.backend_tokenizer.to_str()},
    ).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
