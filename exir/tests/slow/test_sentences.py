"""MiniLM, exported from one tokenized sentence, serves every batch and length."""

import functools
import subprocess
import sys
from pydoc_data.topics import topics

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import rushlight
from rushlight.exir.tests.matching import assert_matches

NAME = "sentence-transformers/all-MiniLM-L6-v2"
PEAK_MEMORY = """
import re, sys, numpy, rushlight
ids = numpy.full((1, 128), 2000)
rushlight.load(sys.argv[1])(input_ids=ids, token_type_ids=ids * 0, attention_mask=ids // ids)
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


def encoded(batch, length):
    ids = torch.randint(1000, 5000, (batch, length))
    mask = torch.arange(length) <= torch.randint(length, (batch, 1))
    return {"input_ids": ids, "token_type_ids": ids % 2, "attention_mask": mask.long()}


@pytest.fixture(scope="module")
def model():
    return AutoModel.from_pretrained(NAME)


@pytest.fixture(scope="module")
def dynamic_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "dynamic.pte"
    sentence = AutoTokenizer.from_pretrained(NAME)("A rushlight is a kind of candle.", return_tensors="pt")
    rushlight.export(model, kwargs=sentence, max_sizes={0: 64, 1: 512}).save(path)
    return path


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 1), (5, 33), (64, 3), (1, 511), (2, 512)], ids=str)
def test_every_size_matches(model, dynamic_file, size):
    torch.manual_seed(0)
    inputs = encoded(*size)
    with torch.no_grad():
        assert_matches(rushlight.load(dynamic_file)(**inputs), model(**inputs))


def test_memory_follows_the_sizes_that_are_used(model, dynamic_file, tmp_path):
    rushlight.export(model, kwargs=encoded(1, 128)).save(tmp_path / "static.pte")
    dynamic, static = (
        1024 * int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path]))
        for path in (dynamic_file, tmp_path / "static.pte")
    )
    assert dynamic - static < 20e6


def test_auto_keeps_to_its_budget_on_other_sentences(model):
    tokenize = functools.partial(AutoTokenizer.from_pretrained(NAME), padding=True, return_tensors="pt")
    example = tokenize("A rushlight is a kind of candle.")
    program = rushlight.export(model, kwargs=example, max_sizes={0: 8, 1: 64}, quantize="auto")
    assert len(program.buffer) < 0.55 * sum(parameter.nbytes for parameter in model.parameters())
    module, lines = rushlight.load(program.buffer), " ".join(topics.values()).split(". ")[:48]
    for batch in [*lines[:24], *(lines[start : start + 4] for start in range(24, 48, 4))]:
        inputs = tokenize(batch, truncation=True, max_length=64)
        with torch.no_grad():
            expected = model(**inputs)
        for name, got in module(**inputs).items():
            assert torch.dist(torch.from_numpy(got), expected[name]) <= 0.01 * expected[name].norm()
