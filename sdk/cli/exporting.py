"""`rushlight export`: finds the model that the user named, and exports it."""

import contextlib
import dataclasses
import importlib.util
import logging
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from json import loads
from pathlib import Path
from typing import Any

import typer

import rushlight
from rushlight import progress
from rushlight.errors import ExportError
from rushlight.runtime import files
from rushlight.schema.container import start_of
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.numpy_files import read_arrays
from rushlight.sdk.analysis.signature import declared_inputs, declared_outputs
from rushlight.sdk.cli import targets
from rushlight.sdk.cli.lines import open_lines
from rushlight.sdk.cli.output import Output
from rushlight.sdk.cli.task_commands import image_files
from rushlight.sdk.report.sections import of_export
from rushlight.text.requirements import what_export_lacks


def export(
    source: str,
    target: Path,
    data: Path | None,
    calibration: list[Path],
    task: str | None,
    context: int | None,
    settings: list[str],
    options: dict[str, Any],
    *,
    explain: bool,
    json: bool,
) -> None:
    script, _, function = source.rpartition(":")
    path = Path(script if script.endswith(".py") else source)
    if path.suffix == ".py" and not (script and function):
        raise typer.BadParameter(f"name a function that returns the model and its inputs, as in {path}:build")
    is_named = path.is_dir() or (not path.exists() and _is_hub_name(source))
    own = {"task": task, "context": context, "settings": dict(map(_read_setting, settings)) or None}
    own = {name: value for name, value in own.items() if value is not None}
    if is_named and options["max_sizes"]:
        raise typer.BadParameter("a model's name or folder takes --context, and not --max-sizes")
    if not is_named:
        _check_source(path)
        if own:
            option = f"'--{next(iter(own)).removesuffix('s')}'"
            raise typer.BadParameter("only a model's name or folder takes it", param_hint=option)
    targets.check([(target, targets.PROGRAM), (data, targets.WEIGHTS)], [path, *calibration])
    samples = [_as_sample(read_arrays(file)) for file in calibration if not is_named] or None
    if importlib.util.find_spec("torch") is None:
        rushlight.export({})  # says what to install
    with progress.stage("Exporting"), contextlib.redirect_stdout(sys.stderr), _without_logs():
        if is_named:
            program = _export_named(source, calibration, options | own)
        else:
            arguments = _call(path, function) if path.suffix == ".py" else {"model": _load_program(path)}
            program = rushlight.export(**arguments, **options, calibration=samples)
        program.save(target, data)
    model = Model(target)
    methods = [
        {"name": plan.name, "inputs": declared_inputs(model, plan), "outputs": declared_outputs(model, plan)}
        for plan in model.file.program.execution_plan
    ]
    report = {"path": str(target), "bytes": len(model.file.buffer), "methods": methods}
    if program.quantization is not None:
        report["quantization"] = dataclasses.asdict(program.quantization)
    if explain:
        report["unfused"] = [
            {"method": method, "operator": call.operator, "reason": call.reason, **dataclasses.asdict(call.source)}
            for method, calls in program.unfused.items()
            for call in calls
        ]
    Output(json).show(report | {"backend": options["backend"], "verified": options["verify"]}, of_export)


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """torch logs a traceback before it raises."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _is_hub_name(source: str) -> bool:
    """Such as gpt2 or Qwen/Qwen2.5-0.5B, but not the name of a model's file that is missing."""
    is_file_name = Path(source).suffix in (".py", ".pt2", ".pt", ".pth", ".pte", ".onnx")
    return not is_file_name and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source) is not None


def _read_setting(setting: str) -> tuple[str, Any]:
    """The value is JSON, or else text."""
    name, _, value = setting.partition("=")
    if not name or not value:
        raise typer.BadParameter(f"expected NAME=VALUE, such as num_beams=1, got {setting!r}", param_hint="'--setting'")
    try:
        return name, loads(value)
    except (ValueError, RecursionError):
        return name, value


def _export_named(source: str, calibration: list[Path], options: dict[str, Any]) -> Any:
    if lack := what_export_lacks():
        raise ExportError(lack)
    from transformers.utils import logging as transformers_logging

    from rushlight.tasks.sources import detecting

    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
    if calibration:
        if (options.get("task") or detecting.task_of(source)) in ("generate", "transcribe"):
            raise typer.BadParameter("a language model needs none", param_hint="'--calibration'")
        is_of_images = detecting.takes_images(source)
        options["calibration"] = image_files(calibration) if is_of_images else _texts_in(calibration)
    return rushlight.tasks.export(source, **{name: value for name, value in options.items() if name != "max_sizes"})


def _texts_in(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        with open_lines(path) as lines:
            yield from filter(str.strip, lines)


def _as_sample(arrays: Any) -> Any:
    """An archive goes by name, unless numpy.savez numbered its arrays."""
    if isinstance(arrays, dict) and list(arrays) == [f"arr_{index}" for index in range(len(arrays))]:
        return tuple(arrays.values())
    return arrays


def _check_source(path: Path) -> None:
    start, members = start_of(path), targets.archive_members(path)
    if path.suffix == ".py" or "archive_format" in members:
        return
    kind = files.Kind("torch", "a torch checkpoint") if "data.pkl" in members else files.kind_of(start)
    # An older torch marks its programs in another way, and has the last word on them.
    if kind.id != "zip":
        found = kind.name + kind.advice if kind.id == "lfs" else kind.name if kind.id else "neither"
        raise ExportError(f"expected a .pt2 file from torch.export.save, or file.py:function: {path} is {found}")


def _load_program(path: Path) -> Any:
    import torch

    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise ExportError(f"{path} is not a program that torch.export.save wrote for this torch: {error}") from None


def _call(path: Path, function: str) -> dict[str, Any]:
    """The arguments for `rushlight.export`. As for `python file.py`, modules beside the file can be imported."""
    name = path.stem if path.stem not in sys.modules else f"_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    with _blaming(path):
        spec.loader.exec_module(module)
    if not callable(build := getattr(module, function, None)):
        raise ExportError(f"{path} has no function {function!r}")
    with _blaming(path):
        result = build()
    match result:
        case (model, Mapping() as inputs) if not _names_methods(model, inputs):
            return {"model": model, "kwargs": inputs}
        case (model, inputs):
            return {"model": model, "inputs": inputs}
        case (model, inputs, Mapping() as kwargs):
            return {"model": model, "inputs": inputs, "kwargs": kwargs}
    if type(result).__name__ == "ExportedProgram":
        return {"model": result}
    raise ExportError(f"expected {function}() to return (model, inputs), got a {type(result).__name__}")


def _names_methods(model: object, inputs: Mapping[Any, Any]) -> bool:
    """Whether the keys are those of several methods, and not keyword arguments, as a tokenizer's are."""
    return isinstance(model, Mapping) or all(callable(getattr(type(model), str(key), None)) for key in inputs)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns a failure of the user's code into one line that says where it was."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == path.name
        ]
        where = f"{path}:{frames[-1].lineno}" if frames else path
        raise ExportError(f"{where}: {type(error).__name__}: {error}") from None
