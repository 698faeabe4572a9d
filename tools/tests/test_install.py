"""Installs rushlight as a user would, from $SOURCE (wheel, sdist or git), into a new environment without torch."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from rushlight.tools.tests.checkout import clone, run


def requirement_for(source, checkout, variables):
    if source == "git":
        return f"git+{checkout.as_uri()}"
    run(sys.executable, "-m", "build", f"--{source}", cwd=checkout, **variables)
    (archive,) = (checkout / "dist").iterdir()
    return archive


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "a folder"
    checkout = clone(folder / "checkout")
    interpreter = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", folder / "venv")
    # A user has not run tools/dev setup, whose FlatBuffers and Highway the build would otherwise take.
    variables = {"XDG_CACHE_HOME": folder / "cache"}
    requirement = requirement_for(os.environ["SOURCE"], checkout, variables)
    run(interpreter, "-m", "pip", "install", requirement, **variables)
    shutil.rmtree(checkout)
    return lambda *arguments: run(interpreter, *arguments, cwd=folder)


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
    assert {name.suffix for name in files} <= {".css", ".html", ".js", ".py", ".pyc", ".pyi", ".so", ".txt", ".typed"}
    assert [name for name in files if {"tests", "test_models"} & set(name.parts)] == []
    assert sum(path.stat().st_size for path in files.values()) < 15e6


def test_the_extension_is_stripped_and_needs_only_the_systems_libraries(files):
    (extension,) = (path for name, path in files.items() if name.suffix == ".so")
    assert ".symtab" not in run("readelf", "--sections", extension)
    libraries = run("readelf", "--dynamic", extension)
    assert [word for word in ("hwy", "flatbuffers", "RPATH", "RUNPATH") if word in libraries] == []


def test_it_runs_a_file(python):
    script = """
import sys, numpy, rushlight
x = numpy.array([[1, 2], [3, 4]], numpy.float32)
print(rushlight.load(sys.argv[1]).run("forward", [x])[0].tolist())
"""
    program = Path(os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"]).absolute()
    assert json.loads(python("-c", script, program)) == [[5, 8], [11, 14]]


def test_the_command_line_works(python):
    command = Path(python("-c", "import sys; print(sys.executable)").strip()).with_name("rushlight")
    assert "forward" in run(command, "inspect", Path(os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"]).absolute())


def test_export_names_the_extra(python):
    script = """
import rushlight
try:
    rushlight.export(None, ())
except rushlight.ExportError as error:
    print(error)
"""
    assert "`export` extra" in python("-c", script)
