"""Encoder-decoders."""

import numpy as np
import pytest
import torch
import transformers

import rushlight
from rushlight import ExportError, text
from rushlight.text.prompts import DecoderStart, decoder_start
from rushlight.text.record import read_record
from rushlight.text.tests.tiny_architectures import assert_gives_logits, build, export, source_for

WHISPER = {
    "decoder_start_token_id": 200,
    "no_timestamps_token_id": 210,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": 201, "<|de|>": 202, "<|fr|>": 203},
    "task_to_id": {"translate": 208, "transcribe": 209},
    "forced_decoder_ids": [[1, None], [2, 209]],
}


@pytest.fixture(scope="module")
def t5():
    model = build("t5", num_layers=1, num_decoder_layers=1)
    return model, export(model).buffer


def answer(program, source):
    generation = text.load(program).generate(source, max_tokens=10, temperature=0)
    list(generation)
    return generation.token_ids


def test_a_source_of_any_length_replaces_the_last(t5):
    model, program = t5
    module = rushlight.load(program)
    assert np.isnan(module(torch.tensor([[1]]), torch.tensor(0))).all()
    for length in 160, 1, 7:
        assert_gives_logits(module, model, length)


def test_it_generates_the_tokens_of_transformers(t5):
    model, program = t5
    expected = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=10, do_sample=False)[0].tolist()
    assert answer(program, [5, 6, 7]) == expected[1:]


def test_beams_are_refused_unless_a_setting_leaves_them_out():
    model = build("bart", encoder_layers=1, decoder_layers=1, vocab_size=4096)
    model.generation_config.update(num_beams=4, forced_bos_token_id=3, forced_eos_token_id=256, no_repeat_ngram_size=2)
    with pytest.raises(ExportError, match="sets num_beams to 4.*settings="):
        export(model)
    program = export(model, context=32, settings={"num_beams": 1}).buffer
    assert model.generation_config.num_beams == 4
    expected = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=10, num_beams=1, do_sample=False)[0].tolist()
    assert answer(program, [5, 6, 7]) == expected[1:]
    # Both methods and the head read the table, which is most of the weights.
    assert len(program) < 1.5 * sum(weight.nbytes for weight in model.parameters())


@pytest.mark.parametrize(
    ("settings", "message"), [({"num_beam": 1}, "'num_beam', which is no field"), ("x", "such as")]
)
def test_wrong_settings_are_refused(t5, settings, message):
    with pytest.raises(ExportError, match=message):
        export(t5[0], settings=settings)


def test_the_decoder_is_calibrated_after_its_encoder(t5):
    model = t5[0]
    program = export(model, context=32, quantize="int4")
    assert program.quantization.losses["decoder.block.0.layer.1.EncDecAttention.o"] > 0
    assert "encoder.block.0.layer.0.SelfAttention.relative_attention_bias" in program.quantization.left_in_float
    assert np.isnan(rushlight.load(program.buffer)(torch.tensor([[1]]), torch.tensor(0))).all()


def test_whisper_finds_the_language():
    model = build("whisper", encoder_layers=1, decoder_layers=1)
    model.generation_config = transformers.GenerationConfig(eos_token_id=256, pad_token_id=256, **WHISPER)
    program = export(model).buffer
    assert read_record(rushlight.load(program).metadata).decoder_start == [200, 200, 209, 210]
    features = source_for(model, 0)
    expected = model.generate(features, max_new_tokens=10, return_dict_in_generate=True).sequences[0].tolist()
    assert answer(program, features.numpy()) == expected[4:]


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"language": "German"}, [200, 202, 209, 210]),
        ({"language": "fr", "task": "translate"}, [200, 203, 208, 210]),
        ({"forced_decoder_ids": [[1, 201], [2, 209], [3, 210]]}, [200, 201, 209, 210]),
        ({"forced_decoder_ids": [[1, 210]], "lang_to_id": None}, [200, 210]),
    ],
)
def test_the_start_of_whisper(fields, tokens):
    assert decoder_start(transformers.GenerationConfig(**WHISPER | fields)) == DecoderStart(tokens)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"language": "xx"}, "no language 'xx'"),
        ({"task": "sing"}, "no task"),
        ({"return_timestamps": True}, "timestamps"),
    ],
)
def test_what_whisper_cannot_do_is_refused(fields, message):
    with pytest.raises(ExportError, match=message):
        decoder_start(transformers.GenerationConfig(**WHISPER | fields))
