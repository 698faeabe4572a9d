"""What a model with an encoder takes as its prompt."""

import functools

import numpy as np
import pytest
import torch

from rushlight import RunError, text
from rushlight.text.tests import tiny_architectures, tiny_models

CONTEXT = 24


@functools.cache
def exported(model_type):
    model = tiny_architectures.build(model_type)
    model.generation_config.decoder_start_token_id = 1
    if model_type == "bart":
        model.generation_config.update(forced_bos_token_id=3, forced_eos_token_id=4, no_repeat_ngram_size=2)
    return model, text.load(text.export(model, tokenizer=tiny_models.bytewise_tokenizer(), context=CONTEXT).buffer)


def tokens_of(generation):
    list(generation)
    return generation.token_ids


def test_text_and_ids_go_to_the_encoder():
    reference, model = exported("bart")
    generations = [model.generate(prompt, max_tokens=9, temperature=0) for prompt in ("One text.", [5, 6, 7], "x" * 24)]
    assert (
        generations[0].prompt_ids == model.tokenize("One text.") == tiny_models.bytewise_tokenizer().encode("One text.")
    )
    for generation in generations:
        expected = reference.generate(torch.tensor([generation.prompt_ids]), max_new_tokens=9, do_sample=False)
        assert tokens_of(generation) == expected[0, 1:].tolist()
        assert generation.text == model.detokenize(generation.token_ids).rstrip("\ufffd")


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("x" * 25, "has 25 tokens, but the file's encoder takes 24"), ("", "empty"), ([9999], "9999")],
    ids=["long", "empty", "unknown id"],
)
def test_a_text_that_the_encoder_cannot_take_is_named(prompt, message):
    with pytest.raises(RunError, match=message):
        list(exported("bart")[1].generate(prompt))


def test_features_go_to_the_encoder_in_any_layout():
    reference, model = exported("whisper")
    features, ids = tiny_architectures.source_for(reference, 0), [1]
    for _ in range(6):
        ids.append(reference(features, decoder_input_ids=torch.tensor([ids])).logits[0, -1].argmax().item())
    for prompt in features, features[0].numpy(), np.asfortranarray(features.double().numpy()):
        assert tokens_of(model.generate(prompt, max_tokens=6, temperature=0)) == ids[1:]
    for wrong in "Hi", [1, 2], features.repeat(1, 1, 2), features[0, 0], features.clone().requires_grad_():
        with pytest.raises(RunError, match="expected the encoder's features"):
            model.generate(wrong)
    for wrong in features[..., :4], features * np.nan:
        with pytest.raises(RunError):
            list(model.generate(wrong))
