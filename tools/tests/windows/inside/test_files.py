"""Runs on Windows: names, saves, and the commands' streams."""

import _ctypes
import _thread
import ctypes
import datetime
import json
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rushlight import Error, LoadError, load, tasks
from rushlight.runtime import files
from rushlight.runtime.tests.test_stored_files import with_weight
from rushlight.text.template import _format_now

GOLDEN = Path(os.environ["GOLDEN"], "0.6.0")
NAME = "模型 é 🕯"
# Long enough to be stopped halfway.
ENDLESS = [bytes(2**24)] * 256


def twice(number, count=600_000):
    return with_weight(np.full(count, number, np.float32)).build()


def await_partial(folder):
    deadline = time.monotonic() + 120
    while not any(folder.glob("*.partial")):
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def path(tmp_path):
    (tmp_path / NAME).mkdir()
    files.write((path := tmp_path / NAME / f"{NAME}.pte", [twice(1)]))
    return path


def test_any_spelling_of_a_name_is_the_same_file(path, monkeypatch):
    assert path.read_bytes() == twice(1)
    monkeypatch.chdir(path.parent)
    for name in [path, path.name, f"../{NAME}/./{path.name}", path.as_posix(), rf"\\?\{path}", path.name.upper()]:
        assert load(name)()[0] == 2


def test_a_path_may_be_longer_than_max_path(tmp_path):
    folder = tmp_path.joinpath(*["deep" * 25] * 4)
    Path(rf"\\?\{folder}").mkdir(parents=True)
    files.write((folder / "m.pte", [twice(3)]))
    assert load(folder / "m.pte")()[0] == 6


def test_what_is_not_a_file_is_refused(tmp_path):
    for source, words in {tmp_path / NAME: f"{NAME}.*No such file", tmp_path: "a directory", "NUL": "a device"}.items():
        with pytest.raises(LoadError, match=words):
            load(source)
    for target, words in {"NUL": "not a regular file", tmp_path / "what?": "error 123", "": "No such file"}.items():
        with pytest.raises(Error, match=words):
            files.write((target, [b"new"]))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "change", [lambda path: files.write((path, [twice(5)])), lambda path: path.write_bytes(b""), Path.unlink]
)
def test_a_file_that_is_loaded_or_read_may_be_replaced_overwritten_or_removed(path, change):
    module, tables = load(path), files.read_program(path)
    change(path)
    assert set(module.spawn()()) == {2}
    assert tables.buffer == twice(1)


def test_ctrl_c_during_a_save_leaves_the_old_file_and_no_other(path):
    threading.Thread(target=lambda: (await_partial(path.parent), _thread.interrupt_main())).start()
    with pytest.raises(KeyboardInterrupt):
        files.write((path, ENDLESS))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [twice(1)]


def test_a_killed_save_leaves_the_old_file_and_the_next_tidies_up(path):
    script = "import sys; from rushlight.runtime import files; files.write((sys.argv[1], [bytes(2**24)] * 256))"
    with subprocess.Popen([sys.executable, "-c", script, path]) as process:
        await_partial(path.parent)
        files.write((other := path.with_name("other"), [b"meanwhile"]))
        process.kill()
    assert len(list(path.parent.glob("*.partial"))) == 1
    assert path.read_bytes() == twice(1)
    files.write((other, [b"later"]))
    assert set(path.parent.iterdir()) == {path, other}


def test_loads_among_saves_see_a_whole_file(path):
    def save(number):
        for _ in range(10):
            files.write((path, [twice(number)]))

    with ThreadPoolExecutor() as threads:
        saves = [threads.submit(save, number) for number in (1, 2)]
        while not all(each.done() for each in saves):
            assert set(load(path)()) in ({2}, {4})
    assert [each.result() for each in saves] == [None, None]
    assert list(path.parent.iterdir()) == [path]


def test_a_save_waits_for_a_reader_but_not_for_ever(path):
    with path.open("rb"), pytest.raises(Error, match="a program may have it open"):
        files.write((path, [b"new"]))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [twice(1)]
    threading.Timer(0.1, path.open("rb").close).start()
    files.write((path, [b"new"]))
    assert path.read_bytes() == b"new"


def test_a_read_only_file_stays(path):
    path.chmod(stat.S_IREAD)
    with pytest.raises(Error, match="it is read-only"):
        files.write((path, [b"new"]))


def test_a_dot_in_a_folders_name_is_no_suffix(tmp_path):
    (tmp_path / "v1.0").mkdir()
    (tmp_path / "v1.0/model").write_bytes(b"something of no known kind")
    files.check_replaceable(tmp_path / "v1.0/model", files.PROGRAM, ".pte")
    with pytest.raises(Error, match="will not replace"):
        files.check_replaceable((tmp_path / "v1.0/model").rename(tmp_path / "notes.txt"), files.PROGRAM, ".pte")


def test_the_dll_stays_once_it_has_threads(path):
    class Options(ctypes.Structure):
        _fields_ = (("size", ctypes.c_size_t), ("threads", ctypes.c_int32), ("rest", ctypes.c_size_t * 7))

    files.write((path, [twice(1, 3_000_000)]))
    library, module, options = ctypes.CDLL(os.environ["LIBRARY"]), ctypes.c_void_p(), Options(ctypes.sizeof(Options), 2)
    assert library.rushlight_load(os.fsencode(path), ctypes.byref(options), ctypes.byref(module)) == 0
    library.rushlight_free(module)
    _ctypes.FreeLibrary(library._handle)
    assert ctypes.windll.kernel32.GetModuleHandleW("rushlight.dll")


def command(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "rushlight.sdk.cli", *arguments], capture_output=True, **options)


def test_a_pipe_gets_utf8_unless_python_is_told_otherwise(path):
    assert NAME in command("size", path).stdout.decode()
    assert f"{NAME}.absent" in command("size", path.with_suffix(".absent")).stderr.decode()
    assert b"\\u6a21\\u578b \xe9" in command("size", path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout


def test_bench_reports_memory(path):
    files.write((path, [twice(1, 10_000_000)]))
    report = json.loads(command("bench", path, "--runs=1", "--json", check=True).stdout)
    assert 80e6 < report["process_memory_bytes"] < 2e9


def test_embeddings_go_from_a_pipe_to_a_file_that_exists(tmp_path):
    target, texts = tmp_path / f"{NAME}.npy", [NAME, "Bread"]
    np.save(target, [])
    command("embed", GOLDEN / "task-embed.pte", "-", "-o", target, input="\r\n".join(texts).encode(), check=True)
    np.testing.assert_allclose(np.load(target), tasks.load(GOLDEN / "task-embed.pte").embed(texts), atol=1e-6)
    assert list(tmp_path.iterdir()) == [target]


def test_paths_finds_the_dll_and_its_import_library():
    folders = json.loads(command("paths", "--json", check=True).stdout)
    assert Path(folders["lib"], "rushlight.lib").is_file()
    assert Path(folders["lib"], "../bin/rushlight.dll").is_file()


def test_a_template_may_leave_out_a_leading_zero():
    before, shown, after = datetime.date.today(), _format_now("%-m %%-d"), datetime.date.today()
    assert shown in (f"{before.month} %-d", f"{after.month} %-d")
