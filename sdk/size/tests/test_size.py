import contextlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.errors import LoadError
from rushlight.schema import codec, container, debug, xnnpack, xnnpack_payload
from rushlight.schema import program as p
from rushlight.schema.tests.support import damaged, quick
from rushlight.sdk.size import generate_model_size_information as size_of
from rushlight.sdk.size.breakdown import break_down
from rushlight.sdk.size.parts import find_parts

CORPUS = Path(os.environ["CORPUS"])
CASES = sorted(path.parent.name for path in CORPUS.glob("*/model.pte"))


def model(case):
    return CORPUS / case / "model.pte"


def total(entries):
    return sum(entry["num_bytes"] for entry in entries)


def constant(entry, *sizes):
    return p.EValue(p.Tensor(p.ScalarType.FLOAT, sizes=list(sizes), data_buffer_idx=entry))


def pack(plans, segments, **tables):
    return b"".join(container.pack_program(p.Program(execution_plan=plans, **tables), [[s] for s in segments]))


@pytest.mark.parametrize("case", CASES)
def test_parts_add_up_to_the_file(case):
    info = json.loads(json.dumps(size_of(model(case))))
    overview = info["overview"]
    assert overview.pop("model_size") == model(case).stat().st_size == sum(overview.values())
    assert overview["total_tensor_data_size"] == total(info["tensor_data"])
    assert overview["total_delegate_blob_data_size"] == total(info["delegate_blob_data"])
    assert overview["total_named_data_size"] == total(info["named_data"])
    for entries in (info["tensor_data"], info["delegate_blob_data"], info["named_data"]):
        assert entries == sorted(entries, key=lambda entry: -entry["num_bytes"])
    expected = json.loads((CORPUS / case / "case.json").read_text())["delegates"]
    assert [entry["backend_id"] for entry in info["delegate_blob_data"]] == expected


@pytest.mark.parametrize("case", CASES)
def test_only_zeros_are_left_outside_the_parts(case):
    file = container.read_program(model(case))
    rest = bytearray(file.buffer)
    for part in find_parts(file):
        assert rest[part.offset :][: len(part.data)] == part.data
        rest[part.offset : part.offset + len(part.data)] = bytes(len(part.data))
    assert not any(rest[file.flatbuffer_size :])


def test_weights_inside_delegates_are_told_from_those_outside():
    info = size_of(model("xnn_conv3d_mixed"))
    assert [(t["shape"], t["num_bytes"]) for t in info["tensor_data"]] == [([2, 4, 3, 3, 3], 864), ([2], 8)]
    # Conv2d(5, 2, 3) and ConvTranspose2d(2, 4, 2), each with a bias, share one delegate. The other is a sigmoid.
    convolutions, sigmoid = info["delegate_blob_data"]
    assert (convolutions["weight_bytes"], sigmoid["weight_bytes"]) == (360 + 128 + 16 + 8, 0)
    assert [entry["num_bytes"] for entry in info["named_data"]] == [360, 128, 16, 8]
    assert all(entry["delegates"] == [convolutions["name"]] for entry in info["named_data"])


@pytest.mark.parametrize(
    "graph",
    [
        xnnpack.Graph(constant_data=[xnnpack.ConstantData(), xnnpack.ConstantData(0, 24), xnnpack.ConstantData(32, 8)]),
        xnnpack.Graph(constant_buffer=[xnnpack.Buffer(), xnnpack.Buffer(bytes(24)), xnnpack.Buffer(bytes(8))]),
    ],
    ids=["after the graph", "in the graph"],
)
def test_weights_within_a_payload_count_as_the_payload(graph):
    payload = xnnpack_payload.pack(graph, bytes(40))
    delegate = p.BackendDelegate(xnnpack.BACKEND_ID, p.BackendDelegateDataReference(p.DataLocation.SEGMENT, 0))
    [entry] = size_of(pack([p.ExecutionPlan(delegates=[delegate])], [payload]))["delegate_blob_data"]
    assert (entry["num_bytes"], entry["weight_bytes"]) == (len(payload), 32)


def test_deserializers_get_their_own_backends_payloads():
    deserializers = {"XnnpackBackend": lambda payload: {"magic": payload[4:8].decode(), "length": len(payload)}}
    entries = size_of(model("etdump_mixed"), {**deserializers, "Other": pytest.fail})["delegate_blob_data"]
    assert [(entry["magic"], entry["length"]) for entry in entries] == [("XH00", e["num_bytes"]) for e in entries] != []


def test_mutable_inline_and_external_tensors():
    trained = size_of(model("train_linear"))["tensor_data"]
    assert [entry["shape"] for entry in trained if entry["mutable"]] == [[3, 3], [3]]
    assert total(size_of(model("inline_constants"))["tensor_data"]) > 0
    external = size_of(model("external_constants"))
    data = container.read_data(CORPUS / "external_constants/model.ptd").named_data
    assert {e["name"]: e["num_bytes"] for e in external["external_tensor_data"]} == {k: len(data[k]) for k in data}
    assert external["overview"]["total_tensor_data_size"] == 0


def test_shared_bytes_count_once_and_keep_their_names():
    record = debug.DebugData(
        origins=[debug.Origin(module="embed"), debug.Origin(module="head")],
        methods=[
            debug.MethodDebug("a", weights=[debug.NamedValue(1, "embed.weight", 0)]),
            debug.MethodDebug("b", weights=[debug.NamedValue(0, "head.weight", 1)]),
        ],
    )
    delegate = p.BackendDelegate("Stub", p.BackendDelegateDataReference(p.DataLocation.SEGMENT, 1))
    plans = [
        p.ExecutionPlan("a", values=[constant(1, 2), constant(1, 2, 3)], delegates=[delegate]),
        p.ExecutionPlan("b", values=[constant(1, 6), constant(2, 0)], delegates=[delegate]),
    ]
    segments = [bytes(24), b"payload", b"named", codec.encode(record, debug.IDENTIFIER)]
    named = [p.NamedData("x", 2), p.NamedData("y", 2), p.NamedData(debug.KEY, 3)]
    info = size_of(pack(plans, segments, constant_segment=p.SubsegmentOffsets(0, [0, 0, 0]), named_data=named))
    assert info["tensor_data"][0] == {
        "name": "embed.weight",
        "numel": 6,
        "dtype": "float32",
        "element_size": 4,
        "shape": [2, 3],
        "num_bytes": 24,
        "nn_module_stack": "embed",
        "mutable": False,
        "aliases": ["head.weight"],
    }
    assert [entry["num_bytes"] for entry in info["tensor_data"]] == [24, 0]
    assert [(e["name"], e["aliases"]) for e in info["delegate_blob_data"]] == [
        ("lowered_module_0", ["lowered_module_1"])
    ]
    assert [(e["name"], e["aliases"]) for e in info["named_data"]] == [("x", ["y"])]
    assert list(info["overview"].values())[:3] == [24, 7, 5]


def test_duplicates_are_equal_in_every_byte():
    same, other = bytes(100_000), bytes(20_000) + b"x" + bytes(79_999)
    named = [p.NamedData(key, index) for index, key in enumerate("abc")]
    file = container.read_program(pack([], [same, other, same], named_data=named))
    report = break_down(file, find_parts(file))
    assert report["duplicates"] == [{"names": ["a", "c"], "wasted_bytes": 100_000}]
    assert [row["padding"] for row in report["segments"][1:]] == [96, 96, 0]


def test_overlapping_tensors_count_once():
    plan = p.ExecutionPlan(values=[constant(1, 8), constant(2, 8)])
    data = pack([plan], [bytes(48)], constant_segment=p.SubsegmentOffsets(0, [0, 0, 16]))
    assert size_of(data)["overview"]["total_tensor_data_size"] == 48


def test_every_kind_of_source_gives_the_same_without_torch():
    data = model("mlp").read_bytes()
    expected = size_of(model("mlp"))
    for source in [str(model("mlp")), data, bytearray(data), memoryview(data), SimpleNamespace(buffer=data)]:
        assert size_of(source) == expected
    assert size_of(SimpleNamespace(buffer=data), flatbuffer=data) == expected
    assert "torch" not in sys.modules


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (constant(2, 1), "constant entry 2, and has 2"),
        (constant(1, 5), "needs 20 bytes, has 16"),
        (constant(1, -1, -1), r"sizes \[-1, -1\]"),
        (constant(1, *[2**30] * 100_000), "rank 100000"),
    ],
    ids=["index", "size", "negative", "rank"],
)
def test_a_tensor_that_the_file_cannot_hold_is_refused(value, message):
    data = pack([p.ExecutionPlan(values=[value])], [bytes(16)], constant_segment=p.SubsegmentOffsets(0, [0, 0]))
    with pytest.raises(LoadError, match=message):
        size_of(data)


@pytest.mark.parametrize("case", ["xnn_conv3d_mixed", "train_linear", "inline_constants"])
@quick
@given(data=st.data())
def test_a_damaged_file_adds_up_or_is_refused(case, data):
    with contextlib.suppress(LoadError):
        overview = size_of(data.draw(damaged(model(case).read_bytes())))["overview"]
        assert overview.pop("model_size") == sum(overview.values())
        assert min(overview.values()) >= 0
