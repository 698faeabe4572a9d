"""The size report on the programs that the build exports."""

import os
from pathlib import Path

import pytest

from rushlight.sdk.size import generate_model_size_information as size_of

FIXTURES = {name: Path(path) for name, path in os.environ.items() if name.startswith("ET_MODULE_")}
TOTALS = ("total_tensor_data_size", "total_delegate_blob_data_size", "total_named_data_size")


def tensors(name):
    return [(entry["shape"], entry["num_bytes"], entry["mutable"]) for entry in size_of(FIXTURES[name])["tensor_data"]]


@pytest.mark.parametrize("name", FIXTURES)
def test_parts_add_up_to_the_file(name):
    info = size_of(FIXTURES[name])
    listed = [
        sum(entry["num_bytes"] for entry in info[key]) for key in ("tensor_data", "delegate_blob_data", "named_data")
    ]
    assert listed == [info["overview"][total] for total in TOTALS]
    assert sum(listed) + info["overview"]["serialization_metadata_size"] == FIXTURES[name].stat().st_size


def test_a_model_without_weights_has_no_tensors():
    assert tensors("ET_MODULE_ADD_PATH") == []


@pytest.mark.parametrize(
    "name",
    ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH", "ET_MODULE_LINEAR_CONSTANT_BUFFER_PATH", "ET_MODULE_MULTI_ENTRY_PATH"],
)
def test_constants_count_once_wherever_they_are(name):
    assert tensors(name) == [([2, 2], 16, False)] * 2


def test_trained_parameters_are_mutable():
    assert [entry[:2] for entry in tensors("ET_MODULE_SIMPLE_TRAIN_PATH") if entry[2]] == [([3, 3], 36), ([3], 12)]


@pytest.mark.parametrize("name", ["ET_MODULE_ADD_MUL_PATH", "ET_MODULE_ADD_MUL_NOSEGMENTS_DA1024_PATH"])
def test_a_delegates_payload_reaches_its_deserializer(name):
    info = size_of(FIXTURES[name], {"StubBackend": lambda payload: {"text": payload.decode()}})
    [entry] = info["delegate_blob_data"]
    assert (entry["backend_id"], entry["num_bytes"], entry["text"]) == ("StubBackend", 16, "StubBackend:data")
