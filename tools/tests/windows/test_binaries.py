"""What the DLL, the runner and the extension are made of, and C and C++ programs that use them."""

import re
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from rushlight.runtime.tests import write_files
from rushlight.runtime.tests.programs import doubler
from rushlight.tools.devkit import windows, wine
from rushlight.tools.tests.checkout import CHECKOUT, attempt, run

HERE = CHECKOUT / "tools/tests/windows"
DLL, RUNNER = wine.PACKAGE / "bin/rushlight.dll", wine.PACKAGE / "bin/rushlight-run.exe"
IMPORT_LIBRARY = wine.PACKAGE / "lib/rushlight.lib"


@pytest.fixture(params=["rushlight.dll", "rushlight-run.exe", ".pyd"])
def binary(request, tmp_path):
    if request.param != ".pyd":
        return wine.PACKAGE / "bin" / request.param
    with zipfile.ZipFile(next(wine.PACKAGE.glob("*-win_amd64.whl"))) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith(".pyd"))
        return wheel.extract(name, tmp_path)


def test_it_needs_only_what_windows_and_python_have(binary):
    needed = re.findall(r"DLL Name: (\S+)", run(windows.mingw("objdump"), "-p", binary))
    own = r"(kernel32|advapi32|shell32|api-ms-win-crt-.*|python3\d+)\.dll"
    assert needed
    assert [name for name in needed if not re.fullmatch(own, name.lower())] == []


def test_no_wide_move_takes_memory_for_aligned():
    """GCC aligns Windows' stack to 16 bytes alone. Whether such a move faults is then a matter of luck."""
    code = run(windows.mingw("objdump"), "--disassemble", "--no-show-raw-insn", DLL)
    moves = set(re.findall(r"\t(vmov\w+) (?=.*%[yz]mm).*\(", code))
    assert "vmovups" in moves
    assert [move for move in moves if re.match(r"vmov(ap|dqa|nt)", move)] == []


def test_the_dll_exports_the_header_and_nothing_else():
    declared = re.findall(r"^RUSHLIGHT_API [^(]*?(\w+)\(", (CHECKOUT / "runtime/api/rushlight.h").read_text(), re.M)
    table = run(windows.mingw("objdump"), "-p", DLL).partition("[Ordinal/Name Pointer] Table")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"^\s*\[.* (\w+)$", table, re.M)) == sorted(declared)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_program_for_msvcs_abi(tmp_path, language):
    """clang stands in for MSVC. It would take GNU's attributes, so they are made a mistake."""
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wno-keyword-macro"]
    target = ["--target=x86_64-pc-windows-msvc", "-ffreestanding", "-O2", "-x", language]
    # clang's own stddef.h has an attribute, and so it comes first.
    (tmp_path / "all.c").write_text(f'#include <stddef.h>\n#define __attribute__(x) !\n#include "{HERE}/msvc_app.c"\n')
    run("clang", *target, *strict, f"-I{wine.PACKAGE}/include", "-c", "all.c", "-o", "app.obj", cwd=tmp_path)
    assert "__imp_rushlight_load" in run(windows.mingw("nm"), tmp_path / "app.obj")
    run("lld-link", "/entry:start", "/subsystem:console", "/nodefaultlib", "app.obj", IMPORT_LIBRARY, cwd=tmp_path)
    shutil.copy(DLL, tmp_path)
    (tmp_path / "mödel.pte").write_bytes(doubler(2).build())
    assert attempt(wine.LAUNCHER, "app.exe", cwd=tmp_path).returncode == 42


def run_gtest(folder, sources, *options, **variables):
    cxx, gtest = windows.mingw("g++"), f"@{wine.GTEST_FLAGS}"
    flags = ["-std=c++17", "-fno-rtti", "-static", "-pthread", f"-I{CHECKOUT}", "-include", HERE / "variables.h"]
    run(cxx, *flags, *(CHECKOUT / "runtime" / source for source in sources), gtest, *options, "-o", folder / "t.exe")
    report = run(wine.LAUNCHER, "t.exe", cwd=folder, **{name: wine.path_of(path) for name, path in variables.items()})
    print(report)
    assert "[  PASSED  ]" in report


def test_the_c_api_through_the_dll(tmp_path):
    programs = {write.__name__.upper(): tmp_path / f"{write.__name__}.pte" for write in write_files.PROGRAMS}
    for write, path in zip(write_files.PROGRAMS, programs.values(), strict=True):
        path.write_bytes(write().build())
    (tmp_path / "changer.ptd").write_bytes(write_files.changer().build_data())
    shutil.copy(DLL, tmp_path)
    run_gtest(
        tmp_path,
        ["bindings/c/tests/api_test.cpp", "bindings/c/tests/descriptor_test.cpp"],
        IMPORT_LIBRARY,
        CHANGER_DATA=tmp_path / "changer.ptd",
        CORPUS=CHECKOUT / "test_models/upstream",
        LANGUAGE_MODEL=CHECKOUT / "test_models/golden/0.6.0/chat.pte",
        **programs,
    )


def test_threads_locks_and_loaders(tmp_path):
    tests = ["platform/tests/platform_test.cpp", "platform/tests/thread_pool_test.cpp"]
    run_gtest(tmp_path, [*tests, "loader/tests/data_loader_test.cpp"], windows.BUILD / "librushlight.a")


def test_the_runner_takes_any_name_and_a_file_keeps_its_readers(tmp_path):
    """Wine keeps the rights of Everyone as the last digit of a file's mode."""
    folder = tmp_path / "模型 é 🕯"
    folder.mkdir()
    (folder / "м.pte").write_bytes(doubler(2).build())
    np.save(folder / "χ.npy", np.float32([1, 2]))
    (folder / "ü0.npy").touch(0o600)
    names = [f"{folder.name}\\{name}" for name in ("ü", "м.pte", "χ.npy")]
    printed = subprocess.check_output([wine.LAUNCHER, RUNNER, "-o", *names], cwd=tmp_path, umask=0)
    assert printed.decode() == f"{names[0]}0.npy\r\n"
    assert np.load(folder / "ü0.npy").tolist() == [2, 4]
    assert (folder / "ü0.npy").stat().st_mode & 0o007 == 0
