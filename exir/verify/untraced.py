"""Finds what a model keeps in Python from run to run, which a file would not."""

import dataclasses
import fnmatch
import re
from collections.abc import Collection
from typing import Any

import torch

from rushlight.exir.capture.holders import Data, Memo, holders_of_value, is_dense
from rushlight.exir.capture.oracle import Oracle
from rushlight.exir.capture.reach import Reach, name_at
from rushlight.exir.capture.snapshot import History, applied
from rushlight.exir.ir.closeness import is_near


def keeps_changing(oracle: Oracle, ignored: Collection[str]) -> list[str]:
    """What a second, equal run changes again. That is no cache, and may only matter after any number of runs."""
    history = oracle.expected.history
    if all(pair is oracle.history.get(key) for key, pair in history.items()):
        return []
    try:
        again = dataclasses.replace(oracle, history=history).run_model().history
    except Exception:  # What the first run left has broken the second.
        history, again = oracle.history, history
    if all(pair is history.get(key) for key, pair in again.items()):
        return []
    return [name for name in _differences(oracle, history, again) if not _is_ignored(name, ignored)]


def changes_results(oracle: Oracle) -> list[str]:
    """What earlier runs left, if this one would give other results without it."""
    if not oracle.history:
        return []
    fresh = dataclasses.replace(oracle, history={}).expected.values
    is_same = len(fresh) == len(oracle.expected.values) and all(map(is_near, fresh, oracle.expected.values))
    return [] if is_same else _differences(oracle, {}, oracle.history)


def _differences(oracle: Oracle, *histories: History) -> list[str]:
    paths = Reach(oracle.graph._model).tensor_paths()
    keys = [*(state.key for state in oracle.method.states), *oracle.graph._carried]
    carried = {path for key in keys for path in paths.get(key, ())}
    before, after = (_contents(oracle.graph._model, history) for history in histories)
    changed = [
        path
        for path in before | after
        if path not in carried and not (path in before and path in after and _is_same(before[path], after[path]))
    ]
    outermost = {path for path in changed if set(changed).isdisjoint(_prefixes(path)[:-1])}
    return sorted(set(map(name_at, outermost)))


def _contents(model: torch.nn.Module, history: History) -> dict[str, Any]:
    with applied(history):
        reach = Reach(model)
        return {path: repr(atom) for path, atom in reach.atoms().items()} | {
            path: _content(value, history) for path, value in reach.objects.items()
        }


def _content(value: Any, history: History) -> Any:
    holders = [holder for holder in holders_of_value(value) if not isinstance(holder, Memo)]
    if is_dense(value):
        return value.detach() if isinstance(holders[-1], Data) else value.detach().clone()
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
