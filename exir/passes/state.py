"""Puts the writes back into a functional graph: to buffers, and to inputs that the model changes."""

from typing import Any

from torch import fx

from rushlight.exir.backends.kernels import is_view
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.editing import insert, insert_copy
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import args_of, aten, is_call, origin_of, placeholders, results, set_results, type_of

_VIEW_OF_SCATTER: dict[object, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
_UPDATES = (aten.index_put.default, *_VIEW_OF_SCATTER)


def write_back(method: Method, target: Target) -> None:
    """Afterwards the results are those of the file: changed inputs, outputs, gradients and trained parameters."""
    graph, output = method.graph, method.graph.output_node()
    slots = placeholders(graph)
    written = [slots[index] for index in method.written]
    count = len(results(graph)) - len(written)
    if target.strided:
        for index, slot in enumerate(written):
            _update_in_place(slot, results(graph)[count + index], target)
    values = results(graph)
    writes = {slot: value for slot, value in zip(written, values[count:], strict=True) if value is not slot}

    def safe(value: Any) -> Any:
        """What still looks at old contents needs a copy before they go."""
        return insert_copy(output, value) if isinstance(value, fx.Node) and _base(value, target) in writes else value

    outputs = list(map(safe, values[:count]))
    for slot, value in [(slot, safe(value)) for slot, value in writes.items()]:
        insert(output, type_of(slot), aten.copy_.default, slot, value, origin=origin_of(value))
    changed, trained = ([slots[index] for index in indices] for indices in (method.changed_inputs, method.trainable))
    set_results(graph, [*changed, *outputs, *trained])


def _base(node: fx.Node, target: Target) -> fx.Node:
    while is_view(node, target):
        node = args_of(node)[0]
    return node


def _update_in_place(slot: fx.Node, value: fx.Node, target: Target) -> None:
    """If `value` is `slot` with parts replaced, as a key-value cache is, write just those parts."""
    chain = []
    while is_call(value, *_UPDATES):
        chain.append(value)
        value = args_of(value)[0]
    if value is not slot or any(_is_read_after(args_of(update)[0], update, target) for update in chain):
        return
    for update in reversed(chain):
        for item in update.all_input_nodes:
            if item is not slot and _base(item, target) is slot:
                update.replace_input_with(item, insert_copy(update, item))
        _, *rest = args_of(update)
        if slot in rest:
            rest[rest.index(slot)] = insert_copy(update, slot)
        if update.target is aten.index_put.default:
            insert(update, type_of(slot), aten.index_put_.default, slot, *rest)
        else:
            part = insert(update, type_of(rest[0]), _VIEW_OF_SCATTER[update.target], slot, *rest[1:])
            insert(update, type_of(part), aten.copy_.default, part, rest[0])
        update.replace_all_uses_with(slot)
        update.graph.erase_node(update)


def _is_read_after(node: fx.Node, moment: fx.Node, target: Target) -> bool:
    return any(user > moment or (is_view(user, target) and _is_read_after(user, moment, target)) for user in node.users)
