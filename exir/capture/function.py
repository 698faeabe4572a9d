"""A plain function or a method as a module, since torch.export takes nothing else."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from rushlight.exir.ir.origin import WRAPPED


class Function(nn.Module):
    """It holds the modules that the function calls, so that they are put in eval mode and their buffers are seen."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function if inspect.isfunction(function) or inspect.ismethod(function) else _plain(function)
        for name, module in _modules_of(function).items():
            self.add_module(f"{name}_" if hasattr(self, name) else name, module)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs)


def _modules_of(function: Any) -> dict[str, nn.Module]:
    owner = getattr(function, "__self__", function)
    if isinstance(owner, nn.Module):
        return {WRAPPED: owner}
    if isinstance(function, functools.partial):
        named = {f"argument_{index}": value for index, value in enumerate(function.args)}
        named |= function.keywords | _modules_of(function.func)
    elif inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        named = {**variables.globals, **variables.nonlocals}
    else:
        named = getattr(owner, "__dict__", {})
    return {name: value for name, value in named.items() if isinstance(value, nn.Module)}
