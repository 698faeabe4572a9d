"""Respells concatenations with fewer parts, each of which is a whole tensor that can then lie in its place."""

from typing import Any

from torch import fx

from rushlight.exir.ir.editing import bypass, erase, insert
from rushlight.exir.ir.nodes import Facts, Home, args_of, aten, is_call, tensor_type
from rushlight.exir.ir.patterns import call, match, only_if
from rushlight.exir.ir.rules import Rules

join_parts = Rules()


def is_plain_cat(node: object) -> bool:
    """Whether its sizes are fixed, and all its parts have elements, its dtype and its rank."""
    if not isinstance(node, fx.Node) or not is_call(node, aten.cat.default) or not tensor_type(node).is_static:
        return False
    whole, parts = tensor_type(node), map(tensor_type, args_of(node)[0])
    return all(x.is_static and x.numel and (x.dtype, x.rank) == (whole.dtype, whole.rank) for x in parts)


def _axis(cat: fx.Node) -> int:
    return int(args_of(cat)[1] % tensor_type(cat).rank)


def part_home(cat: fx.Node, index: int) -> Home:
    axis = _axis(cat)
    *before, length = (tensor_type(part).shape[axis] for part in args_of(cat)[0][: index + 1])
    return Home(cat, aten.slice.Tensor, (axis, sum(before), sum(before) + length, 1))


def is_assembled(node: fx.Node) -> bool:
    """Whether it is a concatenation whose parts are computed in their places."""
    home = Facts(args_of(node)[0][0]).home if is_call(node, aten.cat.default) else None
    return home is not None and all((own := Facts(part).home) and own.parent is node for part in args_of(node)[0])


_CAT = only_if(call(aten.cat.default, "parts"), is_plain_cat)


@join_parts.on(_CAT)
def _neighbouring_slices(node: fx.Node, parts: list[fx.Node]) -> None:
    """Such as the two halves from `chunk`, which come together again."""
    axis, joined = _axis(node), [parts[0]]
    for part in parts[1:]:
        last, own = _span(joined[-1], axis), _span(part, axis)
        if not (last and own and last[0] is own[0] and last[2] == own[1]):
            joined.append(part)
            continue
        source, start, end = own[0], last[1], own[2]
        shape = tensor_type(source).shape
        type_ = tensor_type(source).reshaped(*shape[:axis], end - start, *shape[axis + 1 :])
        half_way, is_whole = joined[-1], type_.shape == shape
        joined[-1] = source if is_whole else insert(node, type_, aten.slice.Tensor, source, axis, start, end, 1)
        if not half_way.users:
            erase(half_way)
    _set_parts(node, joined)


def _span(part: fx.Node, axis: int) -> tuple[fx.Node, int, int] | None:
    """The source, the start and the end of a slice along that axis."""
    found = match(call(aten.slice.Tensor, "source", "axis", "start", ..., 1), part)
    if not found or found.axis % tensor_type(part).rank != axis or isinstance(found.start, fx.Node):
        return None
    size: Any = tensor_type(found.source).shape[axis]
    if not isinstance(size, int):
        return None
    start = slice(found.start, None).indices(size)[0]
    return found.source, start, start + int(tensor_type(part).shape[axis])


@join_parts.on(_CAT)
def _longer_list(node: fx.Node, parts: list[fx.Node]) -> None:
    """A DenseNet joins a list again each time that it has grown. The last concatenation can hold all the others."""
    for end in range(len(parts) - 1, 1, -1):
        for other in parts[end - 1].users:
            is_alike = other < node and is_plain_cat(other) and _axis(other) == _axis(node)
            if is_alike and _begins(parts[:end], other):
                return _set_parts(node, [other, *parts[end:]])


def _begins(parts: list[fx.Node], cat: fx.Node) -> bool:
    """Whether they are those of `cat`, which may have been respelled."""
    axis = _axis(cat)
    while is_plain_cat(cat) and _axis(cat) == axis:
        cat, *rest = args_of(cat)[0]
        count = len(parts) - len(rest)
        if count < 1 or parts[count:] != rest:
            return False
        parts = parts[:count]
        if parts == [cat]:
            return True
    return False


def _set_parts(cat: fx.Node, parts: list[fx.Node]) -> None:
    before = args_of(cat)[0]
    cat.update_arg(0, parts)
    for part in before:
        if not part.users:
            erase(part)
    if len(parts) == 1:
        bypass(cat, parts[0])
