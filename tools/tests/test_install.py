"""What a plain install holds, and that it runs."""

import json
import os
import shlex
from pathlib import Path

import pytest

from rushlight.tools.tests.checkout import CHECKOUT, build_with_cmake, run
from rushlight.tools.tests.installing import FOLDER, programs

LINEAR = Path(os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"]).absolute()


@pytest.fixture(scope="module")
def python():
    return lambda *arguments: run(programs("newest") / "python", *arguments, cwd=FOLDER)


@pytest.fixture(scope="module")
def files(python):
    package = Path(python("-c", "import rushlight; print(rushlight.__path__[0])").strip())
    return {path.relative_to(package): path for path in package.rglob("*") if path.is_file()}


def test_it_brings_no_torch(python):
    names = {
        package["name"].lower().replace("-", "_")
        for package in json.loads(python("-m", "pip", "list", "--format=json"))
    }
    assert "numpy" in names
    assert "torch" not in names


def test_it_holds_only_what_users_need(files):
    assert Path("py.typed") in files
    for_python = {".css", ".html", ".js", ".py", ".pyc", ".pyi", ".so", ".txt", ".typed"}
    assert {name.suffix for name in files if name.parts[0] not in ("include", "lib")} <= for_python
    assert sorted(name.name for name in files if name.name.startswith("librushlight")) == ["librushlight.so"]
    assert [name for name in files if {"tests", "test_models"} & set(name.parts)] == []
    assert sum(path.stat().st_size for path in files.values()) < 15e6


@pytest.mark.parametrize("folder", ["runtime", "lib"])
def test_a_binary_is_stripped_and_needs_only_the_systems_libraries(files, folder):
    (binary,) = (path for name, path in files.items() if name.suffix == ".so" and name.parts[0] == folder)
    assert ".symtab" not in run("readelf", "--sections", binary)
    libraries = run("readelf", "--dynamic", binary)
    assert [word for word in ("hwy", "flatbuffers", "python", "RPATH", "RUNPATH") if word in libraries] == []


def test_it_runs_a_file(python):
    script = """
import sys, numpy, rushlight
x = numpy.array([[1, 2], [3, 4]], numpy.float32)
print(rushlight.load(sys.argv[1]).run("forward", [x])[0].tolist())
"""
    assert json.loads(python("-c", script, LINEAR)) == [[5, 8], [11, 14]]


def test_the_command_line_works():
    assert "forward" in run(programs("newest") / "rushlight", "inspect", LINEAR)


def path_of(name):
    return run(programs("newest") / "rushlight", "paths", name).removesuffix("\n")


@pytest.mark.parametrize("way", ["pkg-config", "by hand"])
def test_a_c_program_builds_with_flags(tmp_path, way):
    if way == "pkg-config":
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "rushlight", PKG_CONFIG_PATH=path_of("pkgconfig")))
    else:
        flags = [f"-I{path_of('include')}", f"-L{path_of('lib')}", f"-Wl,-rpath,{path_of('lib')}", "-lrushlight"]
    run("cc", CHECKOUT / "examples/run.c", *flags, "-o", tmp_path / "app")
    assert run(tmp_path / "app", LINEAR).split() == ["5"] * 4


@pytest.mark.parametrize(
    ("language", "example", "library"), [("C", "run.c", "rushlight"), ("CXX", "run.cpp", "shared")]
)
def test_a_program_builds_with_cmake(tmp_path, language, example, library):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app {language})
        find_package(rushlight 0.1 REQUIRED)
        add_executable(app "{CHECKOUT}/examples/{example}")
        target_link_libraries(app PRIVATE rushlight::{library})
    """)
    app = build_with_cmake(tmp_path, tmp_path / "build", f"-Drushlight_DIR={path_of('cmake')}") / "app"
    assert run(app, LINEAR).split() == ["5"] * 4


@pytest.mark.parametrize("call", ["export(None, ())", "text.export('gpt2')"])
def test_export_names_the_extra(python, call):
    script = f"""
import rushlight
try:
    rushlight.{call}
except rushlight.ExportError as error:
    print(error)
"""
    assert "`export` extra" in python("-c", script)
