"""Gives the model real numbers for what it reads from tensors that depend on no input, as a stride in a buffer.

For those that depend on the sizes of inputs alone, it gives symbols.
"""

import contextlib
import operator
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch._subclasses import FakeTensor, fake_impls
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree

from rushlight.exir.capture.branches import known_sizes
from rushlight.exir.capture.branches.known_sizes import Ratio
from rushlight.exir.ir.nodes import TensorKey, aten, tensor_key


class KnownValues:
    """Follows a graph while it is traced. That graph still has views, and writes through them."""

    def __init__(self, mode: Any, weights: Mapping[Tensor, Tensor], varying: frozenset[TensorKey]) -> None:
        """`weights` has the real tensor for each fake one. Those in `varying` are state."""
        tracer = mode.tracer
        self._mode, self._tracer, self._state = mode, tracer, varying
        slots = [(get_proxy_slot(fake, tracer, None), real) for fake, real in weights.items() if _is_real(real)]
        self._weights = {slot.proxy.node: real for slot, real in slots if slot is not None}
        self._bases: dict[fx.Node, fx.Node] = {}
        self._varying: set[fx.Node] = set()  # Of the bases.
        self._known: set[fx.Node] = set()  # At the time when each was computed.
        self._changed: set[fx.Node] = set()  # The bases that anything writes to.
        self.assumed: set[TensorKey] = set()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Below `item()`, since torch also reads tensors that are given for sizes."""
        original = fake_impls.op_implementations_dict[aten._local_scalar_dense.default]

        def read(*args: Any, **kwargs: Any) -> Any:
            node = next(reversed(self._tracer.graph.nodes))
            is_being_traced = node.target is aten.item.default and "val" not in node.meta
            value = self._value_of(node) if is_being_traced else None
            return original(*args, **kwargs) if value is None else value

        with mock.patch.dict(fake_impls.op_implementations_dict, {aten._local_scalar_dense.default: read}):
            yield

    def _value_of(self, wanted: fx.Node) -> Any:
        for node in self._tracer.graph.nodes:
            if node not in self._bases:
                self._follow(node)
        if wanted not in self._known:
            return self._symbol_of(wanted)
        steps, needed = [], {wanted}
        for node in reversed(self._tracer.graph.nodes):
            if node in needed or any(self._bases[item] in needed for item in _written(node)):
                steps.append(node)
                needed |= {base for item in node.all_input_nodes for base in (item, self._bases[item])}
        with _untraced():
            try:
                value = self._compute(steps[::-1])
            except Exception:  # The file then fails there, if a run comes that far.
                return None
        self.assumed |= {tensor_key(self._weights[node]) for node in steps if node in self._weights}
        return value

    def _symbol_of(self, item: fx.Node) -> Any:
        if item.all_input_nodes[0].meta["val"].dtype.is_floating_point:
            return None
        try:
            number = self._ratio_of(item.args[0]).above
        except known_sizes.UnknownError:
            return None
        if isinstance(number, int):
            return number
        if not number.node.expr.free_symbols:
            return number.node.pytype(number.node.expr)
        # Data may cancel out. Where it does not, this is a read of its own.
        if has_free_unbacked_symbols(number):
            return None
        # The tracer has stepped aside for the call, but must see the arithmetic.
        with self._mode:
            return self._ratio_of(item.args[0]).above

    def _ratio_of(self, value: Any) -> Ratio:
        if not isinstance(value, fx.Node):
            return known_sizes.as_ratio(value)
        if not isinstance(value.meta.get("val"), Tensor):
            return known_sizes.as_ratio(value.meta.get("val"))
        if self._bases[value] in self._changed:
            raise known_sizes.UnknownError
        if value in self._known and not value.meta["val"].ndim:
            constant = self._value_of(value)
            with _untraced():
                return known_sizes.as_ratio(None if constant is None else constant.item())
        reads = [user.meta.get("val") for user in value.users if user.target is aten.item.default]
        if not value.meta["val"].ndim and reads and isinstance(reads[0], torch.SymInt):
            return Ratio(reads[0])
        return known_sizes.value_of(value, self._ratio_of)

    def _follow(self, node: fx.Node) -> None:
        is_view = node.target is operator.getitem or any(item.alias_info for item in _schema_of(node, "returns"))
        self._bases[node] = self._bases[node.all_input_nodes[0]] if is_view and node.all_input_nodes else node
        attribute: Any = getattr(self._tracer.root, str(node.target), None) if node.op == "get_attr" else None
        if _is_real(attribute):
            self._weights[node] = attribute
        if node in self._weights:
            is_known = tensor_key(self._weights[node]) not in self._state
        else:
            is_pure = isinstance(node.target, OpOverload) and torch.Tag.nondeterministic_seeded not in node.target.tags
            is_known = (is_pure or node.target is operator.getitem) and all(
                item in self._known and self._bases[item] not in self._varying for item in node.all_input_nodes
            )
        bases = [self._bases[item] for item in _written(node)]
        self._changed.update(bases)
        if is_known and not any(base in self._weights for base in bases):
            self._known.add(node)
        else:
            self._varying.update(bases)

    def _compute(self, steps: list[fx.Node]) -> Any:
        values: dict[fx.Node, Any] = {}
        for node in steps:
            if node in self._weights:
                values[node] = self._weights[node]
                continue
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
            traced = node.meta.get("val")
            if isinstance(traced, Tensor) and traced.dtype != values[node].dtype:  # As under autocast.
                return None
        return values[steps[-1]]


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    with disable_proxy_modes_tracing(), unset_fake_temporarily(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def _is_real(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, FakeTensor) and value.layout is torch.strided


def _schema_of(node: fx.Node, part: str) -> list[Any]:
    return getattr(node.target._schema, part) if isinstance(node.target, OpOverload) else []


def _written(node: fx.Node) -> list[fx.Node]:
    values = [
        node.args[index] if index < len(node.args) else node.kwargs.get(argument.name)
        for index, argument in enumerate(_schema_of(node, "arguments"))
        if argument.alias_info and argument.alias_info.is_write
    ]
    return [value for value in pytree.tree_leaves(values) if isinstance(value, fx.Node)]
