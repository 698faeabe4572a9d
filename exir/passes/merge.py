"""Makes one graph of the programs that were traced along a model's paths, with a `cond` at each fork.

Values are numbered by how they are computed, so a way reuses all that its question, or an earlier one, has computed.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.functions import Max
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.errors import ExportError
from rushlight.exir.ir.constants import shared
from rushlight.exir.ir.editing import remove_dead_code
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import Facts, aten, is_random, key_of, placeholders, results, tensor_key, type_of
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.paths import Fork, Raise, Tree, programs
from rushlight.exir.ir.types import AnyRank, NumberType, Size, TensorType, Type, dtype_name, same_size

Ranges = dict[sympy.Symbol, ValueRanges[sympy.Expr]]


@dataclass(frozen=True)
class _Value:
    """A number of the numbering, or with None a literal."""

    number: int | None
    type: Type
    literal: Any = None


class _Numbering:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        # What comes of constants and sizes alone. Each block has its own, which it can fold and pack.
        self.local: set[int] = set()

    def of(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def of_nodes(self, graph: fx.Graph, kind: str = "input") -> dict[fx.Node, int]:
        numbers: dict[fx.Node, int] = {}
        draws: Counter[Hashable] = Counter()
        for index, node in enumerate(graph.nodes):
            facts = Facts(node)
            key: Hashable = node.target, key_of(node.args, numbers.__getitem__), facts.read
            if node.op == "placeholder":
                key = ("state", facts.state.key) if facts.state else (kind, index)
            elif facts.block:
                key = tuple(self.of_nodes(facts.block, "operand").values())
            elif facts.constant is not None:
                key = facts.type, tensor_key(shared(facts.constant)) if facts.constant.numel() else None
            elif is_random(node):
                draws[key] += 1
                key = key, draws[key]
            numbers[node] = self.of(key)
            is_fixed = all(numbers[item] in self.local for item in node.all_input_nodes) and not is_random(node)
            if node.target is aten.sym_size.int or (is_fixed and node.op != "placeholder"):
                self.local.add(numbers[node])
        return numbers


class _Block:
    def __init__(self, numbering: _Numbering, parent: "_Block | None" = None) -> None:
        self.graph, self.numbering, self.parent = fx.Graph(), numbering, parent
        self.nodes: dict[int, fx.Node] = {}
        self.operands: list[int] = []

    def owner(self, number: int) -> "_Block | None":
        if number in self.nodes and number not in self.operands:
            return self
        return self.parent.owner(number) if self.parent and number not in self.numbering.local else None

    def node(self, number: int, type_: Type = None) -> fx.Node:
        """A way may know more of an operand's sizes than the block around it does."""
        if number not in self.nodes:
            assert self.parent is not None
            outer = self.parent.node(number)
            self.nodes[number] = self.graph.placeholder(outer.name)
            Facts(self.nodes[number]).type = type_ or type_of(outer)
            self.operands.append(number)
        return self.nodes[number]

    def argument(self, value: _Value) -> Any:
        return value.literal if value.number is None else self.node(value.number, value.type)

    def add(self, graph: fx.Graph) -> list[_Value]:
        """Adds the calls that are not there yet, and gives the graph's results."""
        numbers = self.numbering.of_nodes(graph)
        for node, number in numbers.items():
            if node.op in ("placeholder", "output") or self.owner(number):
                continue
            # The results of one call can only be passed on one by one.
            home = self.owner(numbers[node.all_input_nodes[0]]) if node.target is operator.getitem else None
            if home is None or home is self:
                self.nodes[number] = self.graph.node_copy(node, lambda item: self.node(numbers[item], type_of(item)))
            else:
                whole: Any = home.nodes[numbers[node.all_input_nodes[0]]]
                home.nodes[number] = home.graph.node_copy(node, lambda _, whole=whole: whole)  # type: ignore[misc]
                Facts(home.nodes[number]).type = whole.meta["type"][node.args[1]]
        return [
            _Value(numbers[item], type_of(item)) if isinstance(item, fx.Node) else _Value(None, type_of(item), item)
            for item in results(graph)
        ]

    def call(self, type_: Type, origin: Origin, target: Any, *args: Any) -> _Value:
        number = self.numbering.of(object())
        node = self.nodes[number] = self.graph.call_function(target, args)
        Facts(node).type, Facts(node).origin = type_, origin
        return _Value(number, type_)

    def close(self, operands: Sequence[int], values: Sequence[_Value], tags: dict[str, Any]) -> fx.Graph:
        arguments = list(map(self.argument, values))
        self.graph.output(arguments).meta.update(tags)
        for number in reversed(operands):
            slot = self.node(number)
            if (first := next(iter(self.graph.nodes))) is not slot:
                first.prepend(slot)
        return self.graph


def merge(tree: Tree[Method], input_types: Sequence[Type], ranges: Ranges) -> Method:
    """The programs' symbols must mean the same in all. Those for the answers are added to `ranges`."""
    if not isinstance(tree, Fork):
        return tree
    ends = list(programs(tree, questions=False))
    if any(end.output_structure != ends[0].output_structure for end in ends):
        raise _differing("other outputs, or trains other weights,", tree.origin)
    root = _Block(_Numbering())
    slots: dict[int, fx.Node] = {}
    for method in programs(tree):
        numbers = root.numbering.of_nodes(method.graph)
        slots = {numbers[node]: node for node in placeholders(method.graph)} | slots
    # Inputs have the lowest numbers, being the first to get any.
    order = sorted(slots)
    for number, type_ in itertools.zip_longest(order, input_types):
        root.nodes[number] = root.graph.node_copy(slots[number])
        Facts(root.nodes[number]).type = type_ or type_of(slots[number])

    def slot_numbers(method: Method, indices: list[int]) -> list[int]:
        keys = [Facts(node).state for node in placeholders(method.graph)]
        return [root.numbering.of(("state", state.key) if (state := keys[i]) else ("input", i)) for i in indices]

    written = {end: slot_numbers(end, end.written) for end in ends}
    changed = sorted({number for numbers in written.values() for number in numbers})
    values = _Merger(written, changed, ranges).add(tree, root)
    graph = root.close([], values, {})
    remove_dead_code(graph)
    trainable = slot_numbers(ends[0], ends[0].trainable)
    return Method(graph, ends[0].output_structure, [*map(order.index, changed)], [*map(order.index, trainable)])


@dataclass
class _Merger:
    written: dict[Method, list[int]]
    changed: list[int]  # What any path writes.
    ranges: Ranges

    def add(self, tree: Tree[Method], block: _Block) -> list[_Value]:
        if isinstance(tree, Fork):
            return self._add_fork(tree, block)
        values = block.add(tree.graph)
        count = len(values) - len(tree.written)
        writes = dict(zip(self.written[tree], values[count:], strict=True))
        for number in self.changed:
            writes.setdefault(number, _Value(number, type_of(block.node(number))))
        return [*values[:count], *(writes[number] for number in self.changed)]

    def _add_fork(self, fork: Fork[Method], block: _Block) -> list[_Value]:
        answer = block.argument(block.add(fork.question.graph)[0])
        ways = [fork.if_true, fork.if_false]
        inner = [_Block(block.numbering, block) for _ in ways]
        values = [[] if isinstance(way, Raise) else self.add(way, own) for way, own in zip(ways, inner, strict=True)]
        for index, way in enumerate(ways):
            if isinstance(way, Raise):
                inner[index].call(None, fork.origin, aten._assert_scalar.default, False, way.message)
                values[index] = [_blank(value, inner[index], fork.origin) for value in values[1 - index]]

        merged, pairs = list(values[0]), dict(enumerate(zip(*values, strict=True)))
        for index, (one, other) in list(pairs.items()):
            if one.number is None and other.number is None and repr(one.literal) == repr(other.literal):
                del pairs[index]
            elif one.number is not None and one.number == other.number and block.owner(one.number):
                merged[index] = _Value(one.number, type_of(block.node(one.number)))
                del pairs[index]
        choice = sympy.Symbol(f"way{len(self.ranges)}", integer=True)
        self.ranges[choice] = ValueRanges(0, 1)
        types = tuple(
            _either(one.type, other.type, choice, index, fork.origin) for index, (one, other) in pairs.items()
        )

        for pair in pairs.values():
            for value, own in zip(pair, inner, strict=True):
                own.argument(value)
        operands = list(dict.fromkeys(number for own in inner for number in own.operands))
        bodies = []
        for side, (way, own) in enumerate(zip(ways, inner, strict=True)):
            tags = way.graph.output_node().meta if isinstance(way, Method) else {}
            body = own.close(operands, [pair[side] for pair in pairs.values()], tags)
            remove_dead_code(body)
            bodies.append(block.graph.create_node("get_attr", "block"))
            Facts(bodies[-1]).block = body
        arguments = answer, *bodies, [block.node(number) for number in operands]
        cond = block.argument(block.call(types, fork.origin, torch.ops.higher_order.cond, *arguments))
        Facts(cond).effect = True  # Either way may hold a check.
        for place, index in enumerate(pairs):
            merged[index] = block.call(types[place], fork.origin, operator.getitem, cond, place)
        return merged


def _blank(value: _Value, block: _Block, origin: Origin) -> _Value:
    """A result for a way that never ends."""
    if isinstance(value.type, NumberType) and value.number is not None:
        return _Value(None, value.type, value.type.kind())
    if not isinstance(value.type, TensorType):
        return value
    sizes = [size if isinstance(size, int) else 0 for size in value.type.shape]
    options = value.type.dtype, None, None, None
    return block.call(value.type.reshaped(*sizes), origin, aten.full.default, sizes, 0, *options)


def _either(one: Type, other: Type, choice: sympy.Symbol, index: int, origin: Origin) -> Type:
    if isinstance(one, NumberType) and isinstance(other, NumberType) and one.kind is other.kind:
        return NumberType(one.kind)
    if not (isinstance(one, TensorType) and isinstance(other, TensorType) and one.dtype == other.dtype):
        raise _differing(f"{_kind(one)} or {_kind(other)} as output {index}", origin)

    def size(a: Size, b: Size) -> Size:
        # Exact for both answers, and its bound is the larger of the two.
        return Max(choice * a, (1 - choice) * b)

    if one.rank != other.rank or AnyRank in (type(one), type(other)):
        return AnyRank(one.dtype, (size(one.numel, other.numel),))
    return one.reshaped(*(a if same_size(a, b) else size(a, b) for a, b in zip(one.shape, other.shape, strict=True)))


def _kind(type_: Type) -> str:
    return (
        f"a tensor of {dtype_name(type_.dtype)}"
        if isinstance(type_, TensorType)
        else f"a Python {type_ or 'string or None'}"
    )


def _differing(what: str, origin: Origin) -> ExportError:
    cause = f"the test at {origin}" if origin.file else "the sizes of its inputs"
    return ExportError(
        f"the model gives {what} depending on {cause}\n"
        "A file's outputs have one structure, and each has one dtype: return the same kind on every path"
    )
