"""What `load` takes, and how it refuses the rest."""

import os
import struct

import numpy as np
import pytest

from rushlight import LoadError, RunError, load
from rushlight.runtime.tests.programs import Builder, doubler, without_checksum
from rushlight.schema import metadata
from rushlight.schema import program as pte

GOOD = doubler(2).build()


def test_a_program_comes_from_a_path_or_any_bytes(tmp_path):
    no_text = b"" if os.name == "nt" else b"\xff"  # Windows' names are no bytes.
    path = tmp_path / os.fsdecode(b"my mod\xc3\xa8le " + no_text + b".pte")
    path.write_bytes(GOOD)
    for source in [path, str(path), GOOD, memoryview(b"x" + GOOD)[1:], np.frombuffer(GOOD, np.uint8).repeat(2)[::2]]:
        assert load(source)([1, 2]).tolist() == [2, 4]


def test_bytes_may_change_after_the_load():
    source = bytearray(GOOD)
    module = load(source)
    source[:] = bytes(len(source))
    assert module([1, 2]).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "at least 64 bytes, got 0"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (GOOD[:-1], f"truncated or damaged: expected {len(GOOD)} bytes, got {len(GOOD) - 1}"),
        (GOOD.replace(b"ET12", b"ET99"), "format ET12, got ET99"),
        (without_checksum(GOOD)[:-1], f"truncated: expected {len(GOOD)} bytes, got {len(GOOD) - 1}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_explained(tmp_path, content, message):
    (tmp_path / "bad.pte").write_bytes(content)
    with pytest.raises(LoadError, match=f"bad.pte: .*{message}"):
        load(tmp_path / "bad.pte")


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    cases = {tmp_path / "absent": "No such file", tmp_path: "a directory", tmp_path / "pipe": "a pipe", "a\0b": "null"}
    for source, message in {**cases, 3: "a path or bytes, got int"}.items():
        with pytest.raises(LoadError, match=message):
            load(source)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"threads": "2"}, {"memory_limit": -1}], ids=str)
def test_a_bad_option_is_refused(options):
    with pytest.raises(LoadError, match="to be a whole number"):
        load(GOOD, **options)


def test_the_memory_limit_counts_planned_memory():
    program = doubler(2**20).build()
    assert load(program, memory_limit=9e6).methods == ["forward"]
    with pytest.raises(LoadError, match="over the memory limit of 8000000"):
        load(program, memory_limit=8_000_000)


def test_the_memory_limit_holds_for_outputs_that_repeat_elements():
    b = Builder()
    view = b.call("aten::expand", b.tensor(1), [2**18], False, b.tensor(2**18, arena=None))
    program = b.output(view, view).build()
    assert len(load(program, memory_limit=2**21).run()) == 2
    with pytest.raises(RunError, match="outputs of forward take more than the memory limit of 2097151"):
        load(program, memory_limit=2**21 - 1).run()


def test_all_missing_operators_are_listed():
    b = Builder()
    b.call("custom::first.out", 0)
    b.call("custom::second", 0)
    with pytest.raises(LoadError, match="lacks: custom::first.out custom::second$"):
        load(b.build())


def test_an_unknown_backend_is_named():
    b = Builder()
    b.program.backend_delegate_data.append(pte.BackendDelegateInlineData(b"payload"))
    b.plan.delegates.append(pte.BackendDelegate("CoreMLBackend", pte.BackendDelegateDataReference()))
    b.emit(pte.DelegateCall())
    with pytest.raises(LoadError, match="no backend 'CoreMLBackend'; export the model again for the CPU"):
        load(b.build())


def test_a_newer_file_names_the_release_that_it_needs():
    b = doubler(2)
    b.metadata.version, b.metadata.release = metadata.VERSION + 1, "7.0.0"
    with pytest.raises(LoadError, match="needs rushlight 7.0.0 or newer"):
        load(b.build())


def with_weight(weight, key="w"):
    b = Builder()
    return b.output(b.constant(weight, key))


def test_weights_come_from_a_data_file(tmp_path):
    b = with_weight(np.float32([1, 2]))
    (tmp_path / "w.ptd").write_bytes(b.build_data())
    for data in [b.build_data(), tmp_path / "w.ptd"]:
        assert load(b.build(), data=data)().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_weight(np.float32([1, 2]), "v").build_data(), "no entry 'w'"),
        (with_weight(np.int32([1, 2])).build_data(), r"should be float32\[2\] .* has int32\[2\]"),
        (with_weight(np.float32([1, 2])).build_data()[:-1], "truncated"),
        (GOOD, "expected a .ptd file, .* got a .pte program"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_data_file_is_refused(data, message):
    with pytest.raises(LoadError, match=message):
        load(with_weight(np.float32([1, 2])).build(), data=data)


def test_weights_and_arenas_may_lie_past_4_gb(tmp_path):
    far = 2**32 + 128
    b = Builder()
    b.tensor(2**15, 2**15 + 1, dynamic=True)
    weight = b.constant(np.float32([0, 0]))
    b.output(b.add(weight, weight, b.tensor(2)))
    b.program.constant_segment.offsets[1] = far
    content = without_checksum(b.build())
    # Stretch the constant segment over a hole in the file.
    small, large = struct.pack("<Q", 16), struct.pack("<Q", far + 16)
    base = struct.unpack_from("<Q", content, 24)[0]
    at = content.index(small, 64, base)
    with (tmp_path / "large.pte").open("wb") as file:
        file.write(content[:at] + large + content[at + 8 :])
        file.seek(base + far)
        file.write(np.float32([1, 2, 0, 0]).tobytes())
    assert load(tmp_path / "large.pte")().tolist() == [2, 4]


def write_to_constant(b):
    b.add(b.tensor(2), b.tensor(2), b.constant(np.float32([1, 2])))


def write_to_view_of_constant(b):
    view = b.call("aten::alias", b.constant(np.float32([1, 2])), b.tensor(2, arena=None))
    b.call("aten::copy_", view, b.tensor(2), False)


def outgrow_arena(b):
    b[b.tensor(2)].sizes = [100]


def second_list_of_states(b):
    b[b.state(np.float32([1]))].extra_tensor_info = pte.ExtraTensorInfo(1)


def move_into_input(b):
    b.emit(pte.MoveCall(b.tensor(2), b.input(b.tensor(2))))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (write_to_constant, "writes to the constant"),
        (write_to_view_of_constant, "writes to the constant"),
        (outgrow_arena, "not within an arena"),
        (second_list_of_states, "mutable_data_segments_idx is not 0"),
        (move_into_input, "an instruction replaces it"),
        (lambda b: b.input(b.constant(np.float32([1]))), "is a constant"),
        (lambda b: b.add(b.tensor(2), b.tensor(2), b.tensor(3)), "does not fit the tensor planned"),
        (
            lambda b: b.call("aten::expand", b.tensor(1), [2**40], False, b.tensor(3, arena=None)),
            "the 3 elements planned",
        ),
        (lambda b: b.add(b.tensor(2), 1, b.tensor(2)), "argument 1 should be a tensor"),
        (lambda b: b.call("aten::add.out", b.tensor(2)), "expected 4 arguments, got 1"),
        (lambda b: b.emit(pte.MoveCall(b.value(1), b.tensor(2))), "cannot take the place of"),
        (lambda b: b.emit(pte.JumpFalseCall(b.value(True), 2)), "no destination 2"),
        (lambda b: b.emit(pte.JumpFalseCall(b.value("a"), 0)), "as the condition"),
        (lambda b: b.plan.outputs.append(5), "no value 5"),
        (lambda b: b.tensor(*[1] * 17), "the limit is 16"),
        (lambda b: b.tensor(2, 2, order=[1, 1]), "not a permutation"),
        (lambda b: b.tensor(2**30, 2**30, arena=None), "too large"),
        (lambda b: b.tensor(2**20, 2**20), "bytes of memory; the limit is"),
        (lambda b: b.record.guards.append(metadata.Guard("g", [metadata.GuardStep(metadata.GuardOp.ADD)])), "operands"),
        (lambda b: b.record.changed_inputs.append(0), "cannot be the new value"),
    ],
)
def test_a_faulty_program_is_refused(fault, message):
    b = Builder()
    fault(b)
    with pytest.raises(LoadError, match=message):
        load(b.build())


def test_a_write_to_a_moved_constant_fails_when_it_is_reached():
    b = Builder()
    alias = b.tensor(2)
    b.emit(pte.MoveCall(b.constant(np.float32([1, 2])), alias))
    b.call("aten::copy_", alias, b.tensor(2), False)
    with pytest.raises(RunError, match="writes to the constant"):
        load(b.build())()


def test_a_view_that_is_read_before_it_is_made_is_empty():
    b = Builder()
    view = b.tensor(2, arena=None)
    b.emit(pte.JumpFalseCall(b.value(False), 2))
    b.call("aten::alias", b.tensor(2, dynamic=True), view)
    assert load(b.output(view).build())().shape == (0,)
