"""Writes the report on methods that have been quantized."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rushlight.exir.ir.nodes import constant_of, name_of, tensor_key, tensor_of
from rushlight.exir.quantize.errors import Measurement
from rushlight.exir.quantize.job import Jobs, Key, module_of
from rushlight.exir.quantize.options import Options
from rushlight.exir.quantize.quantizer import UNFIT
from rushlight.exir.quantize.report import FLOAT, Report


@dataclass(frozen=True)
class Outcome:
    """What the choice of modes has to say of itself."""

    error: float
    losses: dict[str, float]
    reasons: Mapping[Key, str]
    checked_on: str | None = None


def losses_by_module(measurements: Iterable[Measurement]) -> dict[str, float]:
    """Worst first."""
    losses: dict[str, float] = defaultdict(float)
    for measurement in measurements:
        for node, loss in measurement.losses.items():
            losses[module_of(node)] = max(losses[module_of(node)], loss)
    return dict(sorted(losses.items(), key=lambda item: -item[1]))


def summarize(jobs: Jobs, options: Options, outcome: Outcome) -> Report:
    formats, reasons = _decisions(jobs, outcome)
    return Report(
        options.mode,
        *_bytes(jobs),
        outcome.error,
        outcome.losses,
        [module for module, names in formats.items() if FLOAT in names],
        {module: ", ".join(dict.fromkeys(names)) for module, names in formats.items()},
        {module: "; ".join(dict.fromkeys(texts)) for module, texts in reasons.items()},
        list(dict.fromkeys(module_of(node) for job in jobs.values() for node in job.twins if node in job.equalized)),
        options.max_error,
        outcome.checked_on,
    )


def _bytes(jobs: Jobs) -> tuple[int, int]:
    before, after = {}, {}
    for job in jobs.values():
        for node, twin in job.twins.items():
            weight = job.weight(node)
            added = [constant_of(item) for item in twin.all_input_nodes if name_of(item) == name_of(weight)]
            key = tensor_key(tensor_of(weight))
            before[key] = job.quantizer.float_bytes(node, weight)
            after[key] = sum(tensor.nbytes for tensor in added if tensor is not None)
    return sum(before.values()), sum(after.values())


def _decisions(jobs: Jobs, outcome: Outcome) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The formats of each module's layers, and the reasons for them."""
    formats, reasons = defaultdict(list), defaultdict(list)
    for job in jobs.values():
        for node in [*job.keys, *job.others()]:
            key = job.keys.get(node)
            is_float = node not in job.choices
            formats[module_of(node)].append(FLOAT if is_float else job.choices[node][1].name)
            unfit = "" if not is_float else UNFIT if key is None else job.quantizer.objection
            if reason := jobs.kept.get(key) or outcome.reasons.get(key, unfit):
                reasons[module_of(node)].append(reason)
    return formats, reasons
