"""Mixtures of experts, as transformers has them. The slow test of architectures has more."""

import pytest
import torch

import rushlight
from rushlight import text
from rushlight.exir.tests.matching import kernels_of
from rushlight.text.tests import tiny_architectures, tiny_models

PROMPTS = [[7, 200, 31], list(range(40, 75)), [99]]


def export(model, **options):
    return text.export(model, tokenizer=tiny_models.bytewise_tokenizer(), context=tiny_architectures.CONTEXT, **options)


def answers(program, prompts):
    """They are read in turn, and so share their runs."""
    model = text.load(program.buffer)
    generations = [model.generate(prompt, max_tokens=12, temperature=0) for prompt in prompts]
    for _ in zip(*generations, strict=False):
        pass
    for generation in generations:
        list(generation)
    return [generation.token_ids for generation in generations]


# One has biases and interleaved weights, and the other a dense layer, groups of experts and shared ones.
@pytest.mark.parametrize(("model_type", "implementation"), [("gpt_oss", "eager"), ("deepseek_v3", "batched_mm")])
def test_logits_and_tokens_are_those_of_transformers(model_type, implementation):
    model = tiny_architectures.build(model_type)
    model.set_experts_implementation(implementation)
    program = export(model)
    assert "rushlight::grouped_linear" in kernels_of(program)
    tiny_architectures.assert_gives_logits(rushlight.load(program.buffer), model)
    for prompt, answer in zip(PROMPTS, answers(program, PROMPTS), strict=True):
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0, len(prompt) :]
        assert answer == [token for token in expected.tolist() if token != tiny_models.END_ID]


def test_quantized_experts_give_the_same_tokens_alone_and_in_company():
    model = tiny_architectures.build("qwen3_moe", num_hidden_layers=1)
    program = export(model, quantize="int8")
    assert kernels_of(program).count("rushlight::quantized_grouped_linear") == 2
    assert program.quantization.formats["model.layers.0.mlp.experts"] == "int8"
    assert program.quantization.left_in_float == ["model.layers.0.mlp.gate"]
    assert answers(program, PROMPTS) == [answers(program, [prompt])[0] for prompt in PROMPTS]
