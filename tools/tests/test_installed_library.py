"""Installs the C and C++ library with no Python, and builds the examples against it."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from rushlight import text
from rushlight.tools.tests.checkout import CHECKOUT, build_with_cmake, run, stripped_size

LINEAR = Path(os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"]).absolute()
CUSTOM = Path(os.environ["CUSTOM_PROGRAM"]).absolute()
EXAMPLES = {"run.c": (LINEAR, "5 5 5 5"), "run.cpp": (LINEAR, "5 5 5 5"), "custom_kernel.cpp": (CUSTOM, "2 4 6")}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    # The user points to the libraries that the build needs, here where tools/dev put them, so nothing is fetched.
    tools = Path(os.environ["XDG_CACHE_HOME"], "rushlight")
    prefixes = ";".join(map(str, [*tools.glob("bazel-*/"), *tools.glob("libhwy-*/"), *tools.glob("nlohmann_json-*/")]))
    options = f"-DCMAKE_PREFIX_PATH={prefixes}", "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"
    build = build_with_cmake(CHECKOUT, folder / "a build", *options)
    run("cmake", "--install", build, "--prefix", folder / "first")
    shutil.rmtree(build)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    (shared,) = prefix.rglob("librushlight.so")
    return shared.parent


@pytest.mark.parametrize("library", ["rushlight", "shared"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_find_package(prefix, tmp_path, example, library):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app {"C" if example.endswith(".c") else "CXX"})
        find_package(rushlight 0.1 REQUIRED)
        add_executable(app "{CHECKOUT}/examples/{example}")
        target_link_libraries(app PRIVATE rushlight::{library})
    """)
    app = build_with_cmake(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}") / "app"
    program, expected = EXAMPLES[example]
    assert run(app, program).split() == expected.split()
    assert ("librushlight.so" in run("readelf", "--dynamic", app)) == (library == "shared")


@pytest.mark.parametrize("linking", [[], ["--static"]], ids=["shared", "static"])
def test_pkg_config(libraries, tmp_path, linking):
    flags = run("pkg-config", "--cflags", "--libs", *linking, "rushlight", PKG_CONFIG_PATH=libraries / "pkgconfig")
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    run("cc", *strict, *linking, CHECKOUT / "examples/run.c", *shlex.split(flags), "-o", tmp_path / "app")
    assert run(tmp_path / "app", LINEAR, LD_LIBRARY_PATH=libraries).split() == ["5"] * 4


def test_generating_from_c(libraries, tmp_path):
    model = Path(os.environ["LANGUAGE_MODEL"]).absolute()
    flags = run("pkg-config", "--cflags", "--libs", "rushlight", PKG_CONFIG_PATH=libraries / "pkgconfig")
    run("cc", CHECKOUT / "examples/generate.c", *shlex.split(flags), "-o", tmp_path / "app")
    expected = text.load(model).generate([5, 6, 7], max_tokens=8, temperature=0)
    list(expected)
    tokens = run(tmp_path / "app", model, "8", "5", "6", "7", LD_LIBRARY_PATH=libraries)
    assert list(map(int, tokens.split())) == expected.token_ids


def test_the_runner_is_installed(prefix):
    assert "MODEL.pte" in run(prefix / "bin/rushlight-run", "--help")


def test_the_shared_library_exports_the_header_and_nothing_else(prefix, libraries):
    header = (prefix / "include/rushlight/rushlight.h").read_text()
    declared = set(re.findall(r"^RUSHLIGHT_API [^(]*?(\w+)\(", header, re.MULTILINE))
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", libraries / "librushlight.so")
    assert "rushlight_load" in declared
    assert set(exported.split()) == declared


def test_the_size_of_the_whole_library(libraries, tmp_path):
    assert stripped_size(libraries / "librushlight.so", tmp_path) <= 6e6


def test_the_size_of_the_core(libraries, tmp_path):
    core, source = tmp_path / "core", Path(__file__).with_name("core_only.cpp")
    flags = ["-std=c++17", "-O2", "-fno-exceptions", "-fno-rtti", f"-I{CHECKOUT}", "-Wl,--gc-sections"]
    run("c++", *flags, source, libraries / "librushlight.a", "-o", core)
    assert b"aten::add.out" in subprocess.check_output([core], input=LINEAR.read_bytes())
    assert stripped_size(core, tmp_path) <= 100e3


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_fits_on_a_screen(example):
    assert len((CHECKOUT / "examples" / example).read_text().splitlines()) < 40
