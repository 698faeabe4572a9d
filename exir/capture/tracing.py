"""The first stage: runs the model on fake tensors and records its operators."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import bound_sympy

from rushlight.errors import ExportError
from rushlight.exir.capture import dynamic
from rushlight.exir.capture.eager import check_example_runs
from rushlight.exir.capture.examples import (
    examples_from_shapes,
    flatten_examples,
    in_signature_order,
    name_inputs,
    size_along,
)
from rushlight.exir.capture.function import as_module, with_named_keywords
from rushlight.exir.capture.gradients import WithGradients
from rushlight.exir.capture.torch_export import one_at_a_time, torch_export_settings
from rushlight.exir.capture.tracer import Tracer
from rushlight.exir.ir.editing import all_arguments
from rushlight.exir.ir.graph import Axis, Graph, Request, Signature
from rushlight.exir.ir.nodes import aten, calls, operator_name
from rushlight.exir.ir.paths import Path, Trace
from rushlight.exir.sizes.rules import dynamic_axes
from rushlight.exir.torch_version import check_private_parts

Model = nn.Module | ExportedProgram | Callable[..., Any]


def trace(
    model: Model,
    inputs: Any = (),
    *,
    dtypes: torch.dtype | list[torch.dtype] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    max_sizes: dynamic.MaxSizes | None = None,
) -> Graph:
    """Capture one method of `model`, in eval mode.

    `inputs` is a tensor, a shape such as `[3, 28, 28]`, or a list or tuple of those. A shape stands for a tensor
    of the matching item of `dtypes`, or of float32. The other arguments are those of `rushlight.export`.
    """
    return capture(model, examples_from_shapes(inputs, dtypes), kwargs, dynamic_shapes, max_sizes)


@one_at_a_time()
def capture(
    model: Model,
    inputs: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    max_sizes: dynamic.MaxSizes | None = None,
    *,
    trains: bool = False,
) -> Graph:
    """As `trace`, but a list of ints is that many inputs. With `trains`, the first output is a loss."""
    check_private_parts()
    max_sizes, data_bound = dynamic.split_data_bound(max_sizes)
    if isinstance(model, ExportedProgram):
        if trains:
            raise ExportError("an ExportedProgram has lost what autograd needs: train the nn.Module that it came from")
        if dynamic_shapes is not None or max_sizes is not None:
            raise ExportError("an ExportedProgram has its sizes already: give dynamic_shapes to torch.export.export")
        return _adopt(model, inputs, kwargs, data_bound)
    if isinstance(model, type) or not callable(model):
        raise ExportError(f"expected an nn.Module or an ExportedProgram as the model, got {model!r:.80}")
    if dynamic_shapes is not None and max_sizes is not None:
        raise ExportError("give dynamic_shapes or its short form max_sizes, not both")
    module = as_module(model)
    _check_weights(module)
    module = WithGradients(module) if trains else module
    kwargs = in_signature_order(module, kwargs)
    signature = _signature(module, inputs, kwargs)
    with torch_export_settings("reading dynamic_shapes"), with_named_keywords(module, kwargs):
        dims = {} if max_sizes is None else dynamic.read_max_sizes(signature, max_sizes)
        if dynamic_shapes is not None:
            dynamic_shapes = dynamic.resolve_collections(module, inputs, kwargs, dynamic_shapes)
            dims = dynamic.read_dynamic_shapes(module, signature, dynamic_shapes)
    requests = dynamic.requests_of(signature, dims)
    groups = [list(group) for group in dynamic.groups_of(signature, max_sizes or {})]
    groups += [[axis] for axis, dim in dims.items() if dim != dynamic.relaxed(dims)[axis]]
    signature = dataclasses.replace(signature, requests=requests, must_vary=groups, data_bound=data_bound)
    _check_example_sizes(signature, every_input=max_sizes is not None)
    tracer = Tracer(module, signature, dims, pytree.tree_leaves((inputs, kwargs)))
    try:
        first = tracer.first_trace(every_input=max_sizes is not None)
    except ExportError as failure:
        if failure.__cause__ is not None and not trains:
            check_example_runs(module, signature, "tracing the model")
        raise
    graph = Graph(module, signature, trains, [first], tracer.trace_at)
    if not trains:
        _warn_of_training_mode(graph.exported)
    return graph


def _signature(module: nn.Module, inputs: Any, kwargs: Mapping[str, Any] | None) -> Signature:
    examples, structure = flatten_examples(inputs, kwargs)
    return Signature(examples, structure, *name_inputs(module, examples, structure), requests={})


def _check_weights(module: nn.Module) -> None:
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if tensor.device.type != "cpu":
            raise ExportError(f"{name} is on {tensor.device}: move the model to the CPU, with its weights loaded")
        if nn.parameter.is_lazy(tensor):  # type: ignore[no-untyped-call, unused-ignore]
            raise ExportError(f"{name} has no value yet: run the lazy model once before exporting it")


def _check_example_sizes(signature: Signature, every_input: bool) -> None:
    for axis, request in signature.requests.items():
        size = size_along(signature.examples[axis[0]], axis[1])
        if not request.min <= size <= request.max:
            advice = "; to leave some inputs alone, name the others in max_sizes" if every_input else ""
            raise ExportError(
                f"the example's {signature.describe(axis)} is {size}, outside [{request.min}, {request.max}]{advice}"
            )


def _adopt(exported: ExportedProgram, inputs: Any, kwargs: Mapping[str, Any] | None, data_bound: int | None) -> Graph:
    if isinstance(inputs, tuple) and not inputs and not kwargs:
        if exported.example_inputs is None:
            raise ExportError("this ExportedProgram holds no example inputs: pass some")
        inputs, kwargs = exported.example_inputs
    _warn_of_training_mode(exported)
    with torch_export_settings("reading the ExportedProgram"):
        module = exported.module()
    # A program's signature has its keywords in the order in which torch.export was given them.
    kwargs = in_signature_order(module, kwargs)
    keywords = pytree.tree_unflatten([None] * exported.call_spec.in_spec.num_leaves, exported.call_spec.in_spec)[1]
    kwargs = {name: kwargs[name] for name in [*keywords, *kwargs] if name in kwargs}
    signature = _signature(module, inputs, kwargs)
    if len(keywords) > 1:
        # Their places among the model's own parameters are lost, so they must be given by name.
        positional = signature.parameter_names[: signature.structure.child(0).num_children]
        signature = dataclasses.replace(signature, parameter_names=positional)
    if signature.structure.num_leaves != exported.call_spec.in_spec.num_leaves:
        expected, got = exported.call_spec.in_spec.num_leaves, signature.structure.num_leaves
        raise ExportError(f"the ExportedProgram takes {expected} inputs, but there are {got} examples")
    dims = {}
    for axis, size in dynamic_axes(exported).items():
        bounds = bound_sympy(size, exported.range_constraints)
        dims[axis] = torch.export.Dim.AUTO(min=int(bounds.lower), max=bounds.upper)
    requests: dict[Axis, Request] = dynamic.requests_of(signature, dims)
    only = Trace(exported, {exported: Path(exported, signature.examples)}, signature.examples)
    return Graph(module, dataclasses.replace(signature, requests=requests, data_bound=data_bound), False, [only])


def _warn_of_training_mode(exported: ExportedProgram) -> None:
    """The file is the model as it stands, but a part is left in training mode by mistake more often than not."""
    for node in calls(exported.graph, aten.dropout.default, aten.batch_norm.default):
        args = all_arguments(node.target, node.args, dict(node.kwargs))  # type: ignore[arg-type]
        if (args[1] and args[2]) if node.target is aten.dropout.default else (args[3] is not None and args[5]):
            message = f"the traced graph has {operator_name(node.target)} in training mode, and so will the file"
            warnings.warn(f"{message}: unless that is meant, call .eval() on its module before tracing", stacklevel=2)
            return
