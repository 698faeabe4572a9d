"""What a model's folder states is applied as transformers applies it, or refused by name."""

import codecs
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import rushlight
from rushlight import ExportError, LoadError, RunError, text
from rushlight.text import pretrained
from rushlight.text.describing import describe
from rushlight.text.record import read_record
from rushlight.text.tests import puppets, tiny_models

CONTEXT = 64
PROMPT = "Hi"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    tiny_models.save("llama", folder, tiny_models.TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def program(original):
    return text.export(original, context=CONTEXT).buffer


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def with_record_of(folder, program):
    """What exporting the folder would give, without tracing the same weights again."""
    model, tokenizer = pretrained.load(str(folder))
    record = describe(model.generation_config, tokenizer, CONTEXT, CONTEXT)
    return text.load(puppets.with_record(program, record, tokenizer))


def answer(model, **options):
    generation = model.generate(PROMPT, **options)
    list(generation)
    return generation


def reference(folder, ids, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = torch.tensor([ids])
    return model.generate(ids, attention_mask=torch.ones_like(ids), return_dict_in_generate=True, **options)


# Each takes the tokens of the answer that the model gives without any setting.
SETTINGS = {
    "repetition_penalty": lambda plain: {"repetition_penalty": 3.0},
    "no repeated token": lambda plain: {"no_repeat_ngram_size": 1},
    "no repeated pair": lambda plain: {"no_repeat_ngram_size": 2, "sequence_bias": [[[plain[0]], 99.0]]},
    "bad_words_ids": lambda plain: {"bad_words_ids": [plain[2:4], [plain[9]]]},
    "a stop token is no bad word": lambda plain: {"bad_words_ids": [[plain[3]]], "eos_token_id": plain[3]},
    "sequence_bias": lambda plain: {"sequence_bias": [[[plain[1], 7], 50.0], [[9], 4.0]], "repetition_penalty": 1.5},
    "suppress_tokens": lambda plain: {"suppress_tokens": plain[1:4]},
    "begin_suppress_tokens": lambda plain: {"begin_suppress_tokens": plain[:4]},
    "min_new_tokens": lambda plain: {"min_new_tokens": 4, "min_length": 60, "eos_token_id": plain[3:5]},
    "min_length": lambda plain: {"min_length": 25, "eos_token_id": plain[3:5]},
    "max_new_tokens": lambda plain: {"max_new_tokens": 5, "max_length": 23},
    "forced_eos_token_id": lambda plain: {"forced_eos_token_id": 5, "max_new_tokens": 6},
    "max_length": lambda plain: {"max_new_tokens": None, "max_length": 27},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_greedy_text_follows_the_generation_config(folder, program, name):
    plain = answer(text.load(program), temperature=0, max_tokens=30)
    settings = {"do_sample": False, "max_new_tokens": 30} | SETTINGS[name](plain.token_ids)
    edit(folder / "generation_config.json", **settings)
    got = answer(with_record_of(folder, program))
    assert got.prompt_ids + got.token_ids == reference(folder, got.prompt_ids).sequences[0].tolist()
    assert got.token_ids != plain.token_ids


@pytest.mark.parametrize(
    ("stated", "ours", "given"),
    [
        ({"temperature": 2.0, "top_p": 0.4, "top_k": 30}, {}, {}),
        ({"min_p": 0.2, "temperature": 1.5}, {"top_p": 0.95, "top_k": 0}, {}),
        ({"top_k": 4}, {"temperature": 0.7, "top_p": 0.95}, {}),
        ({"top_k": 2, "temperature": 0.1, "repetition_penalty": 9.0}, {}, {"top_k": 5, "temperature": 3, "top_p": 1}),
    ],
)
def test_sampling_follows_the_caller_then_the_model_then_our_defaults(folder, program, stated, ours, given):
    edit(folder / "generation_config.json", do_sample=True, **stated)
    model, count = with_record_of(folder, program), 1000
    drawn = [answer(model, max_tokens=1, seed=seed, **given) for seed in range(count)]
    options = ours | {name: float(value) if name == "temperature" else value for name, value in given.items()}
    scores = reference(folder, drawn[0].prompt_ids, max_new_tokens=1, output_scores=True, **options).scores
    expected = scores[0][0].softmax(0).numpy()
    counts = np.bincount([generation.token_ids[0] for generation in drawn], minlength=expected.size)
    assert (counts > 0).tolist() == (expected > 0).tolist()
    np.testing.assert_allclose(counts / count, expected, atol=2 / count**0.5)  # Four standard deviations.


def test_the_file_carries_the_settings(folder, program):
    plain = answer(text.load(program), temperature=0, max_tokens=30).text
    stop = plain[4:6]
    edit(folder / "generation_config.json", do_sample=False, stop_strings=stop, max_length=21, num_beams=1, custom=3)
    model = text.load(text.export(folder, context=CONTEXT).buffer)
    assert answer(model, max_tokens=30).text == plain.split(stop)[0]
    with pytest.raises(RunError, match="has a max_length of 21: give max_tokens"):
        answer(model)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_beams", 4),
        ("typical_p", 0.5),
        ("guidance_scale", 1.5),
        ("exponential_decay_length_penalty", [3, 1.5]),
        ("repetition_penalty", "1.1"),
        ("eos_token_id", "</s>"),
        ("do_sample", "false"),
        ("cache_implementation", "quantized"),
        ("stop_strings", ["a<|end|>b"]),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused_by_name(folder, name, value):
    edit(folder / "generation_config.json", **{name: value})
    with pytest.raises(ExportError, match=f"generation_config.json.* {name} "):
        text.export(folder)


def test_damaged_settings_are_refused_at_load(program):
    metadata = rushlight.load(program).metadata
    for generation in {"top_p": "x"}, {"unheard_of": 1}, [1]:
        damaged = json.dumps(json.loads(metadata["rushlight.text"]) | {"generation": generation})
        with pytest.raises(LoadError, match="damaged"):
            read_record(metadata | {"rushlight.text": damaged})


TEXT_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]


@pytest.mark.parametrize("name", TEXT_FILES)
def test_a_byte_order_mark_and_crlf_change_nothing(folder, program, name):
    edit(folder / "generation_config.json", eos_token_id=[7, tiny_models.END_ID])
    expected = with_record_of(folder, program)._engine.metadata()
    (folder / name).write_bytes(codecs.BOM_UTF8 + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert with_record_of(folder, program)._engine.metadata() == expected
    assert read_record(expected).stop_tokens == [7, tiny_models.END_ID]


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize("damage", [lambda text: (text + "{% if %}").encode(), lambda text: text.encode("utf-16")])
def test_a_file_that_cannot_be_parsed_is_named(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_text()))
    with pytest.raises(ExportError, match=f"cannot read {name}|the chat template has a syntax error on line 4"):
        text.export(folder)


def test_a_tokenizer_option_that_the_file_would_lose_is_refused(folder):
    edit(folder / "tokenizer_config.json", split_special_tokens=True)
    with pytest.raises(ExportError, match="makes other tokens of a prompt"):
        text.export(folder)


def change_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def test_missing_weights_are_refused(folder):
    change_weights(folder, lambda weights: weights.pop("model.norm.weight"))
    with pytest.raises(ExportError, match=r"lacks 1 of the model's weights, such as model\.norm\.weight"):
        text.export(folder)


@pytest.mark.parametrize("name", ["model.layers.0.self_attn.q_proj.bias", "model.layers.1.input_layernorm.weight"])
def test_weights_that_the_config_leaves_out_are_refused(folder, name):
    change_weights(folder, lambda weights: weights.update({name: torch.ones(32)}))
    with pytest.raises(ExportError, match=f"config.json leaves out, such as {name}"):
        text.export(folder)


def test_a_head_of_its_own_is_not_replaced_by_the_embedding(folder):
    head = torch.randn(tiny_models.END_ID + 1, 32)
    change_weights(folder, lambda weights: weights.update({"lm_head.weight": head}))
    assert torch.equal(pretrained.load(str(folder))[0].lm_head.weight, head)


def test_an_adapter_is_not_ignored(folder):
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(ExportError, match="adapter"):
        text.export(folder)


def test_an_old_transformers_is_named(folder, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "5.3.0")
    with pytest.raises(ExportError, match=r"needs transformers 5\.\d+ or newer, but 5\.3\.0 is installed"):
        text.export(folder)


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 1234\n"
OTHER_TEMPLATE = "additional_chat_templates/default.jinja"


def make_room_for(folder, name):
    """Removes the file that transformers would read in its place."""
    rivals = {".jinja": "chat_template.jinja", ".bin": "model.safetensors", ".model": "tokenizer.json"}
    path = folder / name
    (folder / (rivals | {".safetensors": "model.safetensors"}).get(path.suffix, name)).unlink()
    path.parent.mkdir(exist_ok=True)
    return path


@pytest.mark.parametrize(
    "name",
    [*TEXT_FILES, OTHER_TEMPLATE, "model.safetensors", "model-1-of-2.safetensors", "pytorch_model.bin", "spiece.model"],
)
def test_a_file_that_was_not_fetched_is_named(folder, name):
    path = make_room_for(folder, name)
    path.write_text(POINTER)
    with pytest.raises(ExportError, match=f"{name} of .* a Git LFS pointer; .*git lfs pull"):
        text.export(folder)
    path.unlink()
    path.symlink_to("../blobs/gone")
    with pytest.raises(ExportError, match=f"{name} of .* a link to ../blobs/gone, which does not exist"):
        text.export(folder)


def test_files_that_are_not_read_need_not_be_fetched(folder):
    for name in "pytorch_model.bin", "tokenizer.model", "training_args.bin":
        (folder / name).write_text(POINTER)
    pretrained.load(str(folder))


@pytest.mark.parametrize("name", ["chat_template.jinja", OTHER_TEMPLATE])
def test_a_template_loses_its_byte_order_mark_and_may_not_be_empty(folder, program, name):
    path = make_room_for(folder, name)
    path.write_text(tiny_models.TEMPLATE, "utf-8-sig")
    assert with_record_of(folder, program)._record.chat_template == tiny_models.TEMPLATE
    path.write_text("\n")
    with pytest.raises(ExportError, match=f"{path.name} of .* is empty"):
        text.export(folder)


@pytest.mark.parametrize(
    "fields",
    [{"typical_p": 0.5}, {"top_p": 0}, {"top_k": -1}, {"eta_cutoff": 0.1}, {"stop_strings": [tiny_models.END + "\n"]}],
    ids=str,
)
def test_what_does_not_change_greedy_text_is_accepted(folder, program, fields):
    edit(folder / "generation_config.json", do_sample=False, max_new_tokens=8, **fields)
    got, tokenizer = answer(with_record_of(folder, program)), transformers.AutoTokenizer.from_pretrained(folder)
    expected = reference(folder, got.prompt_ids, tokenizer=tokenizer).sequences[0].tolist()
    assert got.prompt_ids + got.token_ids == expected


def test_the_number_of_samples_is_left_to_the_caller(folder, program):
    edit(folder / "generation_config.json", do_sample=True, num_return_sequences=3)
    assert with_record_of(folder, program)._record.generation == {}


def test_a_value_head_is_left_out(folder):
    change_weights(folder, lambda weights: weights.update({"v_head.summary.weight": torch.ones(1, 32)}))
    pretrained.load(str(folder))


@pytest.mark.parametrize("name", ["LLaMAForCausalLM", "LlamaLMHeadModel"])
def test_an_architecture_may_have_another_name(folder, name):
    edit(folder / "config.json", architectures=[name])
    assert isinstance(pretrained.load(str(folder))[0], transformers.LlamaForCausalLM)


def test_an_architecture_with_code_of_its_own_is_not_taken_for_the_library_s(folder):
    edit(folder / "config.json", architectures=["OwnForCausalLM"], auto_map={"AutoModelForCausalLM": "own.Own"})
    with pytest.raises(ExportError, match="OwnForCausalLM needs code from outside transformers"):
        text.export(folder)
