"""From lowered float methods to quantized ones."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from rushlight.errors import ExportError
from rushlight.exir.capture.oracle import run_graph
from rushlight.exir.ir.constants import sharing_constants
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.nodes import tensor_type
from rushlight.exir.lowering import Lowered
from rushlight.exir.quantize.auto import quantize_within
from rushlight.exir.quantize.calibration import Lottery, held_out, observe, read_batches
from rushlight.exir.quantize.equalizing import equalize
from rushlight.exir.quantize.errors import telling_inputs
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.job import Job, Jobs
from rushlight.exir.quantize.options import Options
from rushlight.exir.quantize.ruin import quantize_uniformly
from rushlight.exir.quantize.summary import Outcome, summarize

_MOST_KEPT = 64
# Measuring a quantized graph takes several times as long as calibrating it.
_MOST_MEASURED = 4


@sharing_constants()
def quantize_methods(methods: Mapping[str, Lowered], options: Options) -> dict[str, Lowered]:
    """All together, so that a weight which they share is treated alike in each, and stored once."""
    jobs = Jobs(methods, options)
    _check_dtypes(jobs)
    samples = {} if options.calibration is None else _by_method(options.calibration, list(jobs))
    for index, (name, job) in enumerate(jobs.items()):
        _prepare_state(job, list(jobs.values())[:index])
        if name in samples:
            _read_calibration(jobs, job, samples[name], options.mode)
    try:
        outcome = _quantize(jobs, options)
    except (RuntimeError, IndexError):
        # If the float graph fails on a sample too, this names it.
        for job in jobs.values():
            observe(job.exact, job.calibration, {}, [])
        raise
    report = summarize(jobs, options, outcome)
    return {name: job.finish(report) for name, job in jobs.items()}


def _quantize(jobs: Jobs, options: Options) -> Outcome:
    if options.max_error is not None:
        return quantize_within(jobs, options.max_error)
    for job in jobs.values():
        _share_out_inputs(job, options.mode)
    equalize(jobs, options.mode)
    return quantize_uniformly(jobs, options.mode)


def _prepare_state(job: Job, earlier: list[Job]) -> None:
    """A decoder, for one, is given nothing telling unless its encoder has run."""
    read = {state.key for slot, state in job.exact.state_at.items() if slot not in job.exact.written}
    for other in earlier:
        written = {state.key for slot, state in other.exact.state_at.items() if slot in other.exact.written}
        if shared := read & written:
            inputs = other.calibration[0].inputs if other.calibration else other.examples
            memory = run_graph(other.exact, inputs, {}, Interpreter()).memory
            prepared = job.exact.prepared | {key: memory[key] for key in shared}
            job.exact = job.rounded = dataclasses.replace(job.exact, prepared=prepared)


def _read_calibration(jobs: Jobs, job: Job, samples: object, mode: str) -> None:
    batches = read_batches(samples, job.exact, job.lowered._signature)
    lottery = Lottery(_MOST_MEASURED if mode == STATIC else _MOST_KEPT)
    if mode == STATIC:
        jobs.observe(job, map(lottery.enter, batches))
    else:
        for batch in batches:
            lottery.enter(batch)
    job.calibration = lottery.winners()


def _share_out_inputs(job: Job, mode: str) -> None:
    """Weights that were rounded to suit some batches are measured on others, if there are enough."""
    given = [batch.inputs for batch in job.calibration]
    rest, held = held_out(given, 0 if mode == STATIC else min(_MOST_MEASURED, len(given) // 8))
    job.batches = rest or job.batches
    job.trials = telling_inputs(job.exact, job.examples, held or rest[:_MOST_MEASURED])


def _check_dtypes(jobs: Jobs) -> None:
    """A model whose dtype the backend does not fuse would otherwise come out as it went in."""
    others = {tensor_type(node).dtype for job in jobs.values() for node in job.others()}
    others = {dtype for dtype in others if dtype.is_floating_point and dtype is not torch.float32}
    if others and not jobs.sharers:
        raise ExportError(f"only float32 layers are quantized, but the model's are {others.pop()}: call model.float()")


def _by_method(calibration: Any, names: list[str]) -> Mapping[str, object]:
    if isinstance(calibration, Mapping) and calibration.keys() == set(names):
        return calibration
    if len(names) > 1:
        raise ExportError(f"with several methods, calibration must be a dict whose keys are {names}")
    return {names[0]: calibration}
