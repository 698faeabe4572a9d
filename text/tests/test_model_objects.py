"""`text.export` of a model that is in memory."""

import copy

import pytest
import torch
import transformers
from torch.nn.utils import prune

import rushlight
from rushlight import ExportError, text
from rushlight.text import pretrained
from rushlight.text.tests import tiny_models
from rushlight.text.tests.tiny_architectures import assert_gives_logits, build, export


def test_a_model_in_training_is_exported_as_it_is_and_left_so(tmp_path):
    tiny_models.save("gpt2", tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16).train()
    model.enable_input_require_grads()
    model.transformer.ln_f.bias.data += 1
    model.config.use_cache = False
    before = copy.deepcopy(model)
    module = rushlight.load(text.export(model).buffer)
    assert all(part.training for part in model.modules())
    assert (model.config._attn_implementation, model.config) == ("sdpa", before.config)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert model.get_input_embeddings()._forward_hooks
    assert_gives_logits(module, before.float().eval())


def test_autocast_around_the_export_leaves_the_file_in_float32():
    model = build("llama")
    with torch.autocast("cpu"):
        program = export(model)
    assert_gives_logits(rushlight.load(program.buffer), model)


def test_autocast_within_the_model_is_refused():
    class Mixed(transformers.LlamaForCausalLM):
        forward = torch.autocast("cpu")(transformers.LlamaForCausalLM.forward)

    with pytest.raises(ExportError, match="take any autocast out"):
        export(Mixed(build("llama").config))


def test_a_pruned_model_is_copied():
    model = build("llama")
    prune.l1_unstructured(model.model.layers[0].mlp.up_proj, "weight", 0.5)
    assert_gives_logits(rushlight.load(export(model).buffer), model)


def test_a_model_that_rescales_its_weights_in_eval_mode_keeps_them():
    model = build("rwkv", rescale_every=1)
    before = copy.deepcopy(model.state_dict())
    module = rushlight.load(export(model).buffer)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_gives_logits(module, model)


def test_wrappers_are_taken_off_and_the_tokenizer_is_left_as_it_was():
    model, tokenizer = build("llama"), tiny_models.bytewise_tokenizer()
    tokenizer("Hi", truncation=True, max_length=1)
    own, own_tokenizer = pretrained.load(torch.nn.DataParallel(torch.compile(model)), tokenizer)
    assert type(own) is type(model)
    assert own_tokenizer.backend_tokenizer.truncation is None
    assert tokenizer.backend_tokenizer.truncation is not None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "expected a model of transformers, its name or its folder, got None"),
        (lambda: b"gpt2", "expected a model of transformers"),
        (lambda: build("llama").state_dict(), "expected a model of transformers"),
        (lambda: torch.nn.Linear(1, 1), "Linear is no model of transformers"),
        (lambda: build("llama").model, "LlamaModel is not a causal language model"),
        (lambda: build("llama").to("meta"), "has no values for model.embed_tokens.weight"),
        (lambda: build("llama"), "was not loaded from a name or a folder: give tokenizer="),
    ],
)
def test_another_source_is_refused(make, message):
    with pytest.raises(ExportError, match=message):
        text.export(make())


def test_a_wrong_tokenizer_is_refused(tmp_path):
    for tokenizer, message in (3, "expected a tokenizer of transformers"), (tmp_path, "tokenizer"):
        with pytest.raises(ExportError, match=message):
            text.export(build("llama"), tokenizer=tokenizer)
