"""Holds the two implementations of @rules//:defs.bzl together. Their Starlark is also Python, so it is parsed here."""

import ast
import os
from pathlib import Path

import pytest


def macros(tool):
    module = ast.parse(Path(os.environ["RUSHLIGHT_CHECKOUT"], "tools/rules", tool, "defs.bzl").read_text())
    return {node.name: node for node in module.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}


def signatures(tool):
    return {name: ast.unparse(macro.args) for name, macro in macros(tool).items()}


def test_both_tools_have_the_same_macros_with_the_same_arguments():
    assert "cxx_library" in signatures("bazel")
    assert signatures("buck2") == signatures("bazel")


@pytest.mark.parametrize("tool", ["bazel", "buck2"])
@pytest.mark.parametrize("name", macros("bazel"))
def test_every_argument_is_used(tool, name):
    macro = macros(tool)[name]
    assert not macro.args.kwarg, "**kwargs would hide a difference"
    used = {node.id for node in ast.walk(macro) if isinstance(node, ast.Name)}
    assert {parameter.arg for parameter in macro.args.args} <= used
