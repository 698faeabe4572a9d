"""From PyTorch's functional program to a graph that stands alone, as `ir.nodes` describes it."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from rushlight.errors import ExportError
from rushlight.exir.capture.substitutes import scaling
from rushlight.exir.ir.editing import all_arguments, insert, insert_permute, insert_size
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import (
    Facts,
    State,
    TensorKey,
    args_of,
    aten,
    blocks_in,
    calls,
    constant_of,
    origin_of,
    placeholders,
    results,
    set_results,
    tensor_key,
    tensor_type,
)
from rushlight.exir.ir.origin import read_origin, user_path
from rushlight.exir.ir.paths import READ
from rushlight.exir.ir.types import NumberType, type_of_value

higher_order = torch.ops.higher_order

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_WRITES_WEIGHT = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def _weight(exported: ExportedProgram, name: str | None) -> torch.Tensor:
    assert name is not None
    tensor: Any = exported.state_dict[name] if name in exported.state_dict else exported.constants[name]
    if type(tensor.data) is not torch.Tensor or tensor.layout is not torch.strided or tensor.is_quantized:
        raise ExportError(
            f"{user_path(name)} is a {tensor.layout} {type(tensor).__name__}; weights must be plain and dense"
        )
    return tensor.detach()  # type: ignore[no-any-return]


def changing_weights(programs: Collection[ExportedProgram], carried: Collection[TensorKey]) -> set[TensorKey]:
    """The weights that a file's methods write or train, and so can't take for constants.

    One of the `carried` that nothing reads is a mere record of the last run, such as a map of attention.
    """
    kinds = (*_WRITES_WEIGHT, OutputKind.GRADIENT_TO_PARAMETER)
    written: set[TensorKey] = set()
    read = set()
    for exported in programs:
        outputs = exported.graph_signature.output_specs
        written |= {tensor_key(_weight(exported, spec.target)) for spec in outputs if spec.kind in kinds}
        for node, spec in zip(placeholders(exported.graph), exported.graph_signature.input_specs, strict=True):
            if any(user.target is not aten.copy.default or user.args[1] is node for user in node.users):
                read.add(_key(exported, spec))
    return written - (set(carried) - read)


def multiplied_weights(exported: ExportedProgram) -> set[TensorKey | None]:
    """Those of its linear layers, before it is decomposed."""
    pairs = zip(placeholders(exported.graph), exported.graph_signature.input_specs, strict=True)
    weights = {node.args[1] for node in calls(exported.graph, aten.linear.default)}
    return {_key(exported, spec) for node, spec in pairs if node in weights}


def lift(exported: ExportedProgram, changing: Collection[TensorKey], tied: Collection[TensorKey | None]) -> Method:
    graph = fx.Graph()
    specs = dict(zip(placeholders(exported.graph), exported.graph_signature.input_specs, strict=True))
    values = {node: _placeholder(graph, node) for node, spec in specs.items() if spec.kind is InputKind.USER_INPUT}
    by_name = {spec.arg.name: values[node] for node, spec in specs.items() if node in values}
    outputs = exported.graph_signature.output_specs
    weights: dict[TensorKey, fx.Node] = {}
    # State comes first, since placeholders lead a graph.
    for node, spec in sorted(specs.items(), key=lambda item: _key(exported, item[1]) not in changing):
        if spec.kind in _WEIGHTS and (node.users or any(output.target == spec.target for output in outputs)):
            key = tensor_key(_weight(exported, spec.target))
            if key not in weights:
                weights[key] = _lift_weight(graph, node, str(spec.target), _weight(exported, spec.target), changing)
                Facts(weights[key]).is_tied = key in tied
            values[node] = by_name[str(spec.target)] = weights[key]
        elif node not in values and node.users:
            raise ExportError(f"the model uses {spec.target or node.name}, which is not a tensor ({spec.kind.name})")
    _copy_body(exported.graph_module, graph, values)

    pairs = list(zip(outputs, results(graph), strict=True))
    gradients = _by_placeholder([p for p in pairs if p[0].kind is OutputKind.GRADIENT_TO_PARAMETER], by_name, graph)
    writes = [pair for pair in pairs if pair[0].kind in (*_WRITES_WEIGHT, OutputKind.USER_INPUT_MUTATION)]
    written = _by_placeholder([p for p in writes if by_name[str(p[0].target)].op == "placeholder"], by_name, graph)
    own = [value for spec, value in pairs if spec.kind is OutputKind.USER_OUTPUT]
    set_results(graph, [*own, *gradients.values(), *written.values()])
    return Method(graph, exported.call_spec.out_spec, list(written), list(gradients))


def _key(exported: ExportedProgram, spec: InputSpec) -> TensorKey | None:
    return tensor_key(_weight(exported, spec.target)) if spec.kind in _WEIGHTS else None


def _by_placeholder(pairs: list[tuple[Any, Any]], by_name: dict[str, fx.Node], graph: fx.Graph) -> dict[int, Any]:
    indices = {node: index for index, node in enumerate(placeholders(graph))}
    values: dict[int, Any] = {}
    for spec, value in pairs:
        if values.setdefault(indices[by_name[spec.target]], value) is not value:
            raise ExportError(f"the model changes one tensor under two names, one of them {user_path(spec.target)}")
    return values


def _placeholder(graph: fx.Graph, original: fx.Node) -> fx.Node:
    node = graph.placeholder(original.name)
    Facts(node).type = type_of_value(original.meta.get("val"))
    return node


def _lift_weight(
    graph: fx.Graph, original: fx.Node, path: str, tensor: torch.Tensor, changing: Collection[TensorKey]
) -> fx.Node:
    key, name = tensor_key(tensor), user_path(path)
    if any(other[0] == key[0] and other != key and _overlap(other, key) for other in changing):
        raise ExportError(f"{name} shares memory with a tensor that the model changes: give it its own, with .clone()")
    if key in changing:
        node = _placeholder(graph, original)
        Facts(node).state = State(name, tensor)
    else:
        node = graph.create_node("get_attr", "constant", name=original.name)
        Facts(node).type, Facts(node).constant, Facts(node).name = type_of_value(tensor), tensor, name
    Facts(node).origin = read_origin(next(iter(original.users), original))
    return node


def _overlap(*keys: TensorKey) -> bool:
    starts, ends = zip(*map(_byte_span, keys), strict=True)
    return bool(max(starts) < min(ends))


def _byte_span(key: Any) -> tuple[int, int]:
    _, offset, shape, strides, dtype = key
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return offset * dtype.itemsize, (last + 1) * dtype.itemsize


def _copy_body(module: fx.GraphModule, graph: fx.Graph, values: dict[fx.Node, fx.Node]) -> None:
    for node in module.graph.nodes:
        if node.op == "output":
            outputs = fx.node.map_arg(node.args, values.__getitem__)[0]
            graph.output(list(outputs) if isinstance(outputs, tuple | list) else [outputs])
        elif node.op == "get_attr":
            attribute = operator.attrgetter(str(node.target))(module)
            values[node] = graph.create_node("get_attr", "block", name=node.name)
            Facts(values[node]).type = type_of_value(attribute)
            if isinstance(attribute, fx.GraphModule):
                Facts(values[node]).block = _lift_block(attribute)
            elif isinstance(attribute, torch.Tensor):
                Facts(values[node]).constant = attribute.detach()
        elif node.op == "call_function":
            values[node] = _copy_call(node, graph, values)


def _lift_block(module: fx.GraphModule) -> fx.Graph:
    block = fx.Graph()
    _copy_body(module, block, {node: _placeholder(block, node) for node in placeholders(module.graph)})
    return block


def _copy_call(node: fx.Node, graph: fx.Graph, values: dict[fx.Node, fx.Node]) -> fx.Node:
    args: Any = fx.node.map_arg(node.args, values.__getitem__)
    target: Any = node.target
    if target is scaling.resize:
        target, args = scaling.as_aten(*args)
    if isinstance(target, OpOverload):
        args = all_arguments(target, args, fx.node.map_arg(node.kwargs, values.__getitem__))
    elif target is higher_order.map_impl:
        target, args = higher_order.scan, (args[0], [], args[1], args[2])
    copy = graph.create_node("call_function", target, tuple(args), name=node.name)
    Facts(copy).type = type_of_value(node.meta.get("val"))
    Facts(copy).origin = origin_of(args[0]) if target is operator.getitem else read_origin(node)
    if target is aten._local_scalar_dense.default:
        Facts(copy).read = node.meta.get("custom", {}).get(READ)
    if target in (higher_order.cond, higher_order.while_loop, higher_order.scan):
        _move_constants_inside(copy)
    if target is aten.squeeze.dims:
        _require_kept_axes(copy)
    if target is aten.as_strided.default:
        _read_from_storage(copy, node.all_input_nodes[0], values)
    return copy


def _require_kept_axes(node: fx.Node) -> None:
    """Tracing takes a dynamic size for not being 1, and records no such condition."""
    tensor, axes = args_of(node)
    for axis in axes if tensor_type(tensor).rank else ():
        size = insert_size(node, tensor, axis)
        if isinstance(size, fx.Node):
            message = f"axis {axis} has the size 1, so squeeze would drop it, but it was kept at export"
            insert(
                node, None, aten._assert_scalar.default, insert(node, NumberType(bool), operator.ne, size, 1), message
            )


def _read_from_storage(node: fx.Node, original: fx.Node, values: dict[fx.Node, fx.Node]) -> None:
    """as_strided looks at memory, so hand it the elements in the order in which PyTorch would have stored them."""
    _, sizes, strides, offset = args_of(node)
    offset = original.meta["val"].storage_offset() if offset is None else offset
    if isinstance(offset, torch.SymInt):
        raise ExportError(f"as_strided needs an explicit storage_offset on a dynamic view, in {origin_of(node)}")
    while getattr(original.target, "is_view", False) or (
        original.target is operator.getitem and getattr(original.all_input_nodes[0].target, "is_view", False)
    ):
        original = original.all_input_nodes[0]
    whole = original.meta["val"]
    if whole.storage_offset() != 0 or not whole.permute(whole.dim_order()).is_contiguous():
        raise ExportError(f"as_strided would read the memory around a slice; pass a copy of it, in {origin_of(node)}")
    stored = insert_permute(node, values[original], list(whole.dim_order()))
    flat = insert(node, tensor_type(stored).reshaped(tensor_type(stored).numel), aten.view.default, stored, [-1])
    node.args = (flat, sizes, strides, offset)


def _move_constants_inside(node: fx.Node) -> None:
    """A block that holds its weights can have them folded and packed. Operands are a call's last argument."""
    *leading, operands = args_of(node)
    for block in blocks_in(item for item in leading if isinstance(item, fx.Node)):
        nodes = placeholders(block)
        for placeholder, operand in zip(nodes[len(nodes) - len(operands) :], operands, strict=True):
            if constant_of(operand) is not None:
                with block.inserting_after(nodes[-1]):
                    constant = block.create_node("get_attr", "constant")
                constant.meta.update(operand.meta)
                placeholder.replace_all_uses_with(constant)
        for placeholder, operand in zip(nodes[len(nodes) - len(operands) :], operands, strict=True):
            if constant_of(operand) is not None:
                block.erase_node(placeholder)
    node.args = (*leading, [operand for operand in operands if constant_of(operand) is None])
