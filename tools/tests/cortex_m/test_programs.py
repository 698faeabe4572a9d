"""The golden programs and ExecuTorch's give their results on an emulated Cortex-M4 that has room for every kernel."""

import functools
import io
import struct

import numpy as np
import pytest

import rushlight
from rushlight.tools.tests.checkout import CHECKOUT, attempt, build_with_cmake, run
from rushlight.tools.tests.stored_programs import CASES, CORPUS, PROGRAMS, check_case, check_golden, short

# As in main.c, with the C API's numbers.
VALUE = struct.Struct("<3q16qqdq")
TENSOR, INTEGER, REAL, BOOLEAN, STRING = range(5)
DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])) | {11: "bool"}


def encode(value):
    def record(kind, dtype=0, shape=(), integer=0, real=0, content=b""):
        sizes = (*shape, *[0] * (16 - len(shape)))
        return VALUE.pack(kind, dtype, len(shape), *sizes, integer, real, len(content)) + content

    if isinstance(value, np.ndarray):
        [dtype] = (number for number, name in DTYPES.items() if name == value.dtype)
        return record(TENSOR, dtype, value.shape, content=value.tobytes())
    if isinstance(value, str):
        return record(STRING, content=f"{value}\0".encode())
    if isinstance(value, float):
        return record(REAL, real=value)
    return record(BOOLEAN if isinstance(value, bool) else INTEGER, integer=value)


def decode(stream):
    kind, dtype, rank, *sizes, integer, real, size = VALUE.unpack(stream.read(VALUE.size))
    content = stream.read(size)
    if kind == TENSOR:
        return np.frombuffer(content, DTYPES[dtype]).reshape(sizes[:rank])
    return {INTEGER: integer, REAL: real, BOOLEAN: bool(integer), STRING: content.decode()}[kind]


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    folder, toolchain = tmp_path_factory.mktemp("firmware"), CHECKOUT / "examples/keywords/cortex-m4.cmake"
    build_with_cmake(CHECKOUT / "tools/tests/cortex_m", folder, "--toolchain", toolchain)
    print(run("arm-none-eabi-size", folder / "programs"))
    return folder / "programs"


@pytest.fixture
def run_each(firmware, tmp_path):
    def run_each(path, method, runs):
        data = path.with_suffix(".ptd")
        outputs = len(rushlight.load(path, data=data if data.exists() else None).signature(method).outputs)
        head = np.fromfile(path, np.uint8), method, len(runs), len(runs[0]), outputs
        values = [*head, *(value for inputs in runs for value in inputs)]
        (tmp_path / "request.bin").write_bytes(b"".join(map(encode, values)))
        board = ["-machine", "mps2-an386", "-display", "none", "-semihosting"]
        result = attempt("timeout", "200", "qemu-system-arm", *board, "-kernel", firmware, cwd=tmp_path)
        print(result.stderr)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        stream = io.BytesIO((tmp_path / "results.bin").read_bytes())
        return [[decode(stream) for _ in range(outputs)] for _ in runs]

    return run_each


def is_whole(path):
    return not path.with_suffix(".ptd").exists()


@pytest.mark.parametrize("path", list(filter(is_whole, PROGRAMS)), ids=short)
def test_a_golden_program(run_each, path):
    check_golden(path, functools.partial(run_each, path))


@pytest.mark.parametrize("name", [name for name in CASES if is_whole(CORPUS / name / "model.pte")])
def test_a_file_of_executorch(run_each, name):
    check_case(name, functools.partial(run_each, CORPUS / name / "model.pte"))


def test_a_program_without_its_weights_is_refused(run_each):
    with pytest.raises(RuntimeError, match=r"separate \.ptd file"):
        run_each(CORPUS / "external_constants/model.pte", "forward", [[]])
