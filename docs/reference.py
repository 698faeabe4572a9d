"""Writes the two API references, from the docstrings and from the C headers: `tools/dev python docs/reference.py`."""

import enum
import functools
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

MODULES = [
    "rushlight",
    "rushlight.runtime",
    "rushlight.runtime.ops",
    "rushlight.tasks",
    "rushlight.text",
    "rushlight.exir",
    "rushlight.exir.backends.partition",
    "rushlight.exir.backends.xnnpack",
    "rushlight.sdk.bundled",
    "rushlight.sdk.inspector",
    "rushlight.sdk.size",
    "rushlight.sdk.etdump.serialize",
    "rushlight.sdk.etdump.schema",
]
C_HEADERS = ["rushlight.h", "chat.h"]
# Users get these from functions, and never construct them.
RESULTS = {"CacheUsage", "Generation", "Graph", "LanguageModel", "Logprob", "Module", "Program", "Task"}
RESULTS |= {"Segment", "Transcript"}
_NOTICE = "<!-- docs/reference.py writes this page. -->"


def public_names(module: ModuleType) -> list[str]:
    # That one is left out of `__all__`, since it needs torch.
    return [*module.__all__, *["export"] * (module.__name__ == "rushlight.text")]


def signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    public = [p.replace(annotation=p.empty) for p in parameters if p.name != "self" and not p.name.startswith("_")]
    return str(inspect.Signature(public))


def _call(name: str, value: Any) -> str:
    is_callable = callable(value) and value.__name__ not in RESULTS
    if not is_callable or (inspect.isclass(value) and issubclass(value, BaseException | enum.Enum)):
        return name
    return name + signature(value)


def _text(value: Any) -> str:
    """A dataclass with no docstring is given its signature as one."""
    text = inspect.cleandoc(value.__doc__ or "")
    text = "" if text.startswith(f"{getattr(value, '__name__', '')}(") else text
    items = text.replace("Args:\n", "").replace("\n        ", "\n  ")
    return re.sub(r"^    (\w+):", r"- `\1`:", items, flags=re.MULTILINE)


def _members(cls: type) -> Iterator[str]:
    """Methods and properties, but for those that only override what a base class explains."""
    for name, member in vars(cls).items():
        is_public = name == "__call__" or not name.startswith("_")
        if is_public and isinstance(member, FunctionType | property | functools.cached_property) and member.__doc__:
            yield f"#### `{_call(f'{cls.__name__}.{name}', member)}`"
            yield _text(member)


def python_page() -> str:
    parts, seen = ["# Python API", _NOTICE], set()
    for module in map(importlib.import_module, MODULES):
        parts += [f"## `{module.__name__}`", _text(module)]
        for name in sorted(public_names(module), key=str.lower):
            value = getattr(module, name)
            if id(value) not in seen and callable(value):
                seen.add(id(value))
                parts += [f"### `{_call(name, value)}`", _text(value)]
                parts += _members(value) if inspect.isclass(value) else []
    return "\n\n".join(filter(None, parts)) + "\n"


def c_page(folder: Path) -> str:
    """A comment that starts a line becomes text, and the declarations under it a block of code."""
    parts = [
        "# C API",
        _NOTICE,
        "All of `<rushlight/rushlight.h>` and, from [Chats](#chats) on, of `<rushlight/chat.h>`. "
        "[Embedding](embedding.md) shows them in use.",
    ]
    headers = [(folder / name).read_text() for name in C_HEADERS]
    body = "".join(header[header.index("/* ---- ") : header.rindex("#endif")] for header in headers)
    pieces = re.split(r"^/\*(.*?)\*/\n", body, flags=re.DOTALL | re.MULTILINE)
    for comment, code in zip(pieces[1::2], pieces[2::2], strict=True):
        text = " ".join(comment.replace("\n *", " ").split())
        parts.append(f"## {text.strip('- ')}" if text.startswith("----") else text)
        code = re.sub(r"RUSHLIGHT_API ([^;]*;)", lambda call: " ".join(call[1].split()), code).strip()
        parts += [f"```c\n{code}\n```"] if code else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    docs = Path(__file__).parent
    (docs / "python.md").write_text(python_page())
    (docs / "c.md").write_text(c_page(docs.parent / "runtime/api"))
