"""Makes state of the tensors that a model replaces or changes, where torch.export would freeze them."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils import _pytree as pytree

from rushlight.exir.capture.holders import holders_of_value, is_a, is_dense
from rushlight.exir.capture.reach import Reach
from rushlight.exir.capture.snapshot import History, with_private_state
from rushlight.exir.ir.nodes import TensorKey, tensor_key


@contextlib.contextmanager
def carrying(model: nn.Module, buffers_only: bool, left_out: Collection[TensorKey]) -> Iterator[set[TensorKey]]:
    """While the model is traced, `self.h = new` also writes `new` into the old tensor. Yields those that it wrote."""
    real = Reach(model)
    reaches = [real]
    written: set[TensorKey] = set()

    def write_back(_: nn.Module, __: Any, outputs: Any) -> Any:
        before, after = reaches[-1], Reach(model)
        moves = []
        for key, path in _replaced(real, before, after).items():
            # Torch puts a fake in the place of a buffer, and leaves any other tensor where it is.
            if key not in left_out and not (buffers_only and before.objects[path] is real.objects[path]):
                moves.append((before.objects[path], after.objects[path]))
                written.add(key)
        # Torch would copy into a buffer of the root what takes its place, though that be a cache of another shape.
        for name, new in list(model._buffers.items()):
            old = before.objects.get(f".{name}")
            if isinstance(old, Tensor) and new is not None and not can_hold(old, new):
                setattr(model, name, old.clone())
        if not moves:
            return outputs
        with torch.no_grad():
            # These may be the old tensors, or views of them.
            outputs = pytree.tree_map_only(Tensor, Tensor.clone, outputs)
            for old, new in [(old, new.clone()) for old, new in moves]:
                old.copy_(new)
        # Torch repeats the last assignment to a buffer of the root, too late for a value that was another's.
        for name in model._buffers:
            if any(before.objects.get(f".{name}") is old for old, _ in moves):
                setattr(model, name, before.objects[f".{name}"])
        return outputs

    with (
        model.register_forward_pre_hook(lambda *_: reaches.append(Reach(model)), prepend=True),
        model.register_forward_hook(write_back),
    ):
        yield written


def _replaced(real: Reach, before: Reach, after: Reach) -> dict[TensorKey, str]:
    """The tensors that one other of their type has replaced wherever they were held, each with a path."""
    found = {}
    for key, paths in real.tensor_paths().items():
        old: Any = before.objects.get(paths[0])
        new: Any = after.objects.get(paths[0])
        if old is new or not (is_a(old, Tensor) and is_a(new, Tensor)) or isinstance(old, nn.Parameter):
            continue
        if can_hold(old, new) and all(after.objects.get(path) is new for path in paths):
            found[key] = paths[0]
    return found


def set_up_once(model: nn.Module, run: Callable[[], object], replaced: Collection[TensorKey]) -> set[TensorKey]:
    """Those that a second run does not replace or change. The file sets them up afresh in each run."""
    if not replaced:
        return set()
    paths = {key: places[0] for key, places in Reach(model).tensor_paths().items() if key in replaced}
    # Verification reports a model that fails.
    with contextlib.suppress(Exception), with_private_state(model, {}):
        run()
        first = Reach(model).objects
        changes: History = {}
        with with_private_state(model, {}, changes):
            run()
            second = Reach(model).objects
        kept = {key: first[path] for key, path in paths.items() if first[path] is second[path]}
        return {key for key, new in kept.items() if not any(item.key in changes for item in holders_of_value(new))}
    return set()


def can_hold(old: Tensor, new: Tensor) -> bool:
    return old.dtype == new.dtype and old.ndim == new.ndim and statically_known_true(sym_eq(old.shape, new.shape))


def make_buffers_of_attributes(exported: ExportedProgram, model: nn.Module) -> None:
    """Torch takes a tensor that is no buffer for a constant, and refuses to write to it."""
    held = Reach(model).tensor_paths()
    for spec in exported.graph_signature.input_specs:
        tensor: Any = exported.constants[str(spec.target)] if spec.kind is InputKind.CONSTANT_TENSOR else None
        if is_dense(tensor) and tensor_key(tensor) in held and not isinstance(tensor, nn.Parameter):
            spec.kind, spec.persistent = InputKind.BUFFER, False
