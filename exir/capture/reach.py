"""Finds all that a model can reach from Python, and so may change: attributes, helper objects, closures and globals."""

import collections
import functools
import queue
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from rushlight.exir.capture.holders import Attributes, Container, Entries, Items, Queued, Scripted, is_a, is_dense
from rushlight.exir.ir.nodes import TensorKey, tensor_key
from rushlight.exir.ir.origin import user_path

_ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic, torch.dtype, *weakref.ProxyTypes)

# In a path, it comes before a name that the user knows by itself: of a variable or a class.
_SCOPE = "\0"
_TABLES = ("_modules", "_parameters", "_buffers")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_BOOKKEEPING = vars(nn.Module()).keys() - {*_HOOKS, "_non_persistent_buffers_set"}
# The objects of these modules are not the model's: logs, files, what other threads use, and the machinery of tracing.
_CLOSED = re.compile(
    r"(logging|_?io|threading|concurrent|multiprocessing|asyncio|unittest|typing|sympy|torch\.(fx|export|jit))\b"
    r"|torch(\.\w+)*\._"
)
_PARTS = {
    types.MethodType: ("__self__", "__func__"),
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}


def name_at(path: str) -> str:
    """What the user would call it."""
    return user_path(path.rpartition(_SCOPE)[2]).lstrip(".")


class Reach:
    """What a model holds at one moment. No tensor is read, so this may be made while torch traces."""

    def __init__(self, model: nn.Module) -> None:
        # Each container with its content, its path, and the pattern that makes a path of a label in it.
        self.containers: list[tuple[Container, dict[Any, Any], str, str]] = []
        self.objects: dict[str, Any] = {}  # By path. A container is entered only by the shortest path to it.
        streams: Any = {"random": random.random, "numpy.random": np.random.rand}
        pending = collections.deque([("", model), *((_SCOPE + name, draw.__self__) for name, draw in streams.items())])
        seen = set()
        while pending:
            path, value = pending.popleft()
            self.objects[path] = value
            if id(value) not in seen:
                seen.add(id(value))
                pending.extend(item for item in self._enter(path, value) if not _is_atom(item[1]))

    def entries(self) -> Iterator[tuple[Container, dict[Any, Any], dict[Any, str]]]:
        """Each container with its content, and the path of each label in it."""
        for holder, content, path, pattern in self.containers:
            yield holder, content, {label: path + _step(pattern, label) for label in content}

    def atoms(self) -> dict[str, Any]:
        """Numbers, strings and the like, by path."""
        found = {
            f"{path}[{index}]": item
            for path, value in self.objects.items()
            if is_a(value, tuple)
            for index, item in enumerate(tuple.__iter__(value))
        }
        for _, content, paths in self.entries():
            found |= {paths[label]: item for label, item in content.items()}
        return {path: item for path, item in found.items() if _is_atom(item)}

    def tensor_paths(self) -> dict[TensorKey, list[str]]:
        paths = collections.defaultdict(list)
        for path, value in self.objects.items():
            if is_dense(value):
                paths[tensor_key(value)].append(path)
        return dict(paths)

    def _enter(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        for holder, pattern in _containers_of(value):
            content = holder.read()
            self.containers.append((holder, content, path, pattern))
            skipped = _BOOKKEEPING if is_a(value, nn.Module) and holder.owner is _dict_of(value) else ()
            for label, item in content.items():
                if not _is_atom(item) and label not in skipped:
                    yield path + _step(pattern, label), item
        if is_a(value, tuple):
            yield from ((f"{path}[{index}]", item) for index, item in enumerate(tuple.__iter__(value)))
        yield from ((f"{path}.{name}", getattr(value, name)) for name in _PARTS.get(type(value), ()))
        if is_a(value, types.FunctionType):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            yield from ((f"{path}{_SCOPE}{name}", cell) for name, cell in cells)
        for kind in value.__mro__[1:] if is_a(value, type) else type(value).__mro__:
            if _is_the_users(kind.__module__):
                yield f"{path}{_SCOPE}{kind.__name__}", kind


def _is_atom(value: object) -> bool:
    return is_a(value, _ATOMS)


def _step(pattern: str, label: Any) -> str:
    is_printable = all(map(_is_atom, label if is_a(label, tuple) else [label]))
    return pattern.format(label if is_printable else id(label))


def _containers_of(value: Any) -> Iterator[tuple[Container, str]]:
    if is_a(value, dict):
        yield Entries(value), "[{!r}]"
    elif is_a(value, list | set | collections.deque):
        yield Items(value), "[{}]"
    elif type(value) is queue.SimpleQueue:
        yield Queued(value), "[{}]"
    elif is_a(value, torch.jit._script.RecursiveScriptModule):
        yield Scripted(value), ".{}"
        return
    elif is_a(value, types.CellType):
        yield Attributes(value, ("cell_contents",)), ""
    elif is_a(value, type):
        if _is_the_users(value.__module__):
            yield Attributes(value), ".{}"
        return
    elif is_a(value, types.FunctionType) and _is_the_users(value.__globals__.get("__name__")):
        names = _names_in(value.__code__)
        yield Entries(value.__globals__, names), _SCOPE + "{}"
        for name in names:
            module: Any = value.__globals__.get(name)
            if is_a(module, types.ModuleType) and _is_the_users(vars(module).get("__name__")):
                yield Entries(vars(module), names), f"{_SCOPE}{name}.{{}}"
    own = _dict_of(value)
    if _is_open(value, own or {}):
        tables = [own.get(name) for name in _TABLES] if own and is_a(value, nn.Module) else []
        for table in [own, *tables]:
            if is_a(table, dict) and table is not value:
                yield Entries(table), ".{}"
        if slots := _slots_of(type(value)):
            yield Attributes(value, slots), ".{}"


def _dict_of(value: Any) -> dict[str, Any] | None:
    """Without a call of the object's own `__getattr__`, which may raise anything."""
    base: Any = threading.local if is_a(value, threading.local) else object
    try:
        own = base.__getattribute__(value, "__dict__")
    except Exception:
        return None
    return own if is_a(own, dict) else None


def _is_open(value: Any, own: dict[str, Any]) -> bool:
    """Whether its attributes count as the model's. Those of a library's object that runs a thread do not."""
    module = str(type(value).__module__)
    if is_a(value, torch.Tensor):
        return is_dense(value)
    if is_a(value, (types.ModuleType, Reach)):
        return False
    if is_a(value, nn.Module) or _is_the_users(module):
        return True
    return not _CLOSED.match(module) and not any(is_a(item, threading.Thread) for item in dict.values(own))


def _is_built_in(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names | {"torch"}


@functools.cache
def _is_the_users(module: str | None) -> bool:
    """Whether a Python module is the user's own code, as opposed to an installed library's."""
    if not isinstance(module, str) or _is_built_in(module):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not re.search(r"(site|dist)-packages", file)


def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = [name for item in code.co_consts if isinstance(item, types.CodeType) for name in _names_in(item)]
    return tuple(dict.fromkeys([*code.co_names, *nested]))


def _slots_of(kind: type) -> tuple[str, ...]:
    slotted = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return tuple(
        name for base in slotted for name, item in vars(base).items() if isinstance(item, types.MemberDescriptorType)
    )
