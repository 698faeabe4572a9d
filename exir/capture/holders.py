"""The kinds of object that a run of a model may change, each with a way to read it and to put it back."""

import array
import collections
import contextlib
import functools
import gc
import inspect
import itertools
import operator
import pickle
import queue
import random
import types
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from rushlight.exir.ir.nodes import tensor_key

# Larger parameters are too costly to copy for each run, and are copied when an operator is about to write to them.
_MOST_BYTES_COPIED = 2**20
_DEEPEST_ITERATOR = 6


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance` would ask the object for its class, which runs the user's code or meets a dead weak proxy."""
    return issubclass(type(value), kinds)


@dataclass(eq=False)
class Holder:
    owner: Any
    names: tuple[str, ...] | None = None  # The part of it that matters, if not all.

    @property
    def key(self) -> Hashable:
        return type(self).__name__, id(self.owner), self.names

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, content: Any) -> None:
        raise NotImplementedError

    def holds(self, content: Any) -> bool:
        return bool(self.read() == content)


class Container(Holder):
    """Its content is a dict of other objects."""

    def holds(self, content: Any) -> bool:
        now = self.read()
        return [*now] == [*content] and all(map(operator.is_, now.values(), content.values()))


class Entries(Container):
    """Of a dict. A subclass may forbid changes, or act on them, so its own methods are passed by."""

    @property
    def _base(self) -> Any:
        return collections.OrderedDict if is_a(self.owner, collections.OrderedDict) else dict

    def read(self) -> Any:
        if self.names is None:
            return dict(self._base.items(self.owner))
        return {name: self.owner[name] for name in self.names if name in self.owner}

    def write(self, content: Any) -> None:
        for name in self.read():
            self._base.__delitem__(self.owner, name)
        for name, value in content.items():
            self._base.__setitem__(self.owner, name, value)


class Items(Container):
    """Of a list, a deque or a set, whose own methods are passed by too."""

    @property
    def _base(self) -> Any:
        return next(kind for kind in (list, set, collections.deque) if is_a(self.owner, kind))

    def read(self) -> Any:
        return dict(enumerate(self._base.__iter__(self.owner)))

    def write(self, content: Any) -> None:
        self._base.clear(self.owner)
        (set.update if self._base is set else self._base.extend)(self.owner, content.values())


class Queued(Container):
    """Of a `queue.SimpleQueue`, which shows its items only by giving them up."""

    def _drain(self) -> list[Any]:
        items = []
        with contextlib.suppress(queue.Empty):
            while True:
                items.append(self.owner.get_nowait())
        return items

    def read(self) -> Any:
        items = self._drain()
        for item in items:
            self.owner.put(item)
        return dict(enumerate(items))

    def write(self, content: Any) -> None:
        self._drain()
        for item in content.values():
            self.owner.put(item)


class Attributes(Container):
    """Those that are in no dict of the owner's: slots, a closure's cell, or what a class defines."""

    def read(self) -> Any:
        if self.names is None:
            return {name: value for name, value in vars(self.owner).items() if name[:2] != "__" or name == "__call__"}
        content = {}
        for name in self.names:
            with contextlib.suppress(Exception):  # It is empty, or a property hides it.
                content[name] = object.__getattribute__(self.owner, name)
        return content

    def write(self, content: Any) -> None:
        now = self.read()
        base: Any = type if self.names is None else object
        for name in now.keys() - content.keys():
            base.__delattr__(self.owner, name)
        for name, value in content.items():
            if name not in now or now[name] is not value:
                base.__setattr__(self.owner, name, value)


class Scripted(Container):
    """The attributes and parts of a TorchScript module. Each reading makes new copies of its lists and numbers."""

    def read(self) -> Any:
        names = torch._C.ConcreteModuleType.from_jit_type(self.owner._c._type()).get_attributes()  # type: ignore[attr-defined]
        content = {name: self.owner._c.getattr(name) for name in names}
        content = {name: value for name, value in content.items() if not is_a(value, torch._C.ScriptObject)}
        return content | dict(self.owner._modules.items())

    def write(self, content: Any) -> None:
        for name in self._changed(content):
            self.owner._c.setattr(name, content[name])

    def holds(self, content: Any) -> bool:
        return not self._changed(content)

    def _changed(self, content: Any) -> list[str]:
        def marks(value: Any) -> Any:
            return pytree.tree_map(lambda leaf: id(leaf) if is_a(leaf, torch.Tensor) else repr(leaf), value)

        now = self.read()
        return [name for name, old in content.items() if now[name] is not old and marks(now[name]) != marks(old)]


class Data(Holder):
    """The memory that a tensor looks at, which `tensor.data = ...` changes."""

    def read(self) -> Any:
        return self.owner.data

    def write(self, content: Any) -> None:
        self.owner.data = content

    def holds(self, content: Any) -> bool:
        return tensor_key(self.owner) == tensor_key(content)


class RequiresGrad(Holder):
    def read(self) -> Any:
        return self.owner.requires_grad

    def write(self, content: Any) -> None:
        if self.owner.is_leaf and not self.holds(content):
            self.owner.requires_grad = content


class Bytes(Holder):
    """Of a storage, so that it does not matter through which view they are written."""

    def _view(self) -> torch.Tensor:
        return torch.empty(0, dtype=torch.uint8).set_(self.owner)

    def read(self) -> Any:
        return self._view().clone()

    def write(self, content: Any) -> None:
        self._view().resize_as_(content).copy_(content)

    def holds(self, content: Any) -> bool:
        return torch.equal(self._view(), content)


class _Array(Holder):
    def read(self) -> Any:
        return self.owner.tobytes()

    def write(self, content: Any) -> None:
        self.owner[...] = np.frombuffer(content, self.owner.dtype).reshape(self.owner.shape)


class _Buffer(Holder):
    """A `bytearray` or an `array.array`."""

    def read(self) -> Any:
        return self.owner[:]

    def write(self, content: Any) -> None:
        self.owner[:] = content

    def holds(self, content: Any) -> bool:
        return bytes(self.owner) == bytes(content)


class _RandomStream(Holder):
    def read(self) -> Any:
        if isinstance(self.owner, np.random.Generator):
            return pickle.dumps(self.owner.bit_generator.state)
        return pickle.dumps(self.owner.getstate() if isinstance(self.owner, random.Random) else self.owner.get_state())

    def write(self, content: Any) -> None:
        state = pickle.loads(content)
        if isinstance(self.owner, np.random.Generator):
            self.owner.bit_generator.state = state
        else:
            (self.owner.setstate if isinstance(self.owner, random.Random) else self.owner.set_state)(state)


class _Position(Holder):
    """Of an iterator, as far as it shows. There is no way back."""

    def read(self) -> Any:
        return _position(self.owner, _DEEPEST_ITERATOR)

    def write(self, content: Any) -> None:
        pass


def _position(value: Any, depth: int) -> Any:
    """The numbers in an iterator, and in those from which it draws."""
    if type(value) in (int, float, bool):
        return repr(value)
    if type(value) is tuple and depth:
        return [_position(item, depth - 1) for item in value]
    if not is_a(value, Iterator) or not depth:
        return None
    parts = gc.get_referents(value)
    if is_a(value, types.GeneratorType):
        parts += inspect.getgeneratorlocals(value).values()
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        parts.append(operator.length_hint(value))
        if type(value).__module__ in ("builtins", "itertools"):
            parts += value.__reduce__()[1:]
    return repr(value) if type(value) is itertools.count else _position(tuple(parts), depth)


class Memo(Holder):
    """Of `functools.cache`, which would keep a fake tensor. It can be emptied, though not put back."""

    def read(self) -> Any:
        return self.owner.cache_info().misses

    def write(self, content: Any) -> None:
        self.owner.cache_clear()


def is_tensor(value: Any) -> bool:
    """A lazy parameter is none yet, and raises at nearly any question."""
    return is_a(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)  # type: ignore[no-untyped-call, unused-ignore]


def is_dense(value: Any) -> bool:
    if not is_tensor(value):
        return False
    is_plain = type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and value.layout is torch.strided and value.is_cpu and not (value.is_nested or value.is_quantized)


def is_costly(value: Any) -> bool:
    return is_a(value, torch.nn.Parameter) and is_dense(value) and value.untyped_storage().nbytes() > _MOST_BYTES_COPIED


def holders_of_value(value: Any) -> list[Holder]:
    """For an object that holds numbers, not other objects."""
    if is_dense(value):
        return [RequiresGrad(value), Data(value), *([] if is_costly(value) else [Bytes(value.untyped_storage())])]
    if is_a(value, (bytearray, array.array)):
        return [_Buffer(value)]
    if is_a(value, np.ndarray):
        is_copied = value.flags.writeable and not value.dtype.hasobject and not isinstance(value, np.memmap)
        return [_Array(value)] if is_copied else []
    if type(value) in (random.Random, np.random.RandomState, np.random.Generator):
        return [_RandomStream(value)]
    if is_a(value, functools._lru_cache_wrapper):
        return [Memo(value)]
    return [_Position(value)] if is_a(value, Iterator) else []
