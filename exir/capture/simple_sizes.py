"""Keeps the expression of a dynamic size short.

Each strided or padded layer wraps it in more divisions and maxima, and torch's reasoning about those takes exponential
time. Within the range that was asked for, most are just a staircase, which trying each value shows.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch import nn
from torch.fx.experimental.sym_node import SymNode
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions

from rushlight.exir.ir.graph import Axis, Request
from rushlight.exir.sizes.grids import evaluate

_WIDEST_RANGE = 2**20


def knowing_ranges(model: nn.Module, requests: Mapping[Axis, Request]) -> contextlib.AbstractContextManager[Any]:
    """Torch applies the range of a `Dim.AUTO` only after the trace."""

    def constrain(_: nn.Module, *arguments: Any) -> None:
        handle.remove()  # A model may call itself with other inputs.
        inputs = pytree.tree_leaves(arguments)
        for (index, axis), request in requests.items():
            size = inputs[index] if axis < 0 else inputs[index].shape[axis]
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                size.node.shape_env.constrain_symbol_range(size.node.expr, request.min, request.max)

    handle = model.register_forward_pre_hook(constrain, prepend=True, with_kwargs=True)
    return handle


@contextlib.contextmanager
def simplifying_sizes() -> Iterator[None]:
    """Only the expressions change. The graph still computes each size as the model does."""
    original = SymNode.__init__

    def create(node: SymNode, *args: Any, **kwargs: Any) -> None:
        original(node, *args, **kwargs)
        size, env = node._expr, node.shape_env
        if node.pytype is int and env and isinstance(size, sympy.Expr) and (symbol := _only_symbol(size)) is not None:
            bounds = env.var_to_range.get(symbol)
            if bounds and bounds.upper - bounds.lower < _WIDEST_RANGE:
                simple = _staircase(size, symbol, int(bounds.lower), int(bounds.upper))
                if simple is not None and simple != size:
                    node._expr, node._optimized_summation = simple, False

    with mock.patch.object(SymNode, "__init__", create):
        yield


@functools.lru_cache(maxsize=4096)
def _only_symbol(size: sympy.Expr) -> sympy.Symbol | None:
    """Of a size that is worth simplifying. Sympy reorders the arithmetic of floats, and so may round otherwise."""
    symbols = size.free_symbols
    steps = sum(not (part.is_Atom or part.is_Add or part.is_Mul) for part in sympy.preorder_traversal(size))
    return (
        next(iter(symbols))
        if len(symbols) == 1 and steps > 1 and not size.has(sympy.Float, functions.ToFloat)
        else None
    )


@functools.lru_cache(maxsize=4096)
def _staircase(size: sympy.Expr, symbol: sympy.Symbol, least: int, greatest: int) -> sympy.Expr | None:
    """`rise * ((symbol + shift) // run) + base`, if that is the size for each value of the symbol."""
    places = np.arange(least, greatest + 1)
    try:
        values = evaluate(size, {symbol: places})
    except NotImplementedError:
        return None
    if not np.isfinite(values).all():
        return None
    steps = np.flatnonzero(np.diff(values)) + 1
    if len(steps) == 0:
        return sympy.Integer(int(values[0]))
    if len(steps) == 1:
        return None
    run, rise = int(steps[1] - steps[0]), int(values[steps[0]] - values[0])
    shift = int(-places[steps[0]] % run)
    bases = values - rise * ((places + shift) // run)
    if (bases != bases[0]).any():
        return None
    return rise * functions.FloorDiv(symbol + shift, sympy.Integer(run)) + int(bases[0])
