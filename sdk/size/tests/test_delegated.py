"""The size report on a model that is partly inside XNNPACK delegates."""

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.backends.xnnpack import XnnpackFloatingPointPartitioner
from rushlight.schema.container import read_program
from rushlight.sdk.size import generate_model_size_information
from rushlight.sdk.size.breakdown import break_down
from rushlight.sdk.size.parts import find_parts


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Sigmoid(), nn.Conv3d(4, 2, 3), nn.Conv2d(5, 2, 3), nn.ConvTranspose2d(2, 4, 2))
    x = torch.ones(4, 7, 5, 6)
    return model, x, rushlight.export(model, x, backend=XnnpackFloatingPointPartitioner())


def test_only_weights_outside_delegates_are_tensor_data(exported):
    *_, program = exported
    info = generate_model_size_information(program, None, program.buffer)
    assert [(t["shape"], t["numel"], t["num_bytes"], t["nn_module_stack"]) for t in info["tensor_data"]] == [
        ([2, 4, 3, 3, 3], 216, 864, "1"),
        ([2, 4, 2, 2], 32, 128, "3"),
        ([4], 4, 16, "3"),
        ([2], 2, 8, "1"),
    ]
    assert {(t["dtype"], t["element_size"]) for t in info["tensor_data"]} == {("float32", 4)}
    assert [entry["weight_bytes"] for entry in info["delegate_blob_data"]] == [360 + 8, 0]
    assert info["overview"].pop("model_size") == len(program.buffer) == sum(info["overview"].values())


def test_weights_inside_delegates_keep_their_names_and_modules(exported):
    *_, program = exported
    file = read_program(program.buffer)
    contents = {row["name"]: (row["module"], row["bytes"]) for row in break_down(file, find_parts(file))["contents"]}
    assert (contents["2.weight"], contents["2.bias"]) == (("2", 360), ("2", 8))


def test_it_matches_eager(exported):
    model, x, program = exported
    np.testing.assert_allclose(rushlight.load(program.buffer)(x), model(x).detach(), atol=1e-6)
