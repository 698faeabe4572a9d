"""Attention and RoPE that are not plain, each past its window or threshold, against transformers' `generate`."""

import copy
import json
import random

import pytest
import torch
import transformers

import rushlight
from rushlight import ExportError, RunError, text
from rushlight.text.tests import tiny_models

CONTEXT, THRESHOLD = 200, 50
END = tiny_models.END_ID
SMALL = {
    "vocab_size": END + 1,
    "bos_token_id": END,
    "eos_token_id": END,
    "pad_token_id": 0,
    "initializer_range": 0.3,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "head_dim": 8,
}
WINDOWED = {"num_hidden_layers": 2, "sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
LONG = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
SHORT = {"original_max_position_embeddings": THRESHOLD}


def stretched(kind, **more):
    return {"max_position_embeddings": THRESHOLD, "rope_parameters": {"rope_type": kind, "factor": 4.0, **more}}


# The model's type, its config, and the kind of cache that it should get.
CASES = {
    "soft caps": ("gemma2", {**WINDOWED, "attn_logit_softcapping": 0.3, "final_logit_softcapping": 5.0}, "pages"),
    "sinks": ("gpt_oss", {**WINDOWED, "num_local_experts": 4, "num_experts_per_tok": 2}, "pages"),
    "shared keys": (
        "gemma4_text",
        {
            **WINDOWED,
            "num_hidden_layers": 4,
            "layer_types": WINDOWED["layer_types"] * 2,
            "num_kv_shared_layers": 2,
            "global_head_dim": 16,
            "vocab_size_per_layer_input": END + 1,
            "hidden_size_per_layer_input": 4,
        },
        "pages",
    ),
    "dynamic": ("llama", stretched("dynamic"), "pages"),
    "dynamic, without pages": (
        "lfm2",
        {**stretched("dynamic"), "num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
        "recurrent",
    ),
    "yarn": ("qwen3", stretched("yarn", **SHORT), "pages"),
    "longrope": ("phi3", {"max_position_embeddings": CONTEXT, "rope_parameters": LONG, **SHORT}, "pages"),
    "longrope that keeps its keys": (
        "llama",
        {"max_position_embeddings": CONTEXT, "rope_parameters": LONG | SHORT},
        "pages",
    ),
    "chunked attention": (
        "llama4_text",
        {"attention_chunk_size": THRESHOLD, "moe_layers": [], "intermediate_size_mlp": 48},
        "positions",
    ),
}


def build(name):
    model_type, options, _ = CASES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SMALL | options))
    # Transformers' default attention leaves a soft cap out, and warns of that.
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def export(model, context=CONTEXT):
    return text.export(model, tokenizer=tiny_models.bytewise_tokenizer(), context=context).buffer


@pytest.mark.parametrize("name", CASES)
def test_sequences_that_run_together_get_the_logits_of_transformers(name):
    model = build(name)
    file = export(model)
    assert json.loads(rushlight.load(file).metadata["rushlight.text"])["cache"] == CASES[name][2]
    ours, ids = text.load(file), random.Random(0).choices(range(1, END), k=CONTEXT)
    # The prompts start alike, but their keys differ if RoPE follows their lengths.
    lengths = THRESHOLD - 8, THRESHOLD, THRESHOLD + 1, CONTEXT - 16
    options = {"max_tokens": 16, "temperature": 0, "logprobs": END + 1, "logit_bias": {END: -1e9}}
    answers = [ours.generate(ids[:length], **options) for length in lengths]
    for length, answer in zip(lengths, answers, strict=True):
        list(answer)
        prompt = torch.tensor([ids[:length]])
        # Dynamic RoPE remembers the longest sequence, so each gets a new model.
        theirs = copy.deepcopy(model).generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=16,
            do_sample=False,
            suppress_tokens=[END],
            output_logits=True,
            return_dict_in_generate=True,
        )
        assert answer.token_ids == theirs.sequences[0, length:].tolist()
        got = torch.tensor([[item.likeliest[token] for token in range(END + 1)] for item in answer.logprobs])
        torch.testing.assert_close(got, torch.cat(theirs.logits).log_softmax(-1), rtol=1e-4, atol=1e-4)


def test_forward_follows_the_length_of_each_call_and_refuses_a_bad_start():
    model, cache = build("dynamic"), {}
    module, ids = rushlight.load(export(model)), torch.arange(CONTEXT)[None]
    for start, end in (0, THRESHOLD), (THRESHOLD, THRESHOLD + 1), (THRESHOLD + 1, 170):
        for wrong in -1, CONTEXT:
            with pytest.raises(RunError, match=f"1 tokens from position {wrong} do not fit a context of {CONTEXT}"):
                module(ids[:, :1], torch.tensor(wrong))
        with torch.no_grad():
            theirs = model(ids[:, start:end], use_cache=True, **cache)
        cache = {key: value for key, value in theirs.items() if key != "logits"}
        got = torch.from_numpy(module(ids[:, start:end], torch.tensor(start)))
        torch.testing.assert_close(got, theirs.logits[:, -1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["dynamic", "yarn", "longrope"])
def test_the_context_ends_where_the_extension_does(name):
    with pytest.raises(ExportError, match=f"more than the {CONTEXT} that the model was made for"):
        export(build(name), CONTEXT + 1)
