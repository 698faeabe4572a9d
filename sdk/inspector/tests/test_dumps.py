"""Dumps that ExecuTorch wrote, early ones, and damaged ones."""

import contextlib
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.errors import LoadError
from rushlight.schema import codec, etdump
from rushlight.schema.tests.support import damaged, quick, tables
from rushlight.sdk.etdump import schema as early
from rushlight.sdk.etdump.serialize import serialize_to_etdump
from rushlight.sdk.inspector import Inspector
from rushlight.sdk.inspector.flops import count_flops

CORPUS = Path(os.environ["CORPUS"])
PROGRAM = CORPUS / "etdump_mixed/model.pte"
DUMP = (CORPUS / "etdump_mixed/run.etdp").read_bytes()
BUFFER = (CORPUS / "etdump_mixed/run.debug.bin").read_bytes()


def dump_of(*runs):
    """Each run is a list of (name, instruction, start, end)."""
    blocks = [
        etdump.RunData(
            "Execute",
            events=[etdump.Event(etdump.ProfileEvent(n, 0, i, start_time=s, end_time=e)) for n, i, s, e in run],
        )
        for run in runs
    ]
    return codec.encode(etdump.ETDump(0, blocks), etdump.IDENTIFIER)


def test_executorchs_dump_is_joined_with_its_program():
    inspector = Inspector(DUMP, PROGRAM)
    operators = ["XnnpackBackend", "aten::cumsum.out", "XnnpackBackend"]
    assert [row["operator"] for row in inspector.by_instruction()] == operators
    assert [row["operator"] for row in inspector.timeline()] == operators
    assert {row["operator"]: row["calls"] for row in inspector.by_operator()} == {operators[0]: 2, operators[1]: 1}
    assert len(inspector.latencies_ms()) == 2
    assert 0 < sum(row["time_ms"] for row in inspector.by_module()) < max(inspector.latencies_ms())
    assert "Fully Connected (NC, F32) GEMM #1" in {event["name"] for event in inspector.events()}


def test_tensors_come_from_the_debug_buffer():
    values = [row for row in Inspector(DUMP, PROGRAM, debug_buffer=BUFFER).values() if row["run"] == 1]
    [summed] = [row["value"] for row in values if row["operator"] == "aten::cumsum.out"]
    np.testing.assert_allclose(summed, values[1]["value"].cumsum(1), rtol=1e-5)
    [output] = [row["value"] for row in values if row["is_output"]]
    np.testing.assert_allclose(output, np.load(CORPUS / "etdump_mixed/io.npz")["forward/0/out0"], atol=1e-5)
    assert [row["value"] for row in Inspector(DUMP).values() if row["is_output"]] == [None, None]
    with pytest.raises(LoadError, match="needs 72 bytes"):
        Inspector(DUMP, debug_buffer=BUFFER[:16]).values()


def test_records_are_flat_and_alike():
    inspector = Inspector(DUMP, PROGRAM)
    for report in (inspector.events, inspector.timeline, inspector.by_operator, inspector.by_module):
        records = report()
        assert len({tuple(record) for record in records}) == 1
        assert all(isinstance(value, str | int | float | None) for record in records for value in record.values())


def test_a_loop_adds_up_and_runs_give_their_median():
    def run(time):
        kernel = [("native_call_add.out", 0, 1, time - 1), ("OPERATOR_CALL", 0, 0, time)]
        return [*kernel, ("JF_CALL", 1, time, time + 5), *kernel]

    rows = Inspector(dump_of(run(9000), run(1000), run(2000))).by_instruction()
    assert [(row["operator"], row["calls"], row["time_ms"]) for row in rows] == [
        ("add.out", 2, 0.004),
        ("JF_CALL", 1, 5e-6),
    ]


def test_an_early_dump():
    tensor = early.Tensor(early.ScalarType.FLOAT, [2], [1], np.float32([1, 2]).tobytes())
    debug = early.DebugBlock("run", [early.DebugEvent(7, [early.Value(tensor), early.Value(early.Int(3))])])
    profile = early.ProfileBlock("run", [], [early.ProfileEvent("conv", 7, 1000, 3000)], [])
    inspector = Inspector(serialize_to_etdump(early.ETDump(0, [early.RunData([debug], [profile])])), PROGRAM)
    assert [(row["operator"], row["time_ms"]) for row in inspector.by_operator()] == [("conv", 0.002)]
    np.testing.assert_equal([row["value"] for row in inspector.values()], [[1, 2], 3])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DUMP[:-1], f"truncated: expected {len(DUMP)} bytes, found {len(DUMP) - 1}"),
        (dump_of([("x", 0, 0, 1)])[:-12], "truncated"),
        (b"", "not an ETDump"),
        (PROGRAM.read_bytes(), "not an ETDump: expected b'ED00' at byte 4 or 8, found b'ET12"),
    ],
    ids=["truncated", "truncated without a length", "empty", "foreign"],
)
def test_other_files_are_refused(data, message):
    with pytest.raises(LoadError, match=message):
        Inspector(data)


def test_another_programs_dump_is_refused():
    with pytest.raises(LoadError, match="not from this program's 'forward': instruction 0 is 'DELEGATE_CALL'"):
        Inspector(DUMP, CORPUS / "mlp/model.pte")
    with pytest.raises(LoadError, match="instruction 0 is 'native_call_mm.out' in the dump, and 'aten::permute_copy"):
        Inspector(dump_of([("native_call_mm.out", 0, 0, 1)]), CORPUS / "mlp/model.pte")


SEPARABLE = "rushlight::separable_conv2d.out"


@pytest.mark.parametrize(
    ("operator", "shapes", "multiply_adds"),
    [
        ("aten::addmm.out", [[5], None, [3, 5], [2, 5]], 2 * 3 * 5),
        ("aten::bmm.out", [[7, 2, 3], [7, 3, 5], [7, 2, 5]], 7 * 2 * 3 * 5),
        ("aten::bmm.out", [[7, 2, 3], None, [7, 2, 5]], 0),
        ("aten::convolution.out", [[1, 4, 8, 8], [6, 2, 3, 3], [1, 6, 6, 6]], 6 * 36 * 2 * 9),
        ("rushlight::conv_transpose2d.out", [[2, 8, 3, 5], [1, 1, 32, 16], [2, 9, 6, 10]], 2 * 15 * 9 * 32),
        ("rushlight::linear.out", [None, [1, 2, 3, 16], [2, 20]], 2 * 3 * 20),
        ("rushlight::attention.out", [[1, 2, 5, 4], [1, 2, 7, 4], [1, 2, 7, 4], [1, 2, 5, 4]], 2 * 2 * 5 * 7 * 4),
        (SEPARABLE, [[1, 3, 8, 8], [1, 1, 3, 16], [9], [3, 3, 9], [1, 9, 4, 4], [1, 9, 4, 4]], 9 * (64 * 3 + 16 * 9)),
        (SEPARABLE, [[1, 9, 8, 8], [3, 3, 9], [1, 1, 9, 16], [1, 5, 4, 4]], 9 * 16 * (9 + 5)),
        ("aten::relu.out", [[9], [9]], 0),
    ],
)
def test_flops(operator, shapes, multiply_adds):
    assert count_flops(operator, shapes, {}) == 2 * multiply_adds


@pytest.mark.parametrize(("operator", "position"), [("linear", 4), ("conv2d", 8), ("depthwise_conv2d", 8)])
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_flops_of_quantized_weights(operator, position, bits):
    shapes = [None, [1, 1, bits, 16, 4], [1, 1, 1, 16], [3, 5]]
    assert count_flops(f"rushlight::quantized_{operator}.out", shapes, {position: bits}) == 2 * 3 * 5 * 32


@pytest.mark.parametrize("program", [None, PROGRAM], ids=["alone", "with its program"])
@quick
@given(
    data=damaged(DUMP)
    | st.one_of(tables(etdump.ETDump), tables(early.ETDump)).map(lambda dump: codec.encode(dump, etdump.IDENTIFIER))
)
def test_any_dump_gives_reports_or_is_refused(program, data):
    with contextlib.suppress(LoadError):
        inspector = Inspector(data, program, debug_buffer=BUFFER)
        by_operator, by_module = inspector.by_operator(), inspector.by_module()
        assert sum(row["calls"] for row in by_operator) == sum(row["calls"] for row in by_module)
        assert len(inspector.timeline()) + len(inspector.latencies_ms()) <= len(inspector.events())
        for row in inspector.values():
            assert not isinstance(row["value"], np.ndarray) or list(row["value"].shape) == row["shape"]
