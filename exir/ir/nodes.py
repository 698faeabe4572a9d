"""Reading the fx graphs that passes work on.

Such a graph stands alone, with no module behind it. An operator's node has every argument of its schema, by position.
A `get_attr` node is a constant or a block of control flow. All else that is known of a node is in its `Facts`.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.deferred import Deferred
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.paths import Path, Read
from rushlight.exir.ir.types import DimOrder, Size, TensorType, Type, type_of_value

if TYPE_CHECKING:
    from rushlight.exir.backends.partition import DelegateBackend

aten = torch.ops.aten

TensorKey = tuple[object, ...]


def tensor_key(tensor: torch.Tensor) -> TensorKey:
    """Equal for tied weights. The first item stands for the storage."""
    if isinstance(tensor, Deferred):
        return tuple(map(tensor_key, tensor.parts))
    storage = tensor.untyped_storage()._cdata
    return storage, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype


@dataclass(frozen=True, eq=False)
class State:
    """A buffer or a parameter that keeps its contents from run to run."""

    name: str
    initial: torch.Tensor

    @property
    def key(self) -> TensorKey:
        return tensor_key(self.initial)


@dataclass(frozen=True)
class Home:
    """Where a result is written if it has no memory of its own: into `view(parent, *args)`, of a later node."""

    parent: fx.Node
    view: OpOverload
    args: tuple[Any, ...]


class Facts:
    """A typed view of `node.meta`, which is where partitioners read `type` and `constant`."""

    type: Type = None
    origin: Origin = Origin()
    source: fx.Node | None = None  # The node of the unoptimized graph that has the same value.
    constant: torch.Tensor | None = None
    name: str = ""  # Of a constant, if the model has one for it.
    scale: torch.Tensor | None = None  # What a fusion has multiplied each feature of a constant weight by.
    is_table: bool = False  # Of a constant that folding made, at the price of a larger file.
    is_tied: bool = False  # Of a weight that a linear layer of another method has.
    block: fx.Graph | None = None  # What a control-flow operator or a delegate runs.
    state: State | None = None  # Of a placeholder that outlives a run.
    dim_order: DimOrder | None = None  # Of a result's axes in memory. None is contiguous, or not chosen yet.
    home: Home | None = None  # Chosen with the layouts.
    strides: tuple[Size, ...] | None = None  # Likewise. Those of a view may stay unknown.
    read: Read | None = None  # Of a call that gives the model the number in a tensor.
    path: Path | None = None  # Of the output of a block in which the model's run ends.
    effect: bool = False  # The call is there because it may fail.
    backend: "DelegateBackend | None" = None  # It compiles a delegate's block.
    objection: str | None = None  # Why a rule or a partitioner left the call alone.

    def __init__(self, node: fx.Node) -> None:
        self.__dict__ = node.meta


def type_of(value: object) -> Type:
    """The type of an argument, be it a node or a literal."""
    return Facts(value).type if isinstance(value, fx.Node) else type_of_value(value)


def tensor_type(node: object) -> TensorType:
    type_ = type_of(node)
    assert isinstance(type_, TensorType), f"{node} is not a tensor"
    return type_


def is_tensor(value: object) -> bool:
    return isinstance(type_of(value), TensorType)


def origin_of(node: fx.Node) -> Origin:
    return Facts(node).origin


def constant_of(value: object) -> torch.Tensor | None:
    return Facts(value).constant if isinstance(value, fx.Node) else None


def tensor_of(node: object) -> torch.Tensor:
    constant = constant_of(node)
    assert constant is not None, f"{node} is not a constant"
    return constant


def name_of(value: object) -> str:
    return Facts(value).name if isinstance(value, fx.Node) else ""


def dim_order_of(node: fx.Node) -> DimOrder:
    return Facts(node).dim_order or tensor_type(node).contiguous


def common_origin(nodes: list[fx.Node]) -> Origin:
    """As much of an origin as the nodes share."""
    origins = {origin_of(node) for node in nodes}
    if len(origins) == 1:
        return origins.pop()
    depths = map(set, zip(*(origin.module.split(".") for origin in origins), strict=False))
    module = ".".join(names.pop() for names in itertools.takewhile(lambda names: len(names) == 1, depths))
    return Origin(module, next((origin.module_type for origin in origins if origin.module == module), ""))


def args_of(node: fx.Node) -> tuple[Any, ...]:
    return node.args


def key_of(value: Any, name: Callable[[fx.Node], Hashable] = id) -> Hashable:
    """Equal for arguments that give equal results. 1, 1.0 and True do not, and nor do 0.0 and -0.0."""
    if isinstance(value, list | tuple):
        return tuple(key_of(item, name) for item in value)
    return name(value) if isinstance(value, fx.Node) else repr(value)


def named_args(node: fx.Node) -> dict[str, Any]:
    assert isinstance(node.target, OpOverload)
    return {argument.name: value for argument, value in zip(node.target._schema.arguments, node.args, strict=True)}


def is_call(value: object, *targets: object) -> bool:
    return isinstance(value, fx.Node) and value.op == "call_function" and value.target in targets


def calls(graph: fx.Graph, *targets: object) -> Iterator[fx.Node]:
    """The graph's calls of `targets`, or all its calls, in order. The graph may be rewritten meanwhile."""
    for node in list(graph.nodes):
        if node.op == "call_function" and not node._erased and (not targets or node.target in targets):
            yield node


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def first_result_alone(node: fx.Node) -> fx.Node | None:
    """The node for the first of several results, if the others are unused."""
    user = only_user(node)
    return user if user is not None and user.target is operator.getitem and user.args[1] == 0 else None


def placeholders(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def results(graph: fx.Graph) -> list[Any]:
    return list(args_of(graph.output_node())[0])


def set_results(graph: fx.Graph, values: list[Any]) -> None:
    graph.output_node().args = (values,)


def blocks_in(nodes: Iterable[fx.Node]) -> list[fx.Graph]:
    return [block for node in nodes if (block := Facts(node).block)]


def blocks(graph: fx.Graph) -> list[fx.Graph]:
    """The graph, and then those nested in it."""
    return [graph, *(block for child in blocks_in(graph.nodes) for block in blocks(child))]


def own_blocks(graph: fx.Graph) -> list[fx.Graph]:
    """As `blocks`, but without those that a delegate runs."""
    nested = blocks_in(node for node in graph.nodes if not any(Facts(user).backend for user in node.users))
    return [graph, *(block for child in nested for block in own_blocks(child))]


def operator_name(target: object) -> str:
    if isinstance(target, OpOverload):
        return str(target.name())
    return str(getattr(target, "__name__", target))


def is_random(node: fx.Node) -> bool:
    if any(is_random(inner) for block in blocks_in(node.all_input_nodes) for inner in block.nodes):
        return True
    if node.target is aten.scaled_dot_product_attention.default:
        return bool(named_args(node)["dropout_p"])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_pointwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def has_effect(node: fx.Node) -> bool:
    """Whether a call matters even if nothing uses its result."""
    return Facts(node).effect or changes_argument(node) or (node.op == "call_function" and type_of(node) is None)


def changes_argument(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable
