"""Models whose memory is more than keys and values, and those that need a plainer way than most."""

import functools
import sys

import pytest
import torch

import rushlight
from rushlight import ExportError, RunError, text
from rushlight.schema.container import read_program
from rushlight.text import scans
from rushlight.text.record import read_record
from rushlight.text.tests.tiny_architectures import assert_gives_logits, build, export

IDS = torch.arange(1, 31)[None]


@functools.cache
def exported(model_type):
    model = build(model_type)
    return model, export(model).buffer


@pytest.mark.parametrize("model_type", ["mamba", "falcon_h1", "qwen3_5_text", "recurrent_gemma"])
def test_any_chunks_give_the_logits_and_a_start_of_0_forgets(model_type):
    model, program = exported(model_type)
    module = rushlight.load(program)
    record = read_record(module.metadata)
    assert (record.cache, record.chunk) == ("recurrent", 1 if model_type == "recurrent_gemma" else 128)
    for _ in range(2):
        assert_gives_logits(module, model)


def test_a_file_has_one_path_and_writes_its_keys_in_place():
    [plan] = read_program(exported("qwen3_5_text")[1]).program.execution_plan
    assert "JumpFalseCall" not in {type(step.instr_args).__name__ for step in plan.chains[0].instructions}
    assert {"rushlight::linear_attention", "aten::index_put_"} <= {op.name for op in plan.operators}


@pytest.mark.parametrize("start", [4, 6])
def test_a_start_that_the_state_cannot_serve_is_an_error(start):
    module = rushlight.load(exported("mamba")[1])
    module(IDS[:, :5], torch.tensor(0))
    with pytest.raises(RunError, match="start must be 0 or the number of tokens that it has read"):
        module(IDS[:, :1], torch.tensor(start))


def test_conversations_that_take_turns_give_the_tokens_of_transformers():
    model, program = exported("qwen3_5_text")
    ours, prompts = text.load(program), [[1, 2, 3], [1, 2, 9, 9], [1, 2, 3]]
    answers = [ours.generate(prompt, max_tokens=12, temperature=0) for prompt in prompts]
    while not all(answer.finish_reason for answer in answers):
        for answer in answers:
            next(answer, None)
    for prompt, answer in zip(prompts, answers, strict=True):
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0].tolist()
        assert prompt + answer.token_ids == expected


@pytest.mark.parametrize(("mode", "most"), [("int4", 0.4), ("auto", 0.05)])
def test_it_can_be_quantized(mode, most):
    model = build("mamba2", num_hidden_layers=1)
    program = export(model, context=32, quantize=mode, **({"max_error": most} if mode == "auto" else {}))
    assert program.quantization.quantized_bytes > 0
    module = rushlight.load(program.buffer)
    module(IDS[:, :-1], torch.tensor(0))
    with torch.no_grad():
        expected = model(IDS).logits[:, -1]
    assert torch.dist(torch.from_numpy(module(IDS[:, -1:], torch.tensor(29))), expected) < most * expected.norm()


def test_a_scan_that_forgets_its_state_gets_single_tokens(monkeypatch):
    """Even if the logits hardly show it."""
    model = build("mamba", num_hidden_layers=1)
    model.backbone.layers[0].mixer.out_proj.weight.data *= 1e-6
    file = sys.modules[type(model).__module__]
    ours = scans._SUBSTITUTES["mamba_scan_forward"]

    def forgetful(module, x, *rest, **options):
        if x.shape[2] > 1:
            rest[-1].get_recurrent_state(0).zero_()
        return ours(module, x, *rest, **options)

    monkeypatch.setitem(scans._SUBSTITUTES, "mamba_scan_forward", forgetful)
    original = file.mamba_scan_forward
    assert read_record(rushlight.load(export(model).buffer).metadata).chunk == 1
    assert file.mamba_scan_forward is original


def test_state_that_grows_is_refused():
    model = build("llama", num_hidden_layers=1)
    model.register_forward_hook(lambda _, args, outputs: setattr(outputs.cache, "seen", args[0].float()))
    with pytest.raises(ExportError, match="LlamaForCausalLM can't .* state that grows"):
        export(model)


@pytest.mark.parametrize(("model_type", "fields"), [("gemma2", {"attn_logit_softcapping": 0.5}), ("gpt_oss", {})])
def test_soft_caps_and_sinks_need_no_pages(model_type, fields, monkeypatch):
    monkeypatch.delattr("rushlight.text.exporting.BatchingStep")
    model = build(model_type, num_hidden_layers=1, layer_types=["sliding_attention"], **fields)
    module = rushlight.load(export(model).buffer)
    assert read_record(module.metadata).cache == "positions"
    assert_gives_logits(module, model)


def test_local_attention_with_a_short_context():
    model = build("gpt_neo", max_position_embeddings=64, window_size=8)
    with torch.no_grad():
        expected = model(IDS).logits[:, -1]
    logits = rushlight.load(export(model, context=48).buffer)(IDS, torch.tensor(0))
    torch.testing.assert_close(torch.from_numpy(logits), expected, rtol=1e-4, atol=1e-4)
