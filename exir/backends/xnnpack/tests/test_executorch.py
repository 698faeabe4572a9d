"""Files cross both ways between ExecuTorch 1.5.1 and rushlight."""

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings.portable_lib import _load_for_executorch_from_buffer
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import rushlight
from rushlight.exir.backends.xnnpack.tests.cases import CASES, QUANTIZED
from rushlight.exir.tests.matching import Function, as_tensor, assert_matches


def share_for(case):
    return 5e-3 if case.dtype is torch.float16 else 1e-5


def their_file(model, example, options):
    exported = torch.export.export(model, example, **options)
    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch().buffer


@pytest.mark.parametrize("name", CASES)
def test_they_run_our_files(name):
    model, runs, options = CASES[name].build()
    file = rushlight.export(model, runs[0], backend="xnnpack", **options).buffer
    module = _load_for_executorch_from_buffer(file)
    for inputs in runs:
        assert_matches(module.forward(inputs), model(*inputs), share_for(CASES[name]))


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


@pytest.mark.parametrize("name", CASES)
def test_we_run_their_files(name):
    model, runs, options = CASES[name].build()
    module = rushlight.load(their_file(model, runs[0], options))
    for inputs in runs:
        assert_matches(module.run("forward", inputs), model(*inputs), share_for(CASES[name]))


@pytest.mark.parametrize(
    "config",
    [{}, {"is_per_channel": True}, {"is_per_channel": True, "is_dynamic": True}],
    ids=["per tensor", "per channel", "dynamic"],
)
@pytest.mark.parametrize("name", QUANTIZED)
def test_we_run_their_quantized_files_as_they_do(name, config):
    model, runs, options = QUANTIZED[name].build()
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**config))
    observed = prepare_pt2e(torch.export.export(model, runs[0], **options).module(), quantizer)
    observed(*runs[0])
    file = their_file(convert_pt2e(observed), runs[0], options)
    theirs, ours = _load_for_executorch_from_buffer(file), rushlight.load(file)
    for inputs in runs:
        assert_matches(ours.run("forward", inputs), theirs.forward(inputs), 2 / 127)
