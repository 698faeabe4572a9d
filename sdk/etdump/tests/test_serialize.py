import math
import os
from pathlib import Path

import pytest
from hypothesis import given

from rushlight.errors import LoadError
from rushlight.schema.tests.support import declared_in_fbs, declared_in_python, quick, tables
from rushlight.sdk.etdump import schema as s
from rushlight.sdk.etdump.serialize import deserialize_from_etdump, serialize_to_etdump


def dump_of(*values):
    events = [s.DebugEvent(debug_handle=1, debug_entries=[s.Value(val=value) for value in values])]
    profile = s.ProfileBlock(
        name="profile",
        allocators=[s.Allocator(name="arena")],
        profile_events=[s.ProfileEvent(name="add", debug_handle=2**64 - 1, start_time=1001, end_time=2002)],
        allocation_events=[s.AllocationEvent(allocator_id=1, allocation_size=8)],
    )
    blocks = [s.DebugBlock(name="debug", debug_events=events)]
    return s.ETDump(version=0, run_data=[s.RunData(debug_blocks=blocks, profile_blocks=[profile])])


def round_trip(dump):
    return deserialize_from_etdump(serialize_to_etdump(dump))


@quick
@given(tables(s.ETDump))
def test_any_dump_comes_back(dump):
    assert round_trip(dump) == dump


@quick
@given(tables(s.Value))
def test_any_value_comes_back(value):
    assert round_trip(dump_of(value.val)) == dump_of(value.val)


@pytest.mark.parametrize(
    "value",
    [
        s.Tensor(scalar_type=s.ScalarType.FLOAT, sizes=[1, 1], strides=[1, 1], data=b"datadump"),
        s.Tensor(s.ScalarType.BYTE, [], [], b""),
        s.Null(),
        s.Bool(False),
        s.Int(-(2**63)),
        s.Int(2**63 - 1),
        s.Double(-0.0),
        s.Double(5e-324),
        s.Double(-math.inf),
        s.Double(math.nan),
        s.String(""),
        s.String("nul\0 naïve 模型 \U0001f56f"),
    ],
    ids=ascii,
)
def test_awkward_values_keep_their_type_and_bits(value):
    assert repr(round_trip(dump_of(value))) == repr(dump_of(value))


def test_dumps_compare_by_value():
    assert dump_of(s.Int(1)) == dump_of(s.Int(1))
    assert dump_of(s.Int(1)) != dump_of(s.Bool(True))


def test_the_bytes_are_a_flatbuffer_of_the_fbs_file():
    declarations, identifier, _ = declared_in_fbs(s)
    assert declared_in_python(s) == declarations
    assert serialize_to_etdump(dump_of())[4:8] == identifier.encode() == b"ED00"


def test_other_bytes_are_refused():
    case = Path(os.environ["CORPUS"], "etdump_mixed")
    for data, message in [
        ((case / "run.etdp").read_bytes(), "got a current one"),
        ((case / "model.pte").read_bytes(), "found b'ET12'"),
        (serialize_to_etdump(dump_of())[:-9], "truncated"),
    ]:
        with pytest.raises(LoadError, match=message):
            deserialize_from_etdump(data)
