"""Holds the manual's table of architectures to transformers. The table is the only list, so neither can drift."""

import os
import re
from pathlib import Path

import pytest
import torch
import transformers

import rushlight
from rushlight import ExportError, text
from rushlight.text.tests import tiny_models

CONTEXT = 160
# A whole chunk, the rest of a prompt, and then single tokens up to the last slot.
STARTS = [0, 128, *range(150, CONTEXT)]

# Each config takes those of these that it has. The second layer is of the other kind, where there are two.
SMALL = {
    "vocab_size": tiny_models.END_ID + 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2 * CONTEXT,
    "sliding_window": 5,
    "use_sliding_window": True,
    "layer_types": ["sliding_attention", "full_attention"],
    "pad_token_id": 0,
    "bos_token_id": tiny_models.END_ID,
    "eos_token_id": tiny_models.END_ID,
}
SPECIAL = {
    "codegen": {"rotary_dim": 4},
    "gptj": {"rotary_dim": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"]},
    "smollm3": {"no_rope_layers": [1, 0]},
}


def listed(status):
    page = Path(os.environ["DOCS"], "text.md").read_text()
    rows = re.findall(rf"^\| {status}[^|]*\|(.*)\|$", page, re.MULTILINE)
    assert rows
    return re.findall(r"`(\w+)`", "".join(rows))


def save(model_type, folder, monkeypatch):
    usual = transformers.AutoConfig.for_model(model_type)
    settable = {*vars(usual), *usual.attribute_map}
    options = {name: value for name, value in SMALL.items() if name in settable} | SPECIAL.get(model_type, {})
    monkeypatch.setitem(tiny_models.CONFIGS, model_type, lambda: type(usual)(**options))
    model, _ = tiny_models.save(model_type, folder)
    # As they start, biases and norms do nothing, and attention is all but even.
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("model_type", listed("Runs"))
def test_the_logits_are_those_of_transformers(model_type, tmp_path, monkeypatch):
    model = save(model_type, tmp_path, monkeypatch)
    module = rushlight.load(text.export(tmp_path, context=CONTEXT).buffer)
    ids = torch.randint(1, tiny_models.END_ID, (1, CONTEXT))
    with torch.no_grad():
        expected = model(ids, use_cache=False).logits
    for start, end in zip(STARTS, [*STARTS[1:], CONTEXT], strict=True):
        logits = module(ids[:, start:end], torch.tensor(start))
        torch.testing.assert_close(torch.from_numpy(logits), expected[:, end - 1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model_type", listed("Refused"))
def test_the_others_are_refused_by_name(model_type, tmp_path, monkeypatch):
    model = save(model_type, tmp_path, monkeypatch)
    with pytest.raises(ExportError, match=f"{type(model).__name__} can't be exported"):
        text.export(tmp_path, context=CONTEXT)
