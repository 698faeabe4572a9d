"""The lazy names of `rushlight`. Each case starts a new interpreter, since it is about what has been imported."""

import subprocess
import sys

import pytest

import rushlight


def output_of(script):
    return subprocess.check_output([sys.executable, "-S", "-c", script], text=True).strip()


def test_only_export_imports_torch():
    script = """
import sys, rushlight
rushlight.load, rushlight.Module, rushlight.schema, rushlight.sdk
print("torch" in sys.modules)
print(rushlight.export is rushlight.exir.export, "torch" in sys.modules)
"""
    assert output_of(script) == "False\nTrue True"


def test_export_without_torch_names_the_extra():
    script = """
import sys
sys.modules["torch"] = None
from rushlight import *
try:
    export(None, ())
except ExportError as error:
    print(error)
"""
    assert "`export` extra" in output_of(script)


def test_every_public_name_is_listed():
    assert set(rushlight.__all__) <= set(dir(rushlight))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'exprot'"):
        _ = rushlight.exprot
