"""Finds what a model keeps in Python from run to run, which a file would not."""

import contextlib
import dataclasses
import fnmatch
import functools
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import torch

from rushlight.errors import ExportError
from rushlight.exir.capture.eager import run_eagerly
from rushlight.exir.capture.holders import Bytes, Memo, holders_of_value, is_dense, is_tensor
from rushlight.exir.capture.oracle import Oracle
from rushlight.exir.capture.reach import Reach, name_at
from rushlight.exir.capture.snapshot import History, applied, with_private_state
from rushlight.exir.capture.substitutes.encoder import without_fast_path
from rushlight.exir.capture.torch_export import grad_mode_for
from rushlight.exir.capture.watching import tensors_in
from rushlight.exir.ir.closeness import is_near
from rushlight.exir.verify.flow import Flow, memory_of
from rushlight.exir.verify.probes import is_unread


def keeps_changing(oracle: Oracle, methods: Sequence[Oracle], ignored: Collection[str]) -> list[str]:
    """What a second, equal run changes again and some method reads. It may only matter after any number of runs."""
    history = oracle.expected.history
    if all(pair is oracle.history.get(key) for key, pair in history.items()):
        return []
    try:
        again = dataclasses.replace(oracle, history=history).run_model().history
    except Exception:  # What the first run left has broken the second.
        history, again = oracle.history, history
    if all(pair is history.get(key) for key, pair in again.items()):
        return []
    names = [name for name in _differences(oracle, history, again) if not _is_ignored(name, ignored)]
    return _read_among(names, oracle, methods, again)


def check_inputs_are_forgotten(methods: Sequence[Oracle], ignored: Collection[str]) -> None:
    """Refuse what a run made of its inputs and a later one reads, where the file would not. No values can hide this."""
    carried = {method.graph._model: _carried_paths(method.graph._model, methods) for method in methods}
    names: set[str] = set()
    read_afresh, read_later = [], [set[str]() for _ in methods]
    for first in methods:
        flow, history = Flow(), History()
        read_afresh.append(_follow(first, flow, history, carried[first.graph._model]) & carried[first.graph._model])
        names.update(_read_among(_holding(flow.numbers, first, history), first, methods, history))
        for method, read in zip(methods, read_later, strict=True):
            read |= _follow(method, flow, dict(history), carried[method.graph._model])
    # Even of the file's own state, a graph reads only what a first run does.
    names.update(name_at(path) for old, new in zip(read_afresh, read_later, strict=True) for path in new - old)
    if refused := sorted(name for name in names if not _is_ignored(name, ignored)):
        raise ExportError(
            f"the model reads what earlier runs left in {', '.join(refused)}, which a file would forget. Hold it in a "
            "tensor that has its shape from the start, such as an nn.Buffer, and treat the first run like the others; "
            f"or, if no result depends on it, pass ignore_state={refused}"
        )


def _follow(method: Oracle, flow: Flow, history: History, carried: Collection[str]) -> set[str]:
    """Run it, and return the paths at which it read state or what came of earlier inputs."""
    with _sandbox(method, history):
        objects = Reach(method.graph._model).objects
        held = {path: value for path, value in objects.items() if is_tensor(value)}
        flow.add([*tensors_in(method.inputs), *(held[path] for path in carried if path in held)])
        flow.watched.clear()
        flow.read = set()
        # State that is also held as a record goes by its own name.
        for path in sorted(held, key=lambda path: path not in carried):
            if flow.varies(held[path]):
                flow.watched.setdefault(memory_of(held[path]), path)
        # What another method cached may be in its way.
        with contextlib.suppress(Exception), flow.following():
            run_eagerly(method.graph, method.inputs)
    return flow.read


def _holding(numbers: Collection[Any], method: Oracle, history: History) -> list[str]:
    """What has changed and now holds one of `numbers`."""
    if not numbers:
        return []
    with applied(history):
        atoms = Reach(method.graph._model).atoms()
    paths = [path for path, atom in atoms.items() if type(atom) in (int, float) and atom in numbers]
    holders = {name for path in paths for name in _prefixes(name_at(path))}
    return [name for name in _differences(method, {}, history) if name in holders]


def _read_among(names: Collection[str], writer: Oracle, methods: Sequence[Oracle], history: History) -> list[str]:
    def are_unread(group: Collection[str]) -> bool:
        for method in [writer, *(other for other in methods if other.graph is not writer.graph)]:
            with _sandbox(writer, dict(history)), _sandbox(method, {}):
                run = functools.partial(run_eagerly, method.graph, method.inputs)
                if not is_unread(writer.graph._model, group, run, is_writer=method is writer):
                    return False
        return True

    return [] if not names or are_unread(names) else [name for name in names if not are_unread([name])]


@contextlib.contextmanager
def _sandbox(method: Oracle, history: History) -> Iterator[None]:
    model = method.graph._model
    with (
        grad_mode_for(model, method.graph._trains),
        with_private_state(model, {}, history),
        without_fast_path(),
        torch.random.fork_rng(devices=[]),
    ):
        yield


def changes_results(oracle: Oracle) -> list[str]:
    """What earlier runs left, if this one would give other results without it."""
    if not oracle.history:
        return []
    fresh = dataclasses.replace(oracle, history={}).expected.values
    is_same = len(fresh) == len(oracle.expected.values) and all(map(is_near, fresh, oracle.expected.values))
    return [] if is_same else _differences(oracle, {}, oracle.history)


def _carried_paths(model: torch.nn.Module, methods: Sequence[Oracle]) -> set[str]:
    paths = Reach(model).tensor_paths()
    keys = [key for item in methods for key in (*(state.key for state in item.method.states), *item.graph._carried)]
    return {path for key in keys for path in paths.get(key, ())}


def _differences(oracle: Oracle, *histories: History) -> list[str]:
    carried = _carried_paths(oracle.graph._model, [oracle])
    written = {key for history in histories for key in history}
    before, after = (_contents(oracle.graph._model, history, written) for history in histories)
    changed = [
        path
        for path in before | after
        if not (path in before and path in after and _is_same(before[path], after[path]))
        and carried.isdisjoint(_prefixes(path))
    ]
    outermost = {path for path in changed if set(changed).isdisjoint(_prefixes(path)[:-1])}
    return sorted(set(map(name_at, outermost)))


def _contents(model: torch.nn.Module, history: History, written: Collection[Hashable]) -> dict[str, Any]:
    with applied(history):
        reach = Reach(model)
        return {path: repr(atom) for path, atom in reach.atoms().items()} | {
            path: _content(value, history, written) for path, value in reach.objects.items()
        }


def _content(value: Any, history: History, written: Collection[Hashable]) -> Any:
    holders = [holder for holder in holders_of_value(value) if not isinstance(holder, Memo)]
    if is_dense(value):
        return value.detach().clone() if Bytes(value.untyped_storage()).key in written else value.detach()
    size = (
        len(value) if type(value).__module__ in ("builtins", "collections") and hasattr(type(value), "__len__") else 0
    )
    # An iterator can't be put back where it was.
    return type(value), size, [history[item.key][1] if item.key in history else item.read() for item in holders]


def _is_same(a: Any, b: Any) -> bool:
    return is_near(a, b) if isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor) else a == b


def _prefixes(path: str) -> list[str]:
    return [path[: match.start()] for match in re.finditer(r"[.\[]|$", path)]


def _is_ignored(name: str, patterns: Collection[str]) -> bool:
    return any(part == glob or fnmatch.fnmatchcase(part, glob) for part in _prefixes(name) for glob in patterns)
