"""Runs TorchScript's graphs in Python while a model is traced. Its own interpreter would fix every size."""

import contextlib
import functools
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from rushlight.exir.capture.refusals import UntraceableError
from rushlight.exir.capture.substitutes.recurrent import CELLS


@dataclass(frozen=True)
class _Size:
    """A 0-d tensor of a known integer. `torch.jit.trace` does all arithmetic on sizes with those."""

    value: Any


def _number(x: Any) -> Any:
    return x.value if isinstance(x, _Size) else x.item() if isinstance(x, Tensor) else x


def _quotient(a: Any, b: Any, rounding: str | None = None) -> Any:
    return a // b if rounding == "floor" or (rounding == "trunc" and a >= 0 and b > 0) else NotImplemented


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": operator.floordiv,
    "div": _quotient,
    "remainder": operator.mod,
    "detach": lambda a: a,
}

# Operators whose operands are numbers, strings, lists and dicts, where the first is no tensor.
_ON_VALUES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ["add", "sub", "mul", "neg", "floordiv", "pow"]},
    **{name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    **{name: getattr(operator, name) for name in ["__and__", "__or__", "__getitem__", "__contains__"]},
    **{
        name: lambda owner, *args, name=name: getattr(owner, name)(*args)
        for name in [
            "append",
            "extend",
            "insert",
            "pop",
            "remove",
            "reverse",
            "clear",
            "update",
            "setdefault",
            "get",
            "copy",
        ]
    },
    "div": operator.truediv,
    "remainder": operator.mod,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": lambda a: a**0.5,
    "abs": abs,
    "min": lambda *items: functools.reduce(torch.sym_min, pytree.tree_leaves(items)),
    "max": lambda *items: functools.reduce(torch.sym_max, pytree.tree_leaves(items)),
    "__not__": torch.sym_not,
    "__range_length": lambda start, stop, step: torch.sym_max(-((start - stop) // step), 0),
    "add_": operator.iadd,
    "_set_item": operator.setitem,
    "Delete": operator.delitem,
    "len": len,
    "list": list,
    "slice": lambda items, *ends: items[slice(*ends)],
    "format": lambda text, *args: text.format(*args),
}

_ON_ANYTHING: dict[str, Callable[..., Any]] = {
    "size": lambda x, *axis: x.size(*axis) if axis else list(x.shape),
    "shape": lambda x: list(x.shape),
    "len": lambda x: x.shape[0] if isinstance(x, Tensor) else len(x),
    "numel": Tensor.numel,
    "device": lambda x: x.device if isinstance(x, Tensor) else torch.device(x),
    "data": Tensor.detach,
    "tolist": lambda x, *_: x.tolist(),
    "tensor": lambda data, dtype, *_: torch.ops.aten.to.prim_dtype(torch.tensor(data), dtype),
    "__interpolate": torch.nn.functional.interpolate,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "ListConstruct": lambda *items: list(items),
    "TupleConstruct": lambda *items: items,
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "TupleIndex": operator.getitem,
    "ModuleContainerIndex": lambda modules, key: getattr(modules, str(key)),
    "CreateObject": types.SimpleNamespace,
    **dict.fromkeys(["unchecked_cast", "unchecked_unwrap_optional", "_unwrap_optional"], lambda value: value),
    **dict.fromkeys(["Uninitialized", "Print", "warn"], lambda *_: None),
}

_CONVERSIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Int", "IntImplicit"], lambda x: torch.sym_int(_number(x))),
    **dict.fromkeys(["Float", "FloatImplicit"], lambda x: torch.sym_float(_number(x))),
    **dict.fromkeys(["item", "ScalarImplicit"], _number),
    "Bool": lambda x: bool(x.value if isinstance(x, _Size) else x),
    "NumToTensor": lambda x: _Size(x) if _is_integer(x) else torch.ops.prim.NumToTensor(x),
}

# Called as torch's functions of these names, for which tracing has substitutes.
_SUBSTITUTED = {
    *CELLS,
    "_convolution",
    "_native_multi_head_attention",
    "_pack_padded_sequence",
    "_pad_packed_sequence",
    "_transformer_encoder_layer_fwd",
    "_weight_norm",
    "masked_select",
}


def wrap_parameters(model: nn.Module) -> None:
    """Those of a loaded module are plain tensors, which torch.export rejects. Call this within `with_private_state`."""
    for part in model.modules():
        for name, tensor in part._parameters.items() if isinstance(part, torch.jit.ScriptModule) else ():
            if tensor is not None and not isinstance(tensor, nn.Parameter):
                part._parameters[name] = nn.Parameter(tensor, tensor.requires_grad)


@contextlib.contextmanager
def interpreting() -> Iterator[None]:
    with (
        mock.patch.object(torch._C.ScriptFunction, "__call__", _call),
        mock.patch.object(torch._C.ScriptMethod, "__call__", _call),
    ):
        yield


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A function that was scripted here still has its Python, which may say more than this interpreter knows.
    source = getattr(function, "_torchdynamo_inline", None)
    scripted = source and torch.jit._state._try_get_jit_cached_function(source)
    if source and scripted and scripted.qualified_name == function.qualified_name:
        return source(*args, **kwargs)
    inputs = [function.owner, *args] if isinstance(function, torch._C.ScriptMethod) else list(args)
    for argument in function.schema.arguments[len(inputs) :]:
        if argument.name not in kwargs and not argument.has_default_value():
            raise TypeError(f"{function.name}() is missing its argument {argument.name!r}")
        inputs.append(kwargs.get(argument.name, argument.default_value))
    return _as_tensor(_run(function.inlined_graph, inputs, {})[0])


def _run(block: Any, inputs: Sequence[Any], values: dict[int, Any]) -> list[Any]:
    values |= zip((item.unique() for item in block.inputs()), inputs, strict=True)
    for node in block.nodes():
        results = _results(node, [values[item.unique()] for item in node.inputs()], values)
        values |= zip((item.unique() for item in node.outputs()), results, strict=True)
    return [values[item.unique()] for item in block.outputs()]


def _results(node: Any, args: list[Any], values: dict[int, Any]) -> Sequence[Any]:
    match node.kind():
        case "prim::If":
            if_true, if_false = node.blocks()
            return _run(if_true if args[0] else if_false, [], values)
        case "prim::Loop":
            (most, goes_on, *carried), step = args, 0
            while step < most and goes_on:
                goes_on, *carried = _run(next(node.blocks()), [step, *carried], values)
                step += 1
            return carried
        case "prim::ListUnpack" | "prim::TupleUnpack":
            return list(args[0])
    result = _result(node, args)
    return [result] if node.outputsSize() == 1 else result if node.outputsSize() else []


def _result(node: Any, args: list[Any]) -> Any:
    name = node.kind().partition("::")[2]
    if name in _CONVERSIONS:
        return _CONVERSIONS[name](*args)
    if name in _ON_SIZES and any(isinstance(item, _Size) for item in args):
        numbers = [item.value if isinstance(item, _Size) else item for item in args]
        are_known = all(_is_integer(item) or isinstance(item, str) for item in numbers)
        if are_known and (size := _ON_SIZES[name](*numbers)) is not NotImplemented:
            return _Size(size)
    args = list(map(_as_tensor, args))
    match name:
        case "Constant":
            return _constant(node)
        case "GetAttr":
            return getattr(args[0], node.s("name"))
        case "SetAttr":
            return setattr(args[0], node.s("name"), args[1])
        case "CallMethod":
            return getattr(args[0], node.s("name"))(*args[1:])
        case "PythonOp":
            tensors, constants = iter(args), iter(node.scalar_args())
            return node.pyobj()(*(next(tensors if kind == "d" else constants) for kind in node.cconv()))
        case "RaiseException":
            raise RuntimeError(args[0])
        case "Enter" | "Exit" if node.inputsAt(0).type().name() == "no_grad":
            return None
    if name in _ON_ANYTHING:
        return _ON_ANYTHING[name](*args)
    if name in _ON_VALUES and not isinstance(args[0], Tensor):
        result = _ON_VALUES[name](*args)
        return torch.sym_float(result) if _is_integer(result) and _gives_float(node) else result
    return _call_operator(node, args)


def _call_operator(node: Any, args: list[Any]) -> Any:
    has_schema = node.schema() != "(no schema)"
    schema = torch._C.parse_schema(node.schema()) if has_schema else None
    # An operator would change a copy of a list.
    if schema is None or (schema.is_mutable and isinstance(args[0], list | dict)):
        raise UntraceableError(f"TorchScript's {node.kind()} can't be traced: pass the nn.Module that it was made from")
    namespace, _, name = schema.name.partition("::")
    if namespace == "aten" and name in _SUBSTITUTED:
        return getattr(torch, name)(*args)
    overloads = getattr(getattr(torch.ops, namespace), name)
    pairs = list(zip(schema.arguments, args, strict=True))
    keywords = {argument.name: value for argument, value in pairs if argument.kwarg_only}
    return getattr(overloads, schema.overload_name or "default")(*args[: len(args) - len(keywords)], **keywords)


def _constant(node: Any) -> Any:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        value = node.output().toIValue()
        is_size = isinstance(value, Tensor) and value.dtype is torch.int64 and not value.ndim
        return _Size(value.item()) if is_size else value


def _as_tensor(value: Any) -> Any:
    return torch.full((), value.value, dtype=torch.int64) if isinstance(value, _Size) else value


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt) and not isinstance(value, bool)


def _gives_float(node: Any) -> bool:
    return [item.type().kind() for item in node.outputs()] == ["FloatType"]
