"""Pins what programs may rely on. A change to public_surface.txt may need an upgrade step: see docs/promises.md."""

import enum
import importlib
import inspect
import os
import re
from pathlib import Path

import typer

from rushlight.docs.reference import C_HEADERS, MODULES, RESULTS, public_names, signature
from rushlight.sdk.cli.app import app


def class_lines(name, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in cls)
        return
    if issubclass(cls, BaseException):
        yield f"{name} is a {cls.__base__.__name__}"
        return
    yield name + ("" if cls.__name__ in RESULTS else signature(cls))
    for member in sorted({*vars(cls), *inspect.get_annotations(cls)}):
        value = vars(cls).get(member)
        is_argument = cls.__name__ not in RESULTS and member in inspect.signature(cls).parameters
        if (member == "__call__" or not member.startswith("_")) and not is_argument:
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def python_lines():
    seen = {}
    for module in map(importlib.import_module, sorted(MODULES)):
        for item in sorted(public_names(module)):
            name, value = f"{module.__name__}.{item}", getattr(module, item)
            if seen.setdefault(id(value), name) != name:
                yield f"{name} is {seen[id(value)]}"
            elif inspect.isclass(value):
                yield from class_lines(name, value)
            else:
                yield name + (signature(value) if inspect.isfunction(value) else "")


def c_lines():
    headers = "".join(next(Path(os.environ["HEADERS"]).rglob(name)).read_text() for name in C_HEADERS)
    code = re.sub(r"/\*.*?\*/|\\\n", " ", headers[headers.index("#define RUSHLIGHT_MAX_RANK") :], flags=re.DOTALL)
    for declaration in re.findall(
        r"^#define \S+ .*|^(?:typedef|RUSHLIGHT_API)(?:[^;{]|\{[^}]*\})*;", code, re.MULTILINE
    ):
        yield " ".join(declaration.removeprefix("RUSHLIGHT_API").split())


def command_lines():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for parameter in command.params:
            spellings = "/".join([*parameter.opts, *parameter.secondary_opts])
            default = f" = {parameter.default}" if parameter.default else ""
            yield f"$ rushlight {name} {spellings}{' (required)' if parameter.required else default}"


def test_the_surface_is_the_pinned_one():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert [*python_lines(), *c_lines(), *command_lines()] == pinned
