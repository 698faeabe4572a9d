"""Finds results a home in the concatenation that they are bound for, so that their kernels write straight into it.

A concatenation is laid out before its first part is computed, so all its sizes must be fixed.
"""

import itertools
from collections.abc import Iterator

from torch import fx

from rushlight.exir.backends.kernels import is_view
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.editing import insert_copy
from rushlight.exir.ir.interpreter import has_blocks
from rushlight.exir.ir.nodes import (
    Facts,
    Home,
    args_of,
    aten,
    changes_argument,
    dim_order_of,
    is_call,
    named_args,
    tensor_type,
    type_of,
)
from rushlight.exir.passes.aten_layouts import layout_of
from rushlight.exir.passes.concatenations import is_plain_cat, part_home
from rushlight.exir.passes.needs import order_for_readers, takes
from rushlight.exir.passes.strides import (
    REARRANGING_VIEWS,
    Strides,
    dense_strides,
    has_gaps_only,
    is_dense,
    order_of,
    same_strides,
    source_strides,
    undoing,
    view_strides,
)

# A cache line of floats. Parts that lie in shorter runs would make their readers fetch each other's elements.
_SHORTEST_RUN = 16
# Of concatenations in each other, as an unrolled loop makes them. Each level takes some of Python's stack.
_MOST_NESTED = 64


class Homes:
    """Serves the pass that chooses layouts, which goes through the graph in order."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._nesting = 0

    def settle(self, node: fx.Node) -> None:
        """Gives a result whose order is chosen its strides: those of a home if it finds one, and else dense ones."""
        Facts(node).strides = own = dense_strides(tensor_type(node).shape, dim_order_of(node))
        is_ours = getattr(node.target, "namespace", None) in ("aten", "rushlight") and not changes_argument(node)
        if self._target.strided and is_ours and tensor_type(node).is_static and self._nesting < _MOST_NESTED:
            for route in _routes(node):
                strides = _strides_at_start(route, self._lay_out(route, own))
                if strides and self._can_write(node, strides) and self._suits_readers(node, strides, own):
                    Facts(node).strides = strides
                    _move_in(route)
                    return

    def complete(self, cat: fx.Node) -> None:
        """If some parts are at home in it, copies the others there. It then has no work of its own."""
        parts = list(args_of(cat)[0])
        is_home = [Facts(part).home == part_home(cat, index) for index, part in enumerate(parts)]
        if any(is_home):
            for index in (index for index, known in enumerate(is_home) if not known):
                parts[index] = insert_copy(cat, parts[index])
                Facts(parts[index]).home = part_home(cat, index)
            cat.update_arg(0, parts)

    def _lay_out(self, route: list[fx.Node], strides: Strides | None) -> Strides | None:
        """The concatenation at the end of a route gets the order that a reader needs, or else its first part's."""
        *_, cat = route
        if Facts(cat).strides is None:
            for view in route[1:-1]:
                strides = view_strides(view, strides)
            own = order_of(tensor_type(route[-2]).shape, strides)
            Facts(cat).dim_order = order_for_readers(cat, self._target) or own
            self._nesting += 1
            self.settle(cat)
            self._nesting -= 1
        return Facts(cat).strides

    def _can_write(self, node: fx.Node, strides: Strides) -> bool:
        shape, order, layout = tensor_type(node).shape, dim_order_of(node), layout_of(node, self._target)
        if layout and layout.strided_result:
            return True
        if is_dense(shape, strides, order):
            return layout is not None or order == tensor_type(node).contiguous
        residual = named_args(node).get("residual")
        if (
            residual is not None
            and type_of(residual) == type_of(node)
            and not same_strides(shape, Facts(residual).strides, strides)
        ):
            return False
        return layout is not None and "result" in layout.gaps and has_gaps_only(shape, strides, order)

    def _suits_readers(self, node: fx.Node, strides: Strides | None, own: Strides | None) -> bool:
        """Whether all who could read a value with its `own` strides need no copy of it with the others."""
        return own is None or all(self._suits(user, node, strides, own) for user in node.users)

    def _suits(self, user: fx.Node, node: fx.Node, strides: Strides | None, own: Strides) -> bool:
        if strides is None or user.op == "output" or has_blocks(user):
            return False
        if is_view(user, self._target):
            return self._suits_readers(user, view_strides(user, strides), view_strides(user, own))
        if (layout := layout_of(user, self._target)) is None:
            return True
        # A layer that adds this value to its result may yet find a home with the same strides.
        names = [name for name, value in named_args(user).items() if value is node and name != "residual"]
        return all(takes(layout, name, node, strides) or not takes(layout, name, node, own) for name in names)


def _routes(node: fx.Node) -> Iterator[list[fx.Node]]:
    """Each starts at the node, and leads through views of all its elements to a concatenation."""
    for user in node.users:
        # An output may be written into the caller's array, whose address is not known at load.
        if is_plain_cat(user) and not any(reader.op == "output" for reader in user.users):
            yield [node, user]
        elif is_call(user, *REARRANGING_VIEWS):
            yield from ([node, *rest] for rest in _routes(user))


def _strides_at_start(route: list[fx.Node], strides: Strides | None) -> Strides | None:
    """Given those of the concatenation. None if the part can't lie there."""
    if strides is None or _shortest_run(route[-2], strides) < _SHORTEST_RUN:
        return None
    for view in reversed(route[1:-1]):
        strides = source_strides(view, strides)
    return strides


def _shortest_run(part: fx.Node, strides: Strides) -> int:
    run = 1
    for stride, size in sorted(zip(strides, tensor_type(part).shape, strict=True)):
        run *= int(size) if stride == run else 1
    return run


def _move_in(route: list[fx.Node]) -> None:
    *_, part, cat = route
    Facts(part).home = part_home(cat, args_of(cat)[0].index(part))
    for source, view in itertools.pairwise(route[:-1]):
        if view.target is aten.permute.default:
            Facts(source).home = Home(view, aten.permute.default, (undoing(view),))
        else:
            Facts(source).home = Home(view, aten.view.default, (list(tensor_type(source).shape),))
