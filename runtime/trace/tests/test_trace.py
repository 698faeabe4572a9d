import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rushlight
from rushlight.runtime import Trace
from rushlight.schema import codec, etdump

CORPUS = Path(os.environ["CORPUS"])


def load(case):
    arrays = np.load(CORPUS / case / "io.npz")
    return rushlight.load(CORPUS / case / "model.pte"), [
        arrays[key] for key in arrays if key.startswith("forward/0/in")
    ]


def runs(trace):
    return codec.decode(etdump.ETDump, trace.etdump[4:], etdump.IDENTIFIER).run_data


@pytest.mark.parametrize("case", ["channels_last", "dynamic_shapes", "half", "int_bool", "map_loop", "lstm"])
def test_the_logged_outputs_are_those_of_a_run_without_a_trace(case):
    (module, inputs), trace = load(case), Trace("tensors")
    expected = module.run("forward", inputs)
    np.testing.assert_equal(module.run("forward", inputs, trace=trace), expected)
    values = [event.debug_event.debug_entry for event in runs(trace)[0].events if event.debug_event]
    for tensor, output in zip([value.tensor for value in values if value.output], expected, strict=True):
        assert tensor.sizes == list(output.shape)
        assert trace.debug_buffer[tensor.offset :][: output.nbytes] == output.tobytes()


def test_control_flow_and_numbers_are_logged():
    (module, inputs), trace = load("map_loop"), Trace("tensors")
    module.run("forward", inputs, trace=trace)
    [events] = [run.events for run in runs(trace)]
    assert sum(e.profile_event.name == "JF_CALL" for e in events if e.profile_event) == len(inputs[0])
    flags = [e.debug_event.debug_entry.bool_value for e in events if e.debug_event]
    assert [flag.bool_val for flag in flags if flag] == [False] * (len(inputs[0]) - 1) + [True]


def test_a_failed_run_leaves_no_events_in_the_next():
    (large, large_inputs), (small, small_inputs) = load("mlp"), load("add_scalar_input")
    trace = Trace("tensors", buffer_limit=4000)
    with pytest.raises(rushlight.RunError, match="more than the limit of 4000 bytes"):
        large.run("forward", large_inputs, trace=trace)
    small.run("forward", small_inputs, trace=trace)
    names = [event.profile_event.name for event in runs(trace)[0].events if event.profile_event]
    assert names == ["native_call_add.out", "OPERATOR_CALL", "Method::execute"]


def test_threads_that_share_a_trace_get_whole_runs_or_an_error():
    trace = Trace("tensors")

    def work(_):
        (module, inputs), done = load("transformer_block"), 0
        for _ in range(40):
            try:
                module.run("forward", inputs, trace=trace)
                done += 1
            except rushlight.RunError as error:
                assert "give each thread its own" in str(error)
        return done

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(work, range(3))) == len(runs(trace))
    assert len({len(run.events) for run in runs(trace)}) == 1


def test_a_wrong_detail_is_refused():
    with pytest.raises(rushlight.RunError, match="one of times, shapes, tensors as the detail, got True"):
        Trace(True)
