import contextlib
import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.errors import LoadError
from rushlight.schema import codec, container, debug, metadata
from rushlight.schema import program as p
from rushlight.schema.tests.support import damaged, quick

CORPUS = Path(os.environ["CORPUS"])
CASES = sorted(path.parent.name for path in CORPUS.glob("*/model.pte"))
PROGRAM = (CORPUS / "xnn_linear/model.pte").read_bytes()
DATA = (CORPUS / "external_constants/model.ptd").read_bytes()


def pack(*args, **options):
    return b"".join(container.pack_program(*args, **options))


def test_the_corpus_is_there():
    assert len(CASES) == 43


@pytest.mark.parametrize("case", CASES)
def test_reads_what_executorch_wrote(case):
    expected = json.loads((CORPUS / case / "case.json").read_text())
    plans = {plan.name: plan for plan in container.read_program(CORPUS / case / "model.pte").program.execution_plan}
    operators = {f"{op.name}.{op.overload}".rstrip(".") for plan in plans.values() for op in plan.operators}
    assert operators == set(expected["operators"])
    assert [delegate.id for plan in plans.values() for delegate in plan.delegates] == expected["delegates"]
    for name, method in expected["methods"].items():
        plan = plans[name]
        for index, spec in zip(plan.inputs + plan.outputs, method["inputs"] + method["outputs"], strict=True):
            if spec["kind"] == "tensor":
                tensor = plan.values[index].val
                assert tensor.scalar_type.name == spec["dtype"]
                assert (tensor.sizes, tensor.dim_order) == (spec["sizes"], spec["dim_order"])


@pytest.mark.parametrize("case", CASES)
def test_rewriting_keeps_the_tables_and_segments(case):
    path = CORPUS / case / "model.pte"
    old = container.read_program(path)
    new = container.read_program(pack(container.read_program(path).program, [[s] for s in old.segments]))
    assert (new.program, new.segments, new.named_data) == (old.program, old.segments, old.named_data)
    assert bool(new.segment_base) == bool(old.segment_base)


@pytest.mark.parametrize("case", ["external_constants", "xnn_external"])
def test_rewriting_a_data_file(case):
    old = container.read_data(CORPUS / case / "model.ptd")
    data = b"".join(container.pack_data(container.read_data(old.buffer).flat_tensor, [[s] for s in old.segments]))
    new = container.read_data(data)
    assert old.named_data
    assert (new.flat_tensor, new.named_data) == (old.flat_tensor, old.named_data)
    assert data[4:24] == old.buffer[4:24]
    assert struct.unpack_from("<QQ", data, 32) == (new.segment_base, len(data) - new.segment_base)


def test_the_seeded_weights_are_in_the_mutable_segment():
    file = container.read_program(CORPUS / "train_linear/model.pte")
    (mutable,) = file.program.mutable_data_segments
    assert mutable.offsets == [0, 0, 36]
    assert file.segments[mutable.segment_index][:4] == bytes.fromhex("e8a38dbb")


def test_segments_are_aligned_and_not_copied():
    weights = np.zeros((3, 5), np.float16)
    program = p.Program()
    chunks = container.pack_program(program, [[b"abc"], [], [b"d", weights, np.zeros((0, 2))]], alignment=256)
    weights[-1, -1] = 1
    data = b"".join(chunks)
    magic, length, end, base, size = struct.unpack_from("<4sIQQQ", data, 8)
    assert (magic, length, base, size) == (b"eh00", 32, 256, 287)
    assert program.segments == [p.DataSegment(0, 3), p.DataSegment(256, 0), p.DataSegment(256, 31)]
    assert data[end:] == bytes(base - end) + b"abc" + bytes(253) + b"d" + weights.tobytes()


def test_no_header_without_segment_bytes():
    data = pack(p.Program(), [[]])
    assert b"eh00" not in data
    assert container.read_program(data).segments == [b""]


@pytest.mark.parametrize("segments", [[], [[b"x"]]])
def test_inline_payloads_take_the_alignment_asked_for(segments):
    program = p.Program(backend_delegate_data=[p.BackendDelegateInlineData(b"payload")])
    assert pack(program, segments, delegate_alignment=1024).index(b"payload") == 1024


def test_the_older_short_header():
    data = bytearray(pack(p.Program(), [[b"abc"]]))
    data[56:80] = bytes(24)  # Such files have no checksum.
    struct.pack_into("<I", data, 12, 24)
    assert container.read_program(data).segments == [b"abc"]
    struct.pack_into("<I", data, 12, 23)
    with pytest.raises(LoadError, match="at least 24 bytes, found 23"):
        container.read_program(data)


def test_our_records():
    record, origins = metadata.Metadata(entries=[metadata.Entry("a", "b")]), debug.DebugData([debug.Origin("m")])
    program = p.Program(named_data=[p.NamedData(metadata.KEY, 0), p.NamedData(debug.KEY, 1)])
    segments = [[codec.encode(record, metadata.IDENTIFIER)], [codec.encode(origins, debug.IDENTIFIER)]]
    ours, theirs = container.read_program(pack(program, segments)), container.read_program(PROGRAM)
    assert (ours.read_metadata(), ours.read_debug()) == (record, origins)
    assert (theirs.read_metadata(), theirs.read_debug()) == (None, None)


def test_bad_sources_are_named(tmp_path):
    (tmp_path / "an empty file").touch()
    os.mkfifo(tmp_path / "pipe")
    for source, message in [
        (tmp_path / "missing", "missing: No such file"),
        (tmp_path, "not a regular file"),
        (tmp_path / "pipe", "not a regular file"),
        (tmp_path / "an empty file", "only 0 bytes"),
        (3, "expected a path or bytes, got int"),
        (DATA, "not a .pte file.*FT01"),
        (pack(p.Program(named_data=[p.NamedData("w", 1)]), [[b"x"]]), "'w' is in segment 1 of 1"),
        (codec.encode(p.Program(segments=[p.DataSegment(0, 4)]), p.IDENTIFIER), "segments start at byte 0"),
    ]:
        with pytest.raises(LoadError, match=message):
            container.read_program(source)


@pytest.mark.parametrize(
    ("read", "data"), [(container.read_program, PROGRAM), (container.read_data, DATA)], ids=["pte", "ptd"]
)
class TestDamage:
    def test_truncation_is_refused(self, read, data):
        for size in [*range(64), *range(64, len(data), 37), len(data) - 1]:
            with pytest.raises(LoadError):
                read(data[:size])

    @quick
    @given(draw=st.data())
    def test_gives_a_file_or_a_load_error(self, read, data, draw):
        with contextlib.suppress(LoadError):
            assert isinstance(read(draw.draw(damaged(data))), container.Container)
