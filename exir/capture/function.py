"""A plain function or a method as a module, since torch.export takes nothing else."""

import contextlib
import functools
import inspect
import keyword
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import torch
from torch import nn

from rushlight.exir.ir.origin import WRAPPED


class Function(nn.Module):
    """It holds the modules that the function calls, so that they are put in eval mode and their buffers are seen."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function if inspect.isfunction(function) or inspect.ismethod(function) else _plain(function)
        for name, module in _modules_of(function).items():
            self.add_module(f"{name}_" if hasattr(self, name) else name, module)


def as_module(model: Callable[..., Any]) -> nn.Module:
    if isinstance(model, nn.Module) and not isinstance(model, torch.jit.ScriptModule):
        return getattr(model, "_orig_mod", model)
    return Function(model)


def with_named_keywords(model: nn.Module, keywords: Iterable[str]) -> contextlib.AbstractContextManager[Any]:
    """torch.export can't give dynamic shapes to what `**kwargs` collects, so it is shown those as parameters."""
    signature = inspect.signature(model.forward)
    own = [item for item in signature.parameters.values() if item.kind is not item.VAR_KEYWORD]
    collected = [name for name in keywords if name not in [item.name for item in own]]
    if not collected or not all(name.isidentifier() and not keyword.iskeyword(name) for name in collected):
        return contextlib.nullcontext()
    forward: Any = _plain(model.forward)
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in collected]
    forward.__signature__ = signature.replace(parameters=[*own, *added])
    return mock.patch.dict(vars(model), forward=forward)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    with contextlib.suppress(ValueError, TypeError):  # A builtin has no signature.
        plain.__signature__ = _signature(function)  # type: ignore[attr-defined]
    return plain


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    script = function.forward if isinstance(function, torch.jit.ScriptModule) else function
    if not isinstance(script, torch._C.ScriptFunction | torch._C.ScriptMethod):
        return inspect.signature(function)
    parameters = []
    for argument in script.schema.arguments[isinstance(script, torch._C.ScriptMethod) :]:  # type: ignore[union-attr]
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        name = argument.name.replace(".", "_")
        parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inspect.Signature(parameters)


def _modules_of(function: Any) -> dict[str, nn.Module]:
    if isinstance(function, torch._C.ScriptMethod):
        return {WRAPPED: torch.jit._recursive.wrap_cpp_module(function.owner)}
    owner = getattr(function, "__self__", function)
    if isinstance(owner, nn.Module):
        return {WRAPPED: owner}
    if inspect.isfunction(function) and hasattr(function, "__wrapped__"):
        named = {**_modules_of(function.__wrapped__), **inspect.getclosurevars(function).nonlocals}
    elif isinstance(function, functools.partial):
        named = {f"argument_{index}": value for index, value in enumerate(function.args)}
        named |= function.keywords | _modules_of(function.func)
    elif inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        named = {**variables.globals, **variables.nonlocals}
    else:
        named = getattr(owner, "__dict__", {})
    return {name: value for name, value in named.items() if isinstance(value, nn.Module)}
