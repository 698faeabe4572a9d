"""Holds the two implementations of @rules//:defs.bzl together. Their Starlark is also Python, so it is run here."""

import inspect
from pathlib import Path
from unittest.mock import MagicMock

import pytest


def load_macros(tool):
    """The public macros of one defs.bzl, and a mock that records the rules which they call."""
    rules = MagicMock()
    rules.package_name.return_value = "some/folder"
    scope = {"native": rules, "read_root_config": lambda section, key: key}
    scope["load"] = lambda file, *names: scope.update({name: getattr(rules, name) for name in names})
    given = set(scope)
    exec(Path(__file__).with_name(f"{tool}_defs.bzl").read_text(), scope)
    public = {name: value for name, value in scope.items() if name not in given and not name.startswith("_")}
    return {name: value for name, value in public.items() if inspect.isfunction(value)}, rules


def signatures(tool):
    return {name: str(inspect.signature(macro)) for name, macro in load_macros(tool)[0].items()}


def test_both_tools_have_the_same_macros_with_the_same_arguments():
    assert "cxx_library" in signatures("bazel")
    assert signatures("buck2") == signatures("bazel")


@pytest.mark.parametrize("tool", ["bazel", "buck2"])
@pytest.mark.parametrize("name", signatures("bazel"))
def test_every_argument_reaches_a_rule(tool, name):
    macros, rules = load_macros(tool)
    parameters = inspect.signature(macros[name]).parameters
    assert all(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters.values()), "**kwargs would hide a difference"

    def example(parameter):
        text = f"<{parameter}>"
        return (
            {"KEY": text}
            if parameter == "env"
            else text
            if parameter in ("name", "cmd", "main_module", "schema")
            else [text]
        )

    macros[name](**{parameter: example(parameter) for parameter in parameters})
    assert [parameter for parameter in parameters if f"<{parameter}>" not in str(rules.mock_calls)] == []
