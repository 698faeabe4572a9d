"""Moves the scale of outlier channels from a layer's input into its weight, as SmoothQuant does.

An input that is rounded on the fly shares a scale among many channels, so a loud one leaves the others few levels.
Each channel is divided by a power of two, and the weights that meet it are multiplied by that. In float, the results
keep every bit.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.errors import ExportError
from rushlight.exir.capture.oracle import run_graph
from rushlight.exir.ir.closeness import is_near
from rushlight.exir.ir.editing import bypass, insert, insert_constant
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.nodes import args_of, aten, tensor_of, tensor_type
from rushlight.exir.quantize.divisors import Divisors, Gain, Weight, best_divisors
from rushlight.exir.quantize.grouping import longest_group
from rushlight.exir.quantize.job import Job, Jobs, Key
from rushlight.exir.quantize.lookalikes import is_blank, lookalikes
from rushlight.exir.quantize.rescaling import Absorber, Rescaler, absorber_of
from rushlight.progress import track

_MOST_BATCHES = 4
_ROWS = 128
# A layer that the real inputs give fewer rows gets some from made-up ones.
_FEWEST_ROWS = 8
# The share of the loss that may be left, and the least that must go, where a neighbour takes the divisors for nothing,
_WORTH_A_CHANGE = Gain(0.8, 2e-4)
# and where they take a pass over the input.
_WORTH_A_MULTIPLY = Gain(0.7, 0.004)


@dataclass(frozen=True, eq=False)
class _Site:
    """A value, and the layers that round it on the fly."""

    job: Job
    value: fx.Node
    axis: int
    bits: dict[fx.Node, int]  # Of each layer's weight.


@dataclass(frozen=True)
class Multiply:
    """A call that divides the channels, where no neighbour could. It is in each method that has these weights."""

    sites: list[_Site]
    divisors: Divisors

    @property
    def keys(self) -> set[Key]:
        return {site.job.keys[node] for site in self.sites for node in site.bits}

    def insert(self) -> None:
        for site in self.sites:
            first = min(site.bits)
            factors = insert_constant(first, 1 / self.divisors.values)
            quiet = insert(first, tensor_type(site.value), aten.mul.Tensor, site.value, factors)
            for node in site.bits:
                node.update_arg(0, quiet)

    def undo(self) -> None:
        _rescale_layers(self.sites, 1 / self.divisors.values)
        for site in self.sites:
            bypass(args_of(min(site.bits))[0], site.value)
            site.job.equalized -= site.bits.keys()


def equalize(jobs: Jobs, mode: str) -> list[Multiply]:
    """Changes the float graphs wherever that makes layers lose less in this mode, and then chooses their groups."""
    groups = _groups(jobs, mode)
    rows: dict[_Site, Tensor] = {}
    before = {}
    for job in jobs.values():
        if sites := [site for group in groups for site in group if site.job is job]:
            before[job] = _sample(job, sites, rows)
    multiplies = []
    for sites in track(groups, "Equalizing channels"):
        seen = [rows.pop(site) for site in sites if site in rows]
        if seen:
            given, multiply = _equalize(jobs, sites, torch.cat(seen))
            multiplies += [multiply] if multiply else []
            group = longest_group(given, _weights(sites))
            for site in sites:
                site.job.groups |= dict.fromkeys(site.bits, group)
        trim_heap()
    # Errors are measured against these graphs from here on, so nothing else would notice.
    for job in (job for job in jobs.values() if job.equalized):
        if not all(map(is_near, run_graph(job.exact, job.batches[0], {}, Interpreter()).values, before[job])):
            raise ExportError("equalizing outlier channels changed the float results: name their layers in keep_float")
    return multiplies


def _groups(jobs: Jobs, mode: str) -> list[list[_Site]]:
    """Sites that share a weight get the same divisors. A weight with other uses too would be stored twice."""
    sites: dict[tuple[fx.Node, int], _Site] = {}
    for job, node, _ in jobs.layers():
        chosen, value, axis = jobs.choose(job, node, mode), args_of(node)[0], job.quantizer.channel_axis(node)
        if chosen and chosen[1].arithmetic == "dynamic" and axis is not None:
            is_grouped = tensor_type(job.weight(node)).shape[1] != tensor_type(value).shape[axis]
            if not is_grouped:
                sites.setdefault((value, axis), _Site(job, value, axis, {})).bits[node] = chosen[1].bits
    groups: list[tuple[set[object], list[_Site]]] = []
    for site in sites.values():
        # Two models may have one name for different weights.
        weights: set[object] = {(site.job.keys[node], tensor_type(site.job.weight(node))) for node in site.bits}
        members = [site]
        for group in [group for group in groups if group[0] & weights]:
            groups.remove(group)
            weights, members = weights | group[0], group[1] + members
        groups.append((weights, members))
    return [
        own for _, own in groups if _are_all_sharers(jobs, [(item.job, node) for item in own for node in item.bits])
    ]


def _are_all_sharers(jobs: Jobs, layers: Collection[tuple[Job, fx.Node]]) -> bool:
    nodes = {node for _, node in layers}
    return all(job.keys[node] not in jobs.kept and nodes >= {*jobs.sharers[job.keys[node]]} for job, node in layers)


class _Sampler(Interpreter):
    """Draws rows of the sites' values."""

    def __init__(self, sites: Collection[_Site], rows: dict[_Site, Tensor], count: int) -> None:
        super().__init__()
        self._sites: Mapping[fx.Node, _Site] = {next(iter(site.bits)): site for site in sites}
        self._rows, self._count = rows, count

    def call(self, node: fx.Node, args: Any) -> Any:
        if (site := self._sites.get(node)) and args[0].numel():
            x = args[0].movedim(site.axis, -1)
            x = x.reshape(-1, x.shape[-1])
            x = x[torch.linspace(0, len(x) - 1, min(len(x), self._count)).long()]
            x = x[x.isfinite().all(1) & x.any(1)]
            self._rows[site] = torch.cat([self._rows.get(site, x[:0]), x])[:_ROWS]
        return super().call(node, args)


def _sample(job: Job, sites: list[_Site], rows: dict[_Site, Tensor]) -> list[Any]:
    """Gives the results for the first batch."""
    batches = job.batches[:: -(-len(job.batches) // _MOST_BATCHES)]
    sampler = _Sampler([] if all(map(is_blank, batches)) else sites, rows, _ROWS // len(batches))
    first = run_graph(job.exact, batches[0], {}, sampler)
    memory = first.memory
    for inputs in batches[1:]:
        memory = run_graph(job.exact, inputs, memory, sampler).memory
    if few := [site for site in sites if len(rows.get(site, ())) < _FEWEST_ROWS]:
        sampler = _Sampler(few, rows, _ROWS // _MOST_BATCHES)
        # If no layer has many rows, a run is cheap.
        is_cheap = len(few) == len(sites) and all(job.quantizer.channel_axis(node) != 1 for node in job.keys)
        count = 2 * _FEWEST_ROWS if is_cheap else _MOST_BATCHES
        for inputs in lookalikes(job.exact, batches, range(count - 1)):
            run_graph(job.exact, inputs, {}, sampler)
    return first.values


def _equalize(jobs: Jobs, sites: list[_Site], rows: Tensor) -> tuple[Tensor, Multiply | None]:
    """Also gives the rows as the layers then get them."""
    absorbers = _absorbers(jobs, sites)
    # A pass between two convolutions would cost too much of their time.
    if not absorbers and any(site.axis != -1 for site in sites):
        return rows, None
    gain = _WORTH_A_CHANGE if absorbers else _WORTH_A_MULTIPLY
    divisors = best_divisors(rows, _weights(sites), jobs.quantizer.scales_whole_rows, gain)
    if divisors is None:
        return rows, None
    _rescale_layers(sites, divisors.values)
    for site in sites:
        site.job.equalized |= site.bits.keys()
    if not absorbers:
        multiply = Multiply(sites, divisors)
        multiply.insert()
        return rows / divisors.values, multiply
    rescaler = Rescaler(1 / divisors.values, 0)
    for node, positions in absorbers:
        for position in positions:
            rescaler.apply(node, position)
    return rows / divisors.values, None


def _weights(sites: list[_Site]) -> list[Weight]:
    weights = {
        site.job.keys[node]: Weight(tensor_of(site.job.weight(node)), bits)
        for site in sites
        for node, bits in site.bits.items()
    }
    return list(weights.values())


def _absorbers(jobs: Jobs, sites: list[_Site]) -> list[Absorber]:
    """One for each site, or none."""
    found = [(site.job, item) for site in sites if (item := absorber_of(site.value, site.axis, site.bits, site.job))]
    if len(found) < len(sites) or any(_has_ranges(job, item.node) for job, item in found):
        return []
    layers = [(job, item.node) for job, item in found if item.node in job.keys]
    return [item for _, item in found] if _are_all_sharers(jobs, layers) else []


def _has_ranges(job: Job, node: fx.Node) -> bool:
    """Whether static layers may rely on what calibration saw of its result, which would no longer be true."""
    return bool(job.seen) and any(value is node for value, _ in job.quantizer.observed(node.graph))


def _rescale_layers(sites: list[_Site], factors: Tensor) -> None:
    rescaler = Rescaler(factors, 1)
    for site in sites:
        for node in site.bits:
            rescaler.apply(node, node.args.index(site.job.weight(node)))
