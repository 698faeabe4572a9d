import contextlib
import math
import struct
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.errors import ExportError, LoadError
from rushlight.schema import bundled_program, codec, debug, etdump, fields, flat_tensor, metadata
from rushlight.schema import program as p
from rushlight.schema.tests.support import damaged, quick, tables

ID = b"TEST"
ROOTS = [
    p.Program,
    p.ExecutionPlan,
    flat_tensor.FlatTensor,
    metadata.Metadata,
    debug.DebugData,
    etdump.ETDump,
    bundled_program.BundledProgram,
]
PLAN = p.ExecutionPlan(
    name="forward",
    values=[p.EValue(v) for v in [p.Null(), p.Int(-3), p.Tensor(p.ScalarType.FLOAT, sizes=[2, 3]), p.IntList([1])]],
    chains=[p.Chain(instructions=[p.Instruction(p.KernelCall(0, [1, 2]))])],
    operators=[p.Operator("aten::add", "out")],
)


def word(data, at, code="I"):
    assert at % struct.calcsize(code) == 0
    return struct.unpack_from("<" + code, data, at)[0]


def slot_position(data, table, slot):
    vtable = table - word(data, table, "i")
    offset = word(data, vtable + 4 + 2 * slot, "H") if 4 + 2 * slot < word(data, vtable, "H") else 0
    return table + offset if offset else None


def check_table(data, table, value):
    """Walks the bytes as a generated reader would, demanding what the FlatBuffers verifier demands."""
    for spec in fields.fields_of(type(value)):
        at, item = slot_position(data, table, spec.slot), getattr(value, spec.name)
        if isinstance(spec.kind, fields.Union) and item is not None:
            assert data[slot_position(data, table, spec.slot - 1)] == spec.kind.members.index(type(item)) + 1
        if at is None:
            assert item == spec.default
            assert item is None or isinstance(spec.kind, fields.Scalar)
        else:
            check_item(data, at, spec.kind, item)


def check_item(data, at, kind, item):
    if isinstance(kind, fields.Scalar):
        assert word(data, at, kind.code) == item
        return
    start = at + word(data, at)
    match kind:
        case fields.Text():
            assert data[start + 4 :][: word(data, start) + 1] == item.encode() + b"\0"
        case fields.Bytes(alignment):
            assert data[start + 4 :][: word(data, start)] == item
            assert (start + 4) % alignment == 0
        case fields.Vector(element):
            assert word(data, start) == len(item)
            step = struct.calcsize(element.code) if isinstance(element, fields.Scalar) else 4
            for index, each in enumerate(item):
                check_item(data, start + 4 + index * step, element, each)
        case _:
            check_table(data, start, item)


@pytest.mark.parametrize("root", ROOTS)
@quick
@given(data=st.data())
def test_any_value_is_well_formed_and_comes_back(root, data):
    value = data.draw(tables(root))
    encoded = codec.encode(value, ID)
    check_table(encoded, word(encoded, 0), value)
    decoded = codec.decode(root, encoded, ID)
    assert decoded == value
    assert codec.encode(decoded, ID) == encoded


def test_negative_zero_and_nan_survive():
    def back(number):
        return codec.decode(p.Double, codec.encode(p.Double(number), ID), ID).double_val

    assert math.copysign(1, back(-0.0)) == -1
    assert math.isnan(back(math.nan))


def test_absent_fields_are_read_as_fresh_defaults():
    encoded = codec.encode(p.Chain(instructions=None, inputs=None), ID)
    assert slot_position(encoded, word(encoded, 0), 0) is None
    first, second = (codec.decode(p.Chain, encoded, ID) for _ in range(2))
    assert first == p.Chain()
    assert first.inputs is not second.inputs


def test_fields_from_a_newer_writer_are_ignored():
    @dataclass
    class NewerOperator:
        name: str = ""
        overload: str = ""
        cost: fields.I64 = 0

    assert codec.decode(p.Operator, codec.encode(NewerOperator("a", "b", 7), ID), ID) == p.Operator("a", "b")


def test_a_hundred_thousand_values():
    plan = p.ExecutionPlan(values=[p.EValue(p.Int(i)) for i in range(100_000)])
    assert codec.decode(p.ExecutionPlan, codec.encode(plan, ID), ID) == plan


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (p.Tensor(sizes=[2**31]), "field of Tensor"),
        (p.Tensor(data_buffer_idx=-1), "field of Tensor"),
        (p.Operator(name=3), "field of Operator"),
        (p.String("\ud800"), "field of String"),
        (p.EValue(p.KernelCall()), "expected one of Null, Int, .* got KernelCall"),
        (p.Chain(instructions=[p.KernelCall()]), "expected a Instruction, got KernelCall"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(value, message):
    with pytest.raises(ExportError, match=message):
        codec.encode(value, ID)


@pytest.mark.parametrize(("data", "message"), [(b"", "only 0 bytes"), (b"PK\3\4abcdefgh", "found b'abcd'")])
def test_foreign_bytes_are_named(data, message):
    with pytest.raises(LoadError, match=f"expected the identifier b'TEST'.*{message}"):
        codec.decode(p.Program, data, ID)


def test_every_truncation_is_refused():
    encoded = codec.encode(PLAN, ID)
    for size in range(len(encoded)):
        with pytest.raises(LoadError):
            codec.decode(p.ExecutionPlan, encoded[:size], ID)


@quick
@given(st.lists(damaged(codec.encode(PLAN, ID)), min_size=10, max_size=10))
def test_damage_gives_a_value_or_a_load_error(buffers):
    for data in buffers:
        with contextlib.suppress(LoadError):
            assert isinstance(codec.decode(p.ExecutionPlan, data, ID), p.ExecutionPlan)


def test_unknown_codes_are_named():
    with pytest.raises(LoadError, match="20 is not a known ScalarType"):
        codec.decode(p.Tensor, codec.encode(p.Tensor(scalar_type=20), ID), ID)
    encoded = bytearray(codec.encode(p.EValue(p.Null()), ID))
    encoded[slot_position(encoded, word(encoded, 0), 0)] = 12
    with pytest.raises(LoadError, match="`val` has the tag 12"):
        codec.decode(p.EValue, encoded, ID)


def test_a_huge_count_is_refused_before_allocating():
    encoded = codec.encode(p.IntList([7]), ID)
    with pytest.raises(LoadError, match="4294967295 items"):
        codec.decode(p.IntList, encoded.replace(struct.pack("<Iq", 1, 7), struct.pack("<Iq", 2**32 - 1, 7)), ID)


def test_shared_objects_cannot_multiply_without_bound():
    @dataclass
    class Rows:
        rows: list[p.IntList] = field(default_factory=list)

    count = 5000
    encoded = bytearray(codec.encode(Rows([p.IntList()] * (count - 1) + [p.IntList([0] * count)]), ID))
    at = slot_position(encoded, word(encoded, 0), 0)
    entries = [at + word(encoded, at) + 4 * (i + 1) for i in range(count)]
    long_row = entries[-1] + word(encoded, entries[-1])

    def share(some):
        for entry in some:
            struct.pack_into("<I", encoded, entry, long_row - entry)
        return codec.decode(Rows, encoded, ID)

    assert len(share(entries[:2]).rows[0].items) == count
    with pytest.raises(LoadError, match="too many times"):
        share(entries)
