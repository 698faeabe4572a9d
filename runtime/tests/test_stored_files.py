"""Damage is noticed, and a loaded module does not depend on what happens to its file."""

import os
import pickle
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from rushlight import Error, LoadError, load
from rushlight.runtime import files
from rushlight.runtime.tests.programs import Builder, doubler


def with_weight(weight, key=None):
    b = Builder()
    weight = b.constant(weight, key)
    return b.output(b.add(weight, weight, b.tensor(*b[weight].sizes)))


SPLIT = with_weight(np.float32([1, 2]), "w")
READERS = {
    "program": (doubler(2).build(), load),
    "program, in Python": (doubler(2).build(), files.read_program),
    "data": (SPLIT.build_data(), lambda data: load(SPLIT.build(), data=data)),
    "data, in Python": (SPLIT.build_data(), files.read_data),
}


@pytest.mark.parametrize("reader", READERS)
def test_every_flipped_bit_is_noticed(reader):
    content, read = READERS[reader]
    read(content)
    for bit in range(8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(LoadError):
            read(damaged)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [5000, 2_400_001])
def test_a_page_of_zeros_is_noticed(tmp_path, count, threads):
    path, content = tmp_path / "m.pte", with_weight(np.ones(count, np.float32)).build()
    path.write_bytes(content)
    assert set(load(path, threads=threads)()) == {2}
    for start in [4096, len(content) // 2, len(content) - 4096]:
        path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        for read in [lambda: load(path, threads=threads), lambda: files.read_program(path)]:
            with pytest.raises(LoadError, match="damaged: its checksum"):
                read()


def archive(path, member):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(member, bytes(100))


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n"), "a Git LFS pointer"),
        (lambda path: path.write_bytes(b"\x08\x0a\x12\x07pytorch\x1a\x042.13:\x00"), "an ONNX model"),
        (lambda path: path.write_bytes(b"\x08\x08:\x80\x01" + bytes(128)), "an ONNX model"),
        (lambda path: path.write_bytes((640).to_bytes(8, "little") + b"{}".ljust(640)), "a safetensors file"),
        (lambda path: archive(path, "model/data.pkl"), "a torch checkpoint"),
        (lambda path: archive(path, "x.npy"), "a zip archive"),
        (lambda path: path.write_bytes(pickle.dumps(list(range(99)), 2)), "an old torch checkpoint"),
        (lambda path: path.write_bytes(b"GGUF" + bytes(99)), "a GGUF model"),
        (lambda path: path.write_text("<!DOCTYPE html><title>Not found</title>"), "an HTML page"),
        (lambda path: path.write_text("<!doctype HTML><title>Not found</title>"), "an HTML page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("reader", READERS)
def test_another_kind_of_file_is_named(tmp_path, reader, write, kind):
    write(tmp_path / "model")
    with pytest.raises(LoadError, match=kind):
        READERS[reader][1](tmp_path / "model")


def test_files_are_replaced_in_order_and_only_once_all_are_written(tmp_path):
    path = tmp_path / "a model.pte"
    files.write((path, [b"first"]), (path, [b"old"]))
    mapped = files.checked(path, files.PROGRAM)
    for bad, message in [(tmp_path, "it is not a regular file"), (tmp_path / "no/folder", "No such file")]:
        with pytest.raises(Error, match=re.escape(f"cannot write {bad}: {message}")):
            files.write((path, [b"half"]), (bad, [b""]))
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
    files.write((path, [b"n", memoryview(b"ew")]))
    assert (path.read_bytes(), mapped) == (b"new", b"old")


def test_weights_may_be_in_several_files():
    b = Builder()
    b.output(b.add(b.constant(np.float32([1]), "a"), b.constant(np.float32([10]), "b"), b.tensor(1)))
    first, second, other = (
        with_weight(np.float32([n]), key).build_data() for n, key in [(1, "a"), (10, "b"), (5, "b")]
    )
    for data in [[first, second], (second, first, second)]:
        assert load(b.build(), data=data)().tolist() == [11]
    with pytest.raises(LoadError, match="no entry 'b'"):
        load(b.build(), data=[first, first])
    with pytest.raises(LoadError, match="different values for 'b'"):
        load(b.build(), data=[first, second, other])


def test_a_small_file_may_be_overwritten_too(tmp_path):
    (tmp_path / "m.pte").write_bytes(doubler(2).build())
    module = load(tmp_path / "m.pte")
    (tmp_path / "m.pte").write_bytes(b"")
    assert module.spawn()([1, 2]).tolist() == [2, 4]


PRELUDE = """
import contextlib, os, subprocess, sys, threading, rushlight
path, other = sys.argv[1:]
module = rushlight.load(path)
is_mapped = lambda: path in open("/proc/self/maps").read()
is_right = lambda: set(module().tolist()) == {2} and module.methods == ["forward"] and module.metadata == {}
overwrite = lambda: subprocess.run(["cp", other, path], check=True, timeout=30)
"""
OVERWRITES = {
    "by another process": "overwrite(); assert is_right()",
    "by this process": "open(path, 'wb').close(); assert is_right() and module.spawn()()[0] == 2",
    "by a truncation": "os.truncate(path, 100); assert is_right()",
    "during runs": """
writer = threading.Thread(target=overwrite)
writer.start()
while writer.is_alive():
    assert is_right()
assert is_right()
""",
    "under a forked child": """
ready, go = os.pipe()
if os.fork() == 0:
    os.read(ready, 1)
    os._exit(not is_right())
del module
overwrite()
os.write(go, b"!")
assert os.wait()[1] == 0
""",
    "by a forked child": """
if os.fork() == 0:
    overwrite()
    os._exit(not is_right())
assert os.wait()[1] == 0 and is_right()
""",
    "after a daemon has closed all descriptors": """
os.closerange(3, 256)
logs = [open(other) for _ in range(9)]
overwrite()
assert is_right()
del module
assert all(os.fstat(log.fileno()) for log in logs)
""",
    "after a worker has given up its privileges": """
ready, go = os.pipe()
done, say = os.pipe()
if os.fork() == 0:
    with contextlib.suppress(OSError):
        os.setuid(65534)
    os.write(say, b"!")
    os.read(ready, 1)
    os._exit(not is_right())
os.read(done, 1)
overwrite()
os.write(go, b"!")
assert os.wait()[1] == 0
""",
    "through a descriptor that was open before": """
del module
with open(path, "r+b", buffering=0) as file:
    module = rushlight.load(path)
    assert not is_mapped()
    file.truncate(0)
assert is_right()
""",
}


@pytest.mark.parametrize("new_count", [2, 600_000])
@pytest.mark.parametrize("how", OVERWRITES)
def test_a_loaded_file_may_be_overwritten(tmp_path, how, new_count):
    path, other = tmp_path / "m.pte", tmp_path / "new.pte"
    path.write_bytes(with_weight(np.ones(600_000, np.float32)).build())
    other.write_bytes(with_weight(np.zeros(new_count, np.float32)).build())
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + OVERWRITES[how], path, other]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert path.read_bytes() != with_weight(np.ones(600_000, np.float32)).build()


def test_a_file_of_our_own_is_mapped_so_that_processes_share_it(tmp_path):
    path = tmp_path / "m.pte"
    path.write_bytes(with_weight(np.ones(600_000, np.float32)).build())
    module = load(path)
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert os.path.realpath(path) in maps.read()
    assert module()[0] == 2
