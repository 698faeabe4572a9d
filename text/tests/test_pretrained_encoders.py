import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from rushlight import text

NAME = "google-t5/t5-small"
SOURCE = "translate English to German: The house is wonderful, and the garden is large."


@pytest.mark.parametrize("mode", [None, "int8"])
def test_t5_translates_as_in_transformers(mode):
    generation = text.load(text.export(NAME, context=256, quantize=mode).buffer).generate(SOURCE, temperature=0)
    answer = "".join(generation)
    assert answer.startswith("Das Haus ist wunderbar")
    if mode is None:
        tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForSeq2SeqLM.from_pretrained(NAME)
        expected = model.generate(**tokenizer(SOURCE, return_tensors="pt"), max_new_tokens=64)[0].tolist()
        assert generation.token_ids == expected[1:]
        assert answer == tokenizer.decode(expected, skip_special_tokens=True)
