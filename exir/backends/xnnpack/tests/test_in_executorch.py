"""ExecuTorch 1.5.1 runs our "xnnpack" files."""

import pytest
import torch
from executorch.extension.pybindings.portable_lib import _load_for_executorch_from_buffer

import rushlight
from rushlight.exir.backends.xnnpack.tests.cases import CASES, QUANTIZED, TiedTable, rounding_share
from rushlight.exir.tests.matching import Function, as_tensor, assert_matches


@pytest.mark.parametrize("name", CASES)
def test_they_run_our_files(name):
    model, runs, options = CASES[name].build()
    file = rushlight.export(model, runs[0], backend="xnnpack", **options).buffer
    module = _load_for_executorch_from_buffer(file)
    for inputs in runs:
        assert_matches(module.forward(inputs), model(*inputs), rounding_share(CASES[name]))


def test_they_read_a_tied_table_from_its_one_place():
    model, ids = TiedTable(), torch.arange(0, 500, 7)
    file = rushlight.export(model, ids, backend="xnnpack").buffer
    assert_matches(_load_for_executorch_from_buffer(file).forward([ids]), model(ids))


def test_the_reciprocal_root_of_zero_is_infinite_there():
    file = rushlight.export(Function(torch.rsqrt), torch.ones(2), backend="xnnpack").buffer
    assert _load_for_executorch_from_buffer(file).forward([torch.zeros(2)])[0].isposinf().all()


@pytest.mark.parametrize("mode", ["int8", "int8-static", "int4"])
@pytest.mark.parametrize("name", QUANTIZED)
def test_they_run_our_quantized_files_as_we_do(name, mode):
    model, runs, options = QUANTIZED[name].build()
    calibration = runs if mode == "int8-static" else None
    file = rushlight.export(model, runs[0], backend="xnnpack", quantize=mode, calibration=calibration, **options).buffer
    theirs, ours = _load_for_executorch_from_buffer(file), rushlight.load(file)
    for inputs in runs:
        assert_matches(theirs.forward(inputs), as_tensor(ours(*inputs)), 2 / 127)
