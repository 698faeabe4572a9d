"""MiniLM, exported from one tokenized sentence, serves every batch and length."""

import subprocess
import sys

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
