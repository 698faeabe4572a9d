"""Takes the native layers that get 4 bits through GPTQ, before they are packed."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.capture.oracle import seeded
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.nodes import named_args, tensor_of
from rushlight.exir.quantize import gptq
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, round_groups
from rushlight.exir.quantize.layer_inputs import layer_inputs
from rushlight.exir.quantize.operators import patches
from rushlight.exir.quantize.packing import memo_key
from rushlight.exir.quantize.quantizer import Layer, Sampled
from rushlight.progress import track

_INT4 = FORMAT_OF_MODE["int4"]
# A Hessian grows with the square of the depth, so a deeper layer is taken in slabs that know nothing of each other.
_DEEPEST = 3072
_MOST_ROWS = 8192
# An example may be mostly padding, or only stand for a shape, and its own rows can't show that.
_FEWEST_ROWS_OF_EXAMPLE = 2048
# What one layer's inputs may take: so many bytes, or this share of the weights.
_INPUT_BYTES, _INPUT_SHARE = 2**26, 1 / 16
_WEIGHTS_AT_ONCE = 2**22

# For each group of features, and in that for each slab of the depth.
_Weightings = list[list[gptq.Weighting | None]]


def refine(methods: Sequence[Sampled]) -> None:
    each = [
        {node: layer for node, (layer, choice) in item.choices.items() if _is_due(layer, choice.bits)}
        for item in methods
    ]
    layers = {node: layer for chosen in each for node, layer in chosen.items()}
    keys = {node: (id(layer.memo), Kernel.of(node).groups) for node, layer in layers.items()}
    sizes = {keys[node]: tensor_of(layer.weight).nbytes for node, layer in layers.items()}
    most_bytes = max(_INPUT_BYTES, int(_INPUT_SHARE * sum(sizes.values())))
    walks = [
        layer_inputs(item.method, chosen, item.batches, most_bytes) for item, chosen in zip(methods, each, strict=True)
    ]
    fewest = gptq.FEWEST_ROWS if all(item.is_calibration for item in methods) else _FEWEST_ROWS_OF_EXAMPLE
    waiting = Counter(keys.values())
    rows: dict[object, list[Tensor]] = defaultdict(list)
    source: object = None
    weightings: _Weightings = []
    with torch.no_grad(), seeded():
        for node, inputs in track(_in_turn(walks), "Rounding weights to 4 bits", len(layers)):
            key = keys[node]
            rows[key] += [_rows(node, x, math.ceil(_MOST_ROWS / len(inputs))) for x in inputs if x.numel()]
            waiting[key] -= 1
            if waiting[key]:
                continue
            # Queries, keys and values have the same input, and so have the two halves of a gated layer.
            last, source = source, _source(layers[node])
            weightings = weightings if source == last else _weigh(rows[key], fewest)
            del rows[key]
            if any(itertools.chain(*weightings)):
                _round(layers[node], weightings)
            trim_heap()


def _is_due(layer: Layer, bits: int) -> bool:
    kernel = Kernel.of(layer.node)
    return bits == _INT4.bits and kernel.name in ("linear", "conv2d") and memo_key(_INT4, kernel) not in layer.memo


def _in_turn(walks: list[Iterator[tuple[fx.Node, list[Tensor]]]]) -> Iterator[tuple[fx.Node, list[Tensor]]]:
    """A weight waits for its inputs in every method, so no method should run far ahead."""
    while walks:
        walk = walks.pop(0)
        if item := next(walk, None):
            walks.append(walk)
            yield item


def _source(layer: Layer) -> object:
    """Layers with the same have the same rows."""
    is_plain = Kernel.of(layer.node).name == "linear" and len(layer.sharers) == 1
    return layer.node.args[0] if is_plain else (layer.node,)


def _rows(node: fx.Node, x: Tensor, most: int) -> Tensor:
    """[rows, groups, depth], spread over the input."""
    kernel, arguments = Kernel.of(node), named_args(node)
    if kernel.name == "conv2d":
        windows = [arguments[name] for name in ("stride", "padding", "dilation")]
        x = patches(x, kernel.groups, kernel.sizes["kernel"], *windows)
    rows = x.reshape(-1, kernel.groups, kernel.weight[0].numel())
    return rows if len(rows) <= most else rows[torch.linspace(0, len(rows) - 1, most, dtype=torch.float64).long()]


def _slabs(depth: int) -> list[slice]:
    width = _INT4.group * math.ceil(depth / math.ceil(depth / _DEEPEST) / _INT4.group)
    return [slice(start, start + width) for start in range(0, depth, width)]


def _weigh(batches: list[Tensor], fewest: int) -> _Weightings:
    _, groups, depth = batches[0].shape if batches else (0, 0, 0)
    return [
        [gptq.weigh(torch.cat([rows[:, group, slab] for rows in batches]), fewest) for slab in _slabs(depth)]
        for group in range(groups)
    ]


def _round(layer: Layer, weightings: _Weightings) -> None:
    kernel = Kernel.of(layer.node)
    matrix = kernel.weight.flatten(1)
    slabs = _slabs(matrix.shape[1])
    wholes, scales = [], []
    for features, of_slabs in zip(matrix.chunk(kernel.groups), weightings, strict=True):
        for part in features.split(max(_WEIGHTS_AT_ONCE // slabs[0].stop, 1)):
            rounded = [_round_slab(part[:, slab], weighting) for slab, weighting in zip(slabs, of_slabs, strict=True)]
            wholes.append(torch.cat([whole.to(torch.int8) for whole, _ in rounded], 1))
            scales.append(torch.cat([its_scales for _, its_scales in rounded], 1))
    panels = _INT4.pack(torch.cat(wholes), kernel.groups)
    layer.memo[memo_key(_INT4, kernel)] = panels, _INT4.pack_scales(torch.cat(scales), kernel.groups)


def _round_slab(weight: Tensor, weighting: gptq.Weighting | None) -> tuple[Tensor, Tensor]:
    if weighting is None:
        return round_groups(weight, _INT4.bits, _INT4.group)
    return gptq.round_weighted(weight, weighting, _INT4.group)
