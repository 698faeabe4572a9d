"""A random Whisper whose tokens are bytes, and whose window is three seconds."""

import torch
import transformers

from rushlight.text.tests.tiny_models import END_ID, bytewise_tokenizer

_NAMES = "startoftranscript", "en", "de", "fr", "translate", "transcribe", "startofprev", "nospeech", "notimestamps"
IDS = {name: END_ID + 1 + index for index, name in enumerate(_NAMES)}
_POSITIONS = 150


def build(mels=80, is_multilingual=True, encoder_layers=1):
    """The model, its tokenizer and its feature extractor."""
    tokenizer = bytewise_tokenizer()
    tokenizer.add_tokens([f"<|{name}|>" for name in _NAMES], special_tokens=True)
    ends = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], END_ID)
    ends["decoder_start_token_id"] = IDS["startoftranscript"]
    sizes = {"attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer) + _POSITIONS + 1,
        num_mel_bins=mels,
        d_model=32,
        encoder_layers=encoder_layers,
        decoder_layers=1,
        max_source_positions=_POSITIONS,
        max_target_positions=40,
        init_std=0.3,
        tie_word_embeddings=False,
        begin_suppress_tokens=None,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        **ends,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    with torch.no_grad():  # So that the times together don't outweigh all text.
        model.proj_out.weight[:END_ID] *= 2
    choices = {
        "lang_to_id": {f"<|{code}|>": IDS[code] for code in ("en", "de", "fr")},
        "task_to_id": {task: IDS[task] for task in ("translate", "transcribe")},
        "forced_decoder_ids": [[1, None], [2, IDS["transcribe"]]],
    }
    model.generation_config = transformers.GenerationConfig(
        max_length=40,
        is_multilingual=is_multilingual,
        no_timestamps_token_id=IDS["notimestamps"],
        prev_sot_token_id=IDS["startofprev"],
        max_initial_timestamp_index=10,
        suppress_tokens=[*range(0, END_ID, 3), *list(IDS.values())[:-1]],
        begin_suppress_tokens=[*range(1, END_ID, 3), END_ID],
        **(choices if is_multilingual else {}),
        **ends,
    )
    return model, tokenizer, transformers.WhisperFeatureExtractor(mels, chunk_length=3)


def save(folder):
    for part in (parts := build()):
        part.save_pretrained(folder)
    return parts
