"""ExecuTorch's own tools on the dumps and bundles that we write."""

import os
from pathlib import Path

import numpy as np
import pandas
import pytest
from executorch.devtools import Inspector as TheirInspector
from executorch.devtools.bundled_program.serialize import deserialize_from_flatbuffer_to_bundled_program
from executorch.extension.pybindings import portable_lib

import rushlight
from rushlight.runtime import Trace
from rushlight.sdk.bundled import Case, bundle, read_bundle
from rushlight.sdk.inspector import Inspector

BUNDLE, CORPUS, DUMP, DEBUG_BUFFER = (Path(os.environ[name]) for name in ("BUNDLE", "CORPUS", "DUMP", "DEBUG_BUFFER"))


def test_its_inspector_finds_our_times_and_tensors():
    ours = Inspector(DUMP, read_bundle(BUNDLE).program, debug_buffer=DEBUG_BUFFER)
    [block] = TheirInspector(etdump_path=str(DUMP), debug_buffer_path=str(DEBUG_BUFFER)).event_blocks
    kernels = [event for event in block.events if event.name.startswith("native_call_")]
    assert [event.perf_data.avg for event in kernels] == pytest.approx([row["time_ms"] for row in ours.timeline()])
    *values, output = (row["value"] for row in ours.values())
    np.testing.assert_equal([tensor.numpy() for event in kernels for tensor in event.debug_data], values)
    np.testing.assert_equal(block.run_output[0].numpy(), output)


@pytest.mark.parametrize("detail", ["times", "shapes"])
@pytest.mark.parametrize("case", ["dynamic_shapes", "map_loop"])
def test_its_inspector_merges_our_runs(case, detail):
    module, trace, arrays = (
        rushlight.load(CORPUS / case / "model.pte"),
        Trace(detail),
        np.load(CORPUS / case / "io.npz"),
    )
    for _ in range(3):
        module.run("forward", [arrays[key] for key in arrays if key.startswith("forward/0/in")], trace=trace)
    frame = TheirInspector(etdump_data=trace.etdump).to_dataframe()
    [whole_runs] = frame[frame.event_name == "Method::execute"].raw
    assert whole_runs == pytest.approx(Inspector(trace.etdump).latencies_ms())


def test_pandas_takes_our_records():
    inspector = Inspector(DUMP, read_bundle(BUNDLE).program)
    by_instruction, by_module = pandas.DataFrame(inspector.by_instruction()), pandas.DataFrame(inspector.by_module())
    assert by_instruction.groupby("module").time_ms.sum()["stem"] == by_module.set_index("module").time_ms["stem"] > 0


def test_it_verifies_our_bundle():
    def verify(data):
        assert deserialize_from_flatbuffer_to_bundled_program(data).method_test_suites[0].method_name == "forward"
        bundled = portable_lib._load_bundled_program_from_buffer(data)
        bundled.verify_result_with_bundled_expected_output("forward", 0, rtol=1e-4, atol=1e-5)

    verify(BUNDLE.read_bytes())
    program, cases = read_bundle(BUNDLE)
    [(inputs, [output])] = cases["forward"]
    with pytest.raises(RuntimeError):
        verify(bundle(program, {"forward": [Case(inputs, [output + 1])]}))
