"""Takes the native layers that get 4 bits through GPTQ, before they are packed."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.experts import rows_of_groups
from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.capture.oracle import seeded
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.nodes import named_args, tensor_of
from rushlight.exir.quantize import gptq
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, round_groups
from rushlight.exir.quantize.layer_inputs import Reached, Walk
from rushlight.exir.quantize.operators import patches
from rushlight.exir.quantize.packing import memo_key
from rushlight.exir.quantize.quantizer import Layer, Sampled
from rushlight.exir.quantize.rounding import scaled
from rushlight.progress import track

_INT4 = FORMAT_OF_MODE["int4"]
# A Hessian grows with the square of the depth, so a deeper layer is taken in slabs that know nothing of each other.
_DEEPEST = 3072
_MOST_ROWS = 8192
# An example may be mostly padding, or only stand for a shape, and its own rows can't show that.
_FEWEST_ROWS_OF_EXAMPLE = 2048
# An input of three axes is taken for sequences, if they are this long.
_SHORTEST_SEQUENCE = 64
# What one layer's inputs may take: so many bytes, or this share of the weights.
_INPUT_BYTES, _INPUT_SHARE = 2**26, 1 / 16
_WEIGHTS_AT_ONCE = 2**22

# For each group of features, and in that for each slab of the depth.
_Weightings = list[list[gptq.Weighting | None]]
# What one call gives each group of features: [rows, depth], and which of those start a sequence.
_Given = list[tuple[Tensor, Tensor]]


@torch.no_grad()
@seeded()
def refine(methods: Sequence[Sampled]) -> None:
    layers = _layers_due(methods)
    keys = {node: (id(layer.memo), Kernel.of(node).groups) for node, layer in layers.items()}
    waiting = Counter(keys.values())
    is_calibrated = all(item.is_calibration for item in methods)
    # A mix of modes is still being searched, and each change to it would have all layers rounded again.
    is_uniform = all(layer.mode == "int4" for item in methods for layer, _ in item.choices.values())
    follows = is_calibrated and is_uniform and 1 in waiting.values()
    sizes = {keys[node]: tensor_of(layer.weight).nbytes for node, layer in layers.items()}
    most_bytes = max(_INPUT_BYTES, int(_INPUT_SHARE * sum(sizes.values())))
    walks = [Walk(item.method, item.choices.keys() & layers, item.batches, most_bytes, follows) for item in methods]

    rows: dict[object, list[_Given]] = defaultdict(list)
    source: object = None
    weightings: _Weightings = []
    for walk, reached in track(_in_turn(walks), "Rounding weights to 4 bits", len(layers)):
        layer, key = layers[reached.layer], keys[reached.layer]
        is_alone = waiting[key] == 1 and key not in rows
        rows[key] += [_given(layer.node, args, len(reached.given)) for args in reached.given]
        waiting[key] -= 1
        if waiting[key]:
            continue
        # Queries, keys and values have the same input, and so have the two halves of a gated layer.
        last, source = source, layer.node.args[0] if is_alone and _is_linear(layer.node) else (layer.node,)
        if source != last:
            weightings.clear()
            weightings += _weigh(rows[key], gptq.FEWEST_ROWS if is_calibrated else _FEWEST_ROWS_OF_EXAMPLE)
        del rows[key]
        if any(map(any, weightings)):
            whole, scales = _round(layer, weightings, _drift(reached, most_bytes) if is_alone else None)
            if follows and is_alone:
                walk.use(layer.node, _as_weight(layer.node, scaled(whole, scales, _INT4.group)))
                layer.memo["rounded with"] = frozenset(layers)
        trim_heap()


def _layers_due(methods: Sequence[Sampled]) -> dict[fx.Node, Layer]:
    layers = {
        node: layer
        for item in methods
        for node, (layer, choice) in item.choices.items()
        if choice.bits == _INT4.bits and Kernel.of(node).name in ("linear", "grouped_linear", "conv2d")
    }
    for node, layer in layers.items():
        # It made up for errors that are gone.
        if not layer.memo.get("rounded with", set()) <= layers.keys():
            del layer.memo["rounded with"], layer.memo[memo_key(_INT4, Kernel.of(node))]
    return {node: layer for node, layer in layers.items() if memo_key(_INT4, Kernel.of(node)) not in layer.memo}


def _in_turn(walks: list[Walk]) -> Iterator[tuple[Walk, Reached]]:
    """A weight waits for its inputs in every method, so no method should run far ahead."""
    queue = [(walk, iter(walk)) for walk in walks]
    while queue:
        walk, rest = queue.pop(0)
        if reached := next(rest, None):
            queue.append((walk, rest))
            yield walk, reached


def _is_linear(node: fx.Node) -> bool:
    return Kernel.of(node).name == "linear"


def _as_weight(node: fx.Node, matrix: Tensor) -> Tensor:
    kernel = Kernel.of(node)
    if kernel.has_experts:
        return matrix.view(kernel.groups, -1, matrix.shape[1]).movedim(0, -1)
    return matrix if _is_linear(node) else matrix.unflatten(1, kernel.weight.shape[1:]).movedim(-1, 1)


def _spread(rows: Tensor, batches: int) -> Tensor:
    """One batch's share of them."""
    most = math.ceil(_MOST_ROWS / batches)
    return rows if len(rows) <= most else rows[torch.linspace(0, len(rows) - 1, most, dtype=torch.float64).long()]


def _rows(node: fx.Node, x: Tensor, batches: int) -> tuple[Tensor, Tensor]:
    """[rows, groups, depth], and which of them start a sequence."""
    kernel, arguments = Kernel.of(node), named_args(node)
    if not _is_linear(node):
        windows = [arguments[name] for name in ("stride", "padding", "dilation")]
        x = patches(x, kernel.groups, kernel.sizes["kernel"], *windows)
    rows = x.reshape(-1, kernel.groups, kernel.weight[0].numel())
    starts = torch.zeros(len(rows), dtype=torch.bool)
    if x.ndim == 3 and x.shape[1] >= _SHORTEST_SEQUENCE:
        starts[:: x.shape[1]] = True
    return _spread(rows, batches), _spread(starts, batches)


def _given(node: fx.Node, args: Any, batches: int) -> _Given:
    if Kernel.of(node).has_experts:
        parts = (_spread(rows, batches) for rows in rows_of_groups(args[0], args[2]))
        return [(rows, torch.zeros(len(rows), dtype=torch.bool)) for rows in parts]
    rows, starts = _rows(node, args[0], batches)
    return [(own, starts) for own in rows.unbind(1)]


def _drift(reached: Reached, most_bytes: int) -> Tensor | None:
    """[rows, features]: what the rounding of earlier layers has taken from this one's sums, with their residual."""
    node, count = reached.layer, len(reached.given)
    pairs = list(zip(reached.exact, reached.given, strict=False))
    kernel = Kernel.of(node)
    # Once a token takes another expert, the two runs have their rows in different orders.
    if not pairs or kernel.has_experts or any(exact[0].shape != given[0].shape for exact, given in pairs):
        return None
    place = list(named_args(node)).index("residual")
    # A layer as wide as a vocabulary goes without.
    if sum(len(_rows(node, given[0], count)[0]) for given in reached.given) * len(kernel.weight) * 4 > most_bytes:
        return None
    weight = kernel.weight.flatten(1).unflatten(0, [kernel.groups, -1])

    def of_batch(exact: Any, given: Any) -> Tensor:
        drift = torch.einsum("rgd,gfd->rgf", _rows(node, exact[0] - given[0], count)[0], weight).flatten(1)
        if exact[place] is not None:
            residual = (exact[place] - given[place]).movedim(-1 if _is_linear(node) else 1, -1)
            drift += _spread(residual.reshape(-1, drift.shape[1]), count)
        return drift

    return torch.cat([of_batch(*pair) for pair in pairs])


def _slabs(depth: int) -> list[slice]:
    width = _INT4.group * math.ceil(depth / math.ceil(depth / _DEEPEST) / _INT4.group)
    return [slice(start, start + width) for start in range(0, depth, width)]


def _weigh(batches: list[_Given], fewest: int) -> _Weightings:
    weightings = []
    for group in zip(*batches, strict=True):
        parts, starts = zip(*group, strict=True)
        slabs = (torch.cat([rows[:, slab] for rows in parts]) for slab in _slabs(parts[0].shape[1]))
        weightings.append([gptq.weigh(rows, fewest, torch.cat(starts)) for rows in slabs])
    return weightings


def _round(layer: Layer, weightings: _Weightings, drift: Tensor | None) -> tuple[Tensor, Tensor]:
    """Also leaves the packed result in the layer's memo."""
    kernel = Kernel.of(layer.node)
    wholes, scales, first = [], [], 0
    for matrix, of_slabs in zip(kernel.matrices(), weightings, strict=True):
        slabs = _slabs(matrix.shape[1])
        for part in matrix.split(max(_WEIGHTS_AT_ONCE // slabs[0].stop, 1)):
            own_drift = None if drift is None else drift[:, first : first + len(part)]
            rounded = [
                _round_slab(part[:, slab], weighting, own_drift)
                for slab, weighting in zip(slabs, of_slabs, strict=True)
            ]
            wholes.append(torch.cat([whole.to(torch.int8) for whole, _ in rounded], 1))
            scales.append(torch.cat([its_scales for _, its_scales in rounded], 1))
            first += len(part)
    whole, all_scales = torch.cat(wholes), torch.cat(scales)
    layer.memo[memo_key(_INT4, kernel)] = _INT4.pack(whole, kernel.groups), _INT4.pack_scales(all_scales, kernel.groups)
    return whole, all_scales


def _round_slab(weight: Tensor, weighting: gptq.Weighting | None, drift: Tensor | None) -> tuple[Tensor, Tensor]:
    if weighting is None:
        return round_groups(weight, _INT4.bits, _INT4.group)
    if drift is not None:
        weight = weight + gptq.correction(weighting, drift)
    return gptq.round_weighted(weight, weighting, _INT4.group)
