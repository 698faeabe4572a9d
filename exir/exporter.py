"""`rushlight.export`: the three stages, and the check of their result."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from rushlight import progress, runtime
from rushlight.errors import ExportError
from rushlight.exir.backends.choice import Backend, choose_target
from rushlight.exir.backends.custom import CustomKernel, read_custom_operators, with_custom_kernels
from rushlight.exir.capture.substitutes.regions import checking_regions
from rushlight.exir.capture.torch_export import one_at_a_time
from rushlight.exir.capture.tracing import Model, capture
from rushlight.exir.emitter.assemble import assemble, checked_metadata
from rushlight.exir.emitter.program import Layout, Program
from rushlight.exir.ir.graph import Graph
from rushlight.exir.lowering import drop_packed_weights, lower_methods
from rushlight.exir.quantize.options import DEFAULT_MAX_ERROR, Options, read_options
from rushlight.exir.quantize.pipeline import quantize_methods
from rushlight.exir.verify import check


def export(
    model: Model | Mapping[str, Model],
    inputs: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    max_sizes: Mapping[Any, Any] | None = None,
    backend: Backend = "native",
    quantize: str | None = None,
    max_error: float = DEFAULT_MAX_ERROR,
    calibration: Iterable[Any] | None = None,
    keep_float: Iterable[str] = (),
    custom_operators: Iterable[Any] = (),
    verify: bool = True,
    ignore_state: Iterable[str] = (),
    strip: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> Program:
    """Turn a model into a program that runs without PyTorch, or raise an `ExportError` that says why not.

    The model is captured in eval mode, and it and the examples are left as they were. For several methods in one
    file, `inputs`, `kwargs` and the sizes are dicts by method name, and `model` has those methods or is a dict too.

    Args:
        model: An `nn.Module` or a `torch.export.ExportedProgram`.
        inputs: An example tensor, or a tuple of examples.
        kwargs: Examples of keyword arguments, such as a tokenizer's output.
        dynamic_shapes: As for `torch.export.export`, with finite upper bounds.
        max_sizes: Its short form: `{0: 64, 1: 512}` lets those axes of every input run from 1 to the bound, and
            `{"input_ids": {1: 512}}` those of one input. `{"from_data": 4096}` bounds sizes that depend on data.
        backend: `"native"`, `"portable"` or `"xnnpack"` for a file that ExecuTorch runs too, or a partitioner.
        quantize: `"int16"`, `"int8"`, `"int8-static"`, `"int4"`, or `"auto"` for the fastest mix of them that keeps to
            `max_error`. What that saves and costs is logged, and is in `Program.quantization`.
        max_error: For `"auto"`, how far each output may be from the float model's, as a share of its norm.
        calibration: Tuples of real inputs for `quantize`. `"int8-static"` needs them.
        keep_float: Glob patterns of the modules that `quantize` leaves alone.
        custom_operators: `torch.library` operators, or their names, whose kernels your C or C++ app will supply.
        verify: Run the file, on the example and on other values and sizes, and compare it with eager PyTorch.
        ignore_state: Names or glob patterns of Python state that keeps changing, but on which no result depends.
        strip: Leave out the names of modules, inputs and source files.
        metadata: Strings of your own, which `Module.metadata` gives back.
    """
    options = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes, "max_sizes": max_sizes}
    quantization = read_options(
        quantize, max_error, calibration, keep_float, choose_target(backend, runtime.operators())
    )
    custom = read_custom_operators(custom_operators)
    return export_methods(
        model, inputs, options, backend, verify, ignore_state, strip, metadata, False, quantization, custom
    )


@one_at_a_time()
@checking_regions()
def export_methods(
    model: Any,
    inputs: Any,
    options: dict[str, Any],
    backend: Backend,
    verify: bool,
    ignore_state: Iterable[str],
    strip: bool,
    metadata: Mapping[str, str] | None,
    trains: bool,
    quantization: Options | None = None,
    custom: Sequence[CustomKernel] = (),
) -> Program:
    """`options` go to `capture`. With `trains`, `forward` also computes gradients."""
    # Refuse a wrong option before the slow part.
    target = with_custom_kernels(choose_target(backend, runtime.operators()), custom)
    checked_metadata(metadata)
    ignored = _read_patterns(ignore_state)
    graphs = _capture_methods(model, inputs, options, trains)
    with progress.stage("Lowering"):
        lowered = lower_methods(graphs, target)
    if quantization is not None:
        if verify:
            # The quantized file answers to the quantized graph. The float one shows that this is made from the model.
            check.verify(*assemble(lowered, strip, metadata, Layout(), spends=True, explains=False), custom, ignored)
        drop_packed_weights(lowered)
        lowered = quantize_methods(lowered, quantization)
    with progress.stage("Writing"):
        program, methods = assemble(lowered, strip, metadata, Layout(), spends=True)
    if verify:
        check.verify(program, methods, custom, ignored)
    if program.quantization is not None:
        logging.getLogger("rushlight").warning("quantized to %s", program.quantization)
    return program


def _read_patterns(patterns: Any) -> list[str]:
    items = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    if not all(isinstance(item, str) for item in items):
        raise ExportError(f'ignore_state must hold names or glob patterns, as in ["stats.*"], got {patterns!r}')
    return items


@progress.stage("Tracing")
def _capture_methods(model: Any, inputs: Any, options: dict[str, Any], trains: bool) -> dict[str, Graph]:
    if isinstance(model, Mapping | nn.ModuleDict) and not (isinstance(model, nn.Module) and _has_forward(model)):
        methods = dict(model.items())
        if any(isinstance(value, Tensor) for value in methods.values()):
            raise ExportError("the model is a state dict: build the nn.Module, and give that to its load_state_dict")
    elif isinstance(inputs, Mapping):
        methods = {name: _method_of(model, name) for name in inputs}
    else:
        return {"forward": capture(model, inputs, **options, trains=trains)}
    if trains and "forward" not in methods:
        raise ExportError(f'the method that is trained must be named "forward", got {list(methods)}')
    given: dict[str, Any] = {"inputs": {} if isinstance(inputs, tuple) and not inputs else inputs, **options}
    for option, values in given.items():
        if values is not None and not (isinstance(values, Mapping) and values.keys() <= methods.keys()):
            raise ExportError(f"with several methods, {option} must be a dict whose keys are among {list(methods)}")
    own: dict[str, Any] = {
        name: {key: part[name] for key, part in given.items() if name in (part or ())} for name in methods
    }
    return {name: capture(method, **own[name], trains=trains and name == "forward") for name, method in methods.items()}


def _has_forward(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward


def _method_of(model: Any, name: object) -> Any:
    method = model if name == "forward" else getattr(model, name, None) if isinstance(name, str) else None
    if not callable(method):
        raise ExportError(
            f"a dict as `inputs` names methods, but the model has no method {name!r}: "
            "pass keyword arguments as kwargs=, and a dict that is one argument as (your_dict,)"
        )
    return method
