"""Runs the float graph on the user's inputs, to see what each layer is given."""

import contextlib
import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.capture.eager import copies_of
from rushlight.exir.capture.examples import flatten_examples
from rushlight.exir.capture.oracle import Memory, run_graph
from rushlight.exir.ir.graph import Signature
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import args_of, origin_of, placeholders, tensor_type
from rushlight.exir.ir.types import type_of_value
from rushlight.exir.quantize.ranges import Channels, Ranges, Seen
from rushlight.progress import track

Item = TypeVar("Item")


class Batch(NamedTuple):
    sample: int  # Which of the user's it is, or is a part of.
    inputs: list[Any]


class Lottery:
    """Keeps a few batches. They are drawn by lot, since the samples may be sorted, and may come only once."""

    def __init__(self, most: int) -> None:
        self._most, self._lots, self._places = most, random.Random(0), itertools.count()
        self._kept: list[tuple[float, int, Batch]] = []

    def enter(self, batch: Batch) -> Batch:
        entry = self._lots.random(), next(self._places), Batch(batch.sample, copies_of(batch.inputs))
        self._kept = heapq.nlargest(self._most, [*self._kept, entry])
        return batch

    def winners(self) -> list[Batch]:
        """In the order in which they came."""
        return [batch for _, _, batch in sorted(self._kept, key=lambda entry: entry[1])]


class _Observer(Interpreter):
    def __init__(self, channel_axes: Mapping[fx.Node, int], others: Iterable[Channels]) -> None:
        super().__init__()
        self._channel_axes = channel_axes
        self._axes: dict[object, set[int]] = defaultdict(set)
        for value, axis in [*((node.args[0], axis) for node, axis in channel_axes.items()), *others]:
            self._axes[value].add(axis)
        self.seen: dict[Channels, Ranges] = {}

    def call(self, node: fx.Node, args: Any) -> Any:
        for value, x in _paired(node.args, args):
            if value.op != "call_function":
                self._observe(value, x)
        given = self.seen.get((args_of(node)[0], self._channel_axes[node])) if node in self._channel_axes else None
        if given and not given.are_finite:
            raise ExportError(f"calibration gives a NaN or an infinity to {origin_of(node)}, so it has no range")
        result = super().call(node, args)
        self._observe(node, result)
        return result

    def _observe(self, value: fx.Node, x: Any) -> None:
        for axis in self._axes.get(value, ()):
            if x.numel():
                before, now = self.seen.get((value, axis)), Ranges.of(x, axis)
                self.seen[value, axis] = before.merged(now) if before else now


def _paired(argument: Any, given: Any) -> Iterator[tuple[fx.Node, Any]]:
    if isinstance(argument, fx.Node):
        yield argument, given
    elif isinstance(argument, list | tuple):
        for pair in zip(argument, given, strict=True):
            yield from _paired(*pair)


def read_batches(samples: object, method: Method, signature: Signature) -> Iterator[Batch]:
    if not isinstance(samples, Iterable) or isinstance(samples, str | bytes | Mapping):
        raise ExportError(f"calibration must be an iterable of input tuples, got {type(samples).__name__}")
    count = 0
    for count, sample in enumerate(samples, 1):
        with _blaming(count - 1):
            batches = list(_in_batches(_flattened(sample, signature), method, signature))
        yield from (Batch(count - 1, inputs) for inputs in batches)
    if count == 0:
        raise ExportError("calibration is empty: it needs at least one tuple of real inputs")


def observe(
    method: Method, batches: Iterable[Batch], channel_axes: Mapping[fx.Node, int], others: Iterable[Channels]
) -> Seen:
    """The ranges of the first arguments of those calls, and of the other values.

    State goes on from one batch to the next.
    """
    observer = _Observer(channel_axes, others)
    memory: Memory = {}
    for batch in track(batches, "Calibrating"):
        with _blaming(batch.sample):
            memory = run_graph(method, batch.inputs, memory, observer).memory
    return observer.seen


def cut_up(batches: list[Batch], method: Method, signature: Signature, wanted: int) -> list[Batch]:
    """About that many, if the graph takes any number of rows. Each has a multiple of the example's."""
    nodes, examples = placeholders(method.graph), signature.examples
    shapes = {index: tensor_type(nodes[index]).shape for index, x in enumerate(examples) if isinstance(x, Tensor)}
    firsts = {shape[0] if shape else 0 for shape in shapes.values()}
    rows = firsts.pop() if len(firsts) == 1 else 0
    if isinstance(rows, int) or any(rows in shape[1:] for shape in shapes.values()) or not len(examples[min(shapes)]):
        return batches
    unit, lengths = len(examples[min(shapes)]), [len(batch.inputs[min(shapes)]) for batch in batches]
    size = unit * max(sum(lengths) // (unit * wanted), 1)
    return [
        Batch(sample, [x[start : start + size] if index in shapes else x for index, x in enumerate(inputs)])
        for (sample, inputs), length in zip(batches, lengths, strict=True)
        for start in range(0, max(length - size, 0) + 1, size)
    ]


def held_out(items: list[Item], count: int) -> tuple[list[Item], list[Item]]:
    """The rest, and so many that are spread evenly over the list."""
    held = [(index + 1) * len(items) // count - 1 for index in range(count)]
    return [item for index, item in enumerate(items) if index not in held], [items[index] for index in held]


@contextlib.contextmanager
def _blaming(sample: int) -> Iterator[None]:
    try:
        yield
    except (ExportError, RuntimeError, IndexError) as error:
        raise ExportError(f"calibration sample {sample}: {error}") from error


def _flattened(sample: Any, signature: Signature) -> list[Any]:
    """A sample holds the arguments by position, with those that were exported as keywords last, or by name."""
    args, kwargs = pytree.tree_unflatten(signature.examples, signature.structure)
    names = [*signature.parameter_names[: len(args)], *kwargs]
    if isinstance(sample, Mapping) and all(name in sample for name in names):
        sample = [sample[name] for name in names]
    values = tuple(sample) if isinstance(sample, tuple | list) else (sample,)
    if len(values) != len(names):
        raise ExportError(f"expected a value for each of ({', '.join(names)}), got {len(values)}")
    inputs, structure = flatten_examples(values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)))
    if structure != signature.structure:
        raise ExportError("its lists and dicts are not nested as the example's are")
    return inputs


def _in_batches(inputs: list[Any], method: Method, signature: Signature) -> Iterator[list[Any]]:
    """The inputs, cut into batches of the example's size if the graph takes no other."""
    nodes = placeholders(method.graph)
    tensors = [index for index, example in enumerate(signature.examples) if isinstance(example, Tensor)]
    pairs = {(_rows(getattr(inputs[index], "shape", ())), _rows(tensor_type(nodes[index]).shape)) for index in tensors}
    given, taken = pairs.pop() if len(pairs) == 1 else (0, 0)
    for start in range(0, given, taken) if given and taken else [None]:
        # A short last batch is filled up with earlier rows, which leaves the ranges as they are.
        rows = ... if start is None else torch.arange(start, start + taken) % given
        batch = [value[rows] if isinstance(value, Tensor) else value for value in inputs]
        for index in tensors:
            if not _fits(batch[index], nodes[index]):
                name, wanted = signature.input_names[index], tensor_type(nodes[index])
                raise ExportError(f"{name} must be a {wanted}, as in the example, got {type_of_value(inputs[index])}")
        yield batch


def _rows(shape: Any) -> int:
    """0 unless there is a first axis, of a fixed size."""
    return shape[0] if shape and isinstance(shape[0], int) else 0


def _fits(value: Any, node: fx.Node) -> bool:
    wanted = tensor_type(node)
    if not isinstance(value, Tensor) or value.dtype != wanted.dtype or value.ndim != wanted.rank:
        return False
    return all(
        not isinstance(size, int) or size == given for size, given in zip(wanted.shape, value.shape, strict=True)
    )
