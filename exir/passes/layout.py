"""Chooses each result's order in memory, and copies where a call can't take a tensor as it lies."""

import math

from torch import fx

from rushlight.exir.backends.kernels import is_view
from rushlight.exir.backends.target import KernelLayout, Target
from rushlight.exir.ir.editing import insert_constant, insert_copy
from rushlight.exir.ir.interpreter import has_blocks
from rushlight.exir.ir.nodes import (
    Facts,
    args_of,
    aten,
    changes_argument,
    constant_of,
    dim_order_of,
    is_tensor,
    name_of,
    named_args,
    tensor_type,
)
from rushlight.exir.ir.types import DimOrder
from rushlight.exir.passes.aten_layouts import RESIZINGS, layout_of
from rushlight.exir.passes.concatenations import is_plain_cat
from rushlight.exir.passes.homes import Homes
from rushlight.exir.passes.needs import order_for_readers, order_of_source, takes
from rushlight.exir.passes.strides import dense_strides, is_dense, order_of, same_strides, view_strides


def choose_layouts(graph: fx.Graph, target: Target) -> None:
    _Layouts(target).run(graph)


def _enlarges_an_output(node: fx.Node) -> bool:
    """An output is contiguous, and a resizing changes the order more cheaply in its small input than a copy would."""
    if node.target not in RESIZINGS or any(user.op != "output" for user in node.users):
        return False
    before, after = (math.prod(tensor_type(images).shape[2:]) for images in (args_of(node)[0], node))
    return isinstance(before, int) and isinstance(after, int) and after >= 4 * before


class _Layouts:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.copies: dict[tuple[fx.Node, DimOrder], fx.Node] = {}
        self.homes = Homes(target)

    def run(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            if node.op != "output" and is_tensor(node):
                self._place(node)
            if (layout := layout_of(node, self.target)) and layout.dense:
                self._follow(node, layout)
            elif layout and layout.by_rows:
                self._make_rows(node, layout)
            if node.op == "output" or (has_blocks(node) and not Facts(node).backend):
                for item in filter(is_tensor, node.all_input_nodes):
                    node.replace_input_with(item, self._plain(item, node))
            if is_plain_cat(node):
                self.homes.complete(node)
            if changes_argument(node):
                self.copies.clear()

    def _follow(self, node: fx.Node, layout: KernelLayout) -> None:
        for index, (name, value) in enumerate(named_args(node).items()):
            if not is_tensor(value) or takes(layout, name, value, Facts(value).strides):
                continue
            type_ = tensor_type(value)
            if name != "residual" or not same_strides(type_.shape, Facts(value).strides, Facts(node).strides):
                node.update_arg(index, self._dense(value, layout.order_of(name) or type_.contiguous, node))

    def _make_rows(self, node: fx.Node, layout: KernelLayout) -> None:
        """A position bias comes from its table with the heads innermost, and all layers can share one copy."""
        for index, (name, value) in enumerate(named_args(node).items()):
            if name in layout.by_rows and is_tensor(value) and constant_of(value) is None and self._spreads(value):
                type_, strides = tensor_type(value), Facts(value).strides
                if strides and strides[-1] != 1 and type_.shape[-1] != 1:
                    node.update_arg(index, self._dense(value, type_.contiguous, node))

    def _place(self, node: fx.Node) -> None:
        if is_view(node, self.target):
            source = args_of(node)[0]
            if node.target is aten.view.default and view_strides(node, Facts(source).strides) is None:
                source = self._dense(source, self._order_to_reshape(node, source), node)
                node.update_arg(0, source)
            Facts(node).strides = view_strides(node, Facts(source).strides)
        elif Facts(node).strides is None:  # A concatenation may have been laid out for its parts.
            Facts(node).dim_order = self._order(node)
            self.homes.settle(node)

    def _order_to_reshape(self, view: fx.Node, source: fx.Node) -> DimOrder:
        """One that spares the view's readers a second copy, if the first can keep the innermost axis."""
        wanted = order_of_source(view, order_for_readers(view, self.target))
        own = order_of(tensor_type(source).shape, Facts(source).strides)
        return wanted if wanted and own and wanted[-1] == own[-1] else tensor_type(source).contiguous

    def _order(self, node: fx.Node) -> DimOrder | None:
        layout = layout_of(node, self.target)
        if order := (layout and layout.order) or Facts(node).dim_order:
            return order
        if not (self.target.strided and layout and layout.follows_input) or _enlarges_an_output(node):
            return None
        wanted = order_for_readers(node, self.target) if node.target is aten.cat.default else None
        return wanted or self._order_of_inputs(node)

    def _record_dense(self, node: fx.Node) -> fx.Node:
        Facts(node).strides = dense_strides(tensor_type(node).shape, dim_order_of(node))
        return node

    def _order_of_inputs(self, node: fx.Node) -> DimOrder | None:
        rank = tensor_type(node).rank
        inputs = [item for item in node.all_input_nodes if is_tensor(item) and tensor_type(item).rank == rank]
        inputs = [item for item in inputs if constant_of(item) is None and self._spreads(item)]
        # The input that is broadcast least decides.
        leader = min(inputs, key=lambda item: tensor_type(item).shape.count(1), default=None)
        if leader is None or rank < 3:
            return None
        return order_of(tensor_type(leader).shape, Facts(leader).strides)

    def _spreads(self, node: fx.Node) -> bool:
        """Whether its strides are known, and it repeats no element."""
        strides = Facts(node).strides
        return strides is not None and all(
            s != 0 or n == 1 for s, n in zip(strides, tensor_type(node).shape, strict=True)
        )

    def _dense(self, node: fx.Node, order: DimOrder, user: fx.Node) -> fx.Node:
        if is_dense(tensor_type(node).shape, Facts(node).strides, order):
            return node
        if (node, order) not in self.copies:
            constant = constant_of(node)
            copy = insert_copy(user, node) if constant is None else insert_constant(user, constant, name_of(node))
            Facts(copy).dim_order = order
            self.copies[node, order] = self._record_dense(copy)
        return self.copies[node, order]

    def _plain(self, node: fx.Node, user: fx.Node) -> fx.Node:
        """What leaves a block is contiguous, and has memory of its own."""
        if not is_view(node, self.target):
            if dim_order_of(node) == tensor_type(node).contiguous:
                return node
            if is_dense(tensor_type(node).shape, Facts(node).strides, tensor_type(node).contiguous):
                Facts(node).dim_order = None
                return node
        return self._record_dense(insert_copy(user, node))
