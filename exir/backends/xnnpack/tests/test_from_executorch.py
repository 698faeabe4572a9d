"""We run the XNNPACK files that ExecuTorch 1.5.1 exports."""

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings.portable_lib import _load_for_executorch_from_buffer
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import rushlight
from rushlight.exir.backends.xnnpack.tests.cases import CASES, QUANTIZED, rounding_share
from rushlight.exir.tests.matching import as_tensor, assert_matches

# Its exporter raises an exception on the first two. For the others it writes a node that means something else.
NOT_EXPORTED = {"prelu of rows", "transposed and normalized"}
MISTRANSLATED = {"tanh gelu", "inexact scale"}


def their_file(model, example, options):
    exported = torch.export.export(model, example, **options)
    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch().buffer


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_EXPORTED])
def test_float(name):
    model, runs, options = CASES[name].build()
    file = their_file(model, runs[0], options)
    module = rushlight.load(file)
    for inputs in runs:
        expected = _load_for_executorch_from_buffer(file).forward(inputs) if name in MISTRANSLATED else model(*inputs)
        assert_matches(module.run("forward", inputs), expected, rounding_share(CASES[name]))


@pytest.mark.parametrize(
    "config",
    [{}, {"is_per_channel": True}, {"is_per_channel": True, "is_dynamic": True}],
    ids=["per tensor", "per channel", "dynamic"],
)
@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized(name, config):
    model, runs, options = QUANTIZED[name].build()
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**config))
    observed = prepare_pt2e(torch.export.export(model, runs[0], **options).module(), quantizer)
    observed(*runs[0])
    file = their_file(convert_pt2e(observed), runs[0], options)
    theirs, ours = _load_for_executorch_from_buffer(file), rushlight.load(file)
    for inputs in runs:
        [expected], [actual] = theirs.forward(inputs), ours.run("forward", inputs)
        # A tie may round the other way. That moves a value by a step, twice as far as quantizing it could.
        allowed = 2 * float((expected - model(*inputs).detach()).abs().max())
        torch.testing.assert_close(as_tensor(actual), expected, rtol=0, atol=allowed)
