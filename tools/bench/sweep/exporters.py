"""How each exporter writes a file with a dynamic batch and runs it, and what comes of that."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from ..engines import OURS
from ..measure import Arrays
from .isolation import Failure, in_fork
from .judge import arrays_of, difference
from .records import Result, Verdict
from .subjects import LARGEST_BATCH, Inputs, Subject

# Of processor time, to export, load and run.
MOST_SECONDS = 60

Runner = Callable[[Inputs], Arrays]
Exporter = Callable[[nn.Module, Inputs, Path], Runner]


def _rushlight(model: nn.Module, example: Inputs, folder: Path) -> Runner:
    import rushlight

    rushlight.export(model, kwargs=example, max_sizes={0: LARGEST_BATCH}).save(folder / "model.pte")
    module = rushlight.load(folder / "model.pte", threads=1)
    return lambda inputs: arrays_of(module(**inputs))


@torch.no_grad()  # Otherwise it fails on attention with a learned bias.
def _onnx(model: nn.Module, example: Inputs, folder: Path) -> Runner:
    import onnxruntime

    shapes = {name: {0: "batch"} if isinstance(value, torch.Tensor) else None for name, value in example.items()}
    torch.onnx.export(model, (), folder / "model.onnx", kwargs=example, dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda inputs: arrays_of(session.run(None, {name: inputs[name].numpy() for name in names}))


EXPORTERS: dict[str, Exporter] = {OURS: _rushlight, "onnxruntime": _onnx}


def attempt(exporter: Exporter, subject: Subject, version: str, seconds: float = MOST_SECONDS) -> Result:
    """A file that gives one wrong answer is wrong, even if it fails at another batch size."""

    def run(folder: Path) -> Result:
        runner = exporter(subject.model, subject.example, folder)
        errors = []
        for inputs, expected in subject.trials:
            try:
                outputs = runner(inputs)
            except Exception as error:
                errors.append(error)
                continue
            if found := difference(outputs, expected):
                return Result(Verdict.WRONG, f"at a batch of {len(next(iter(inputs.values())))}, {found}", version)
        if errors:
            raise errors[0]
        return Result(Verdict.RIGHT, f"{time.process_time():.1f} s", version)

    with tempfile.TemporaryDirectory() as folder:
        try:
            return in_fork(lambda: run(Path(folder)), seconds)
        except Failure as failure:
            return Result(Verdict.REFUSED, str(failure), version)
