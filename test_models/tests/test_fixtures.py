import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import rushlight
from rushlight.exir.tests.matching import assert_matches
from rushlight.schema import container
from rushlight.test_models.fixtures import FIXTURES

BUILT = {path.name: path for path in map(Path, os.environ["FIXTURE_PATHS"].split(os.pathsep))}


def test_regenerating_gives_the_bytes_that_the_build_made(tmp_path):
    subprocess.run([os.environ["REGENERATE"], tmp_path / "a folder"], check=True)
    made = {path.name: path.read_bytes() for path in (tmp_path / "a folder").iterdir()}
    assert made == {name: path.read_bytes() for name, path in BUILT.items()}


@pytest.mark.parametrize("name", [name for name, fixture in FIXTURES.items() if fixture.backend == "portable"])
def test_fixtures_match_their_models(name):
    model, inputs = FIXTURES[name].build()
    module = rushlight.load(BUILT[name])
    for method in FIXTURES[name].methods:
        expected = [getattr(model, method)(*inputs)]
        if FIXTURES[name].trains:
            expected += [*torch.autograd.grad(expected, list(model.parameters())), *model.parameters()]
        assert_matches(module.run(method, inputs), expected)


def test_simple_train_starts_from_its_seeded_weights():
    file = container.read_program(os.environ["ET_MODULE_SIMPLE_TRAIN_PATH"])
    (segment,) = file.segments
    assert file.segment_base % 128 == 0
    assert file.program.mutable_data_segments[0].offsets == [0, 0, 36]
    assert segment[0] == 232
    assert np.frombuffer(segment, "<f4")[0] == np.float32(-0.0043225177)
