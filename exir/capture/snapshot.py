"""Puts a model back as it was, whatever a run or a trace did to it."""

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from rushlight.exir.capture.holders import Bytes, Data, Holder, RequiresGrad, holders_of_value, is_costly, is_dense
from rushlight.exir.capture.reach import Reach
from rushlight.exir.capture.watching import Watcher, written_by
from rushlight.exir.ir import zero_pages
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.nodes import TensorKey

# What earlier runs left in a model, apart from the state that its file has: each holder with its new content.
History = dict[Hashable, tuple[Holder, Any]]


@contextlib.contextmanager
def applied(history: History) -> Iterator[None]:
    originals = [(holder, holder.read()) for holder, _ in history.values()]
    try:
        for holder, content in history.values():
            holder.write(content)
        yield
    finally:
        for holder, content in reversed(originals):
            holder.write(content)


class _CopyOnWrite(Watcher):
    def __init__(self, uncopied: Collection[Hashable], saved: History) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.uncopied, self.saved = uncopied, saved

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for tensor in filter(is_dense, written_by(operator, args, kwargs)):
            holder = Bytes(tensor.untyped_storage())
            if holder.key in self.uncopied and holder.key not in self.saved:
                self.saved[holder.key] = holder, holder.read()
        return operator(*args, **kwargs)


@contextlib.contextmanager
def _undoing_changes(reach: Reach, skipped: Collection[Hashable], history: History) -> Iterator[None]:
    saved: History = {holder.key: (holder, content) for holder, content, *_ in reach.containers}
    for value in reach.objects.values():
        for holder in [RequiresGrad(value)] if id(value) in skipped else holders_of_value(value):
            if holder.key not in saved:
                saved[holder.key] = holder, holder.read()
    costly = [
        value.untyped_storage() for value in reach.objects.values() if is_costly(value) and id(value) not in skipped
    ]
    try:
        with _CopyOnWrite({Bytes(item).key for item in costly}, saved) if costly else contextlib.nullcontext():
            yield
    finally:
        changed = {key: pair for key, pair in saved.items() if not pair[0].holds(pair[1])}
        history |= {key: (holder, holder.read()) for key, (holder, _) in changed.items()}
        for holder, content in changed.values():
            holder.write(content)


@contextlib.contextmanager
def with_private_state(
    model: nn.Module, state: Mapping[TensorKey, torch.Tensor], history: History | None = None
) -> Iterator[Callable[[], dict[TensorKey, torch.Tensor]]]:
    """Put copies of `state` in the model, and afterwards undo all that changed. Yields a reader of those copies.

    The model starts with the changes in `history`, to which the new ones are added.
    """
    history = {} if history is None else history
    reach = Reach(model)
    paths = {key: places for key, places in reach.tensor_paths().items() if key in state} if state else {}

    def read() -> dict[TensorKey, torch.Tensor]:
        objects = Reach(model).objects if paths else {}
        return {key: objects[path].detach() for key, (path, *_) in paths.items() if is_dense(objects.get(path))}

    with applied(history):
        reach = Reach(model) if history else reach
        swaps: History = {}
        for key, places in paths.items():
            tensors = [reach.objects[path] for path in places if is_dense(reach.objects.get(path))]
            with torch.inference_mode(any(tensor.is_inference() for tensor in tensors)):
                copy = zero_pages.copy_of(state[key])
            trim_heap()
            swaps |= {id(tensor): (Data(tensor), copy) for tensor in tensors}
        with applied(swaps), _undoing_changes(reach, swaps.keys(), history):
            yield read
