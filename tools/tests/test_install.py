"""What a plain install holds, and that it runs."""

import json
import os
from pathlib import Path

import pytest

from rushlight.tools.tests.checkout import run
from rushlight.tools.tests.installing import FOLDER, programs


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


def test_the_command_line_works():
    command = programs("newest") / "rushlight"
    assert "forward" in run(command, "inspect", Path(os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"]).absolute())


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
