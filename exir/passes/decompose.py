"""Has PyTorch make a captured program functional, and spell it with the operators that a backend has."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.export import ExportedProgram

from rushlight.exir.backends.kernels import has_kernel
from rushlight.exir.backends.target import Target
from rushlight.exir.capture.gradients import label_gradients
from rushlight.exir.capture.torch_export import grad_mode_for, quick_decomposition, torch_export_settings
from rushlight.exir.ir.graph import Graph
from rushlight.exir.passes.backward import TRAINING_REWRITES
from rushlight.exir.passes.decompositions import REWRITES
from rushlight.exir.passes.effects import without_tokens

Table = dict[Any, Callable[..., Any]]


@quick_decomposition()
def decompose(
    exported: ExportedProgram, graph: Graph, target: Target, also: Collection[object] = ()
) -> ExportedProgram:
    """One of the graph's programs. `also` names operators to dissolve with PyTorch's reference implementations."""
    table = _table(target, also) | (TRAINING_REWRITES if graph._trains else {})
    table |= {op: decomposition_table[op] for op in also if op in decomposition_table}
    with torch_export_settings("decomposing the model's operators"), grad_mode_for(graph._model, graph._trains):
        decomposed = without_tokens(exported.run_decompositions(table))
    # A question has no gradients.
    if graph._trains and not decomposed.call_spec.out_spec.is_leaf():
        label_gradients(decomposed)
    return decomposed


def can_dissolve(op: object, target: Target) -> bool:
    return op in decomposition_table or op in target.preserved


def _table(target: Target, dissolved: Collection[object]) -> Table:
    def has_own_kernel(op: object) -> bool:
        return isinstance(op, OpOverload) and not op.is_view and has_kernel(op, target.operators)

    table: Table = torch.export.default_decompositions().materialize()
    if target.strided:
        table = {op: function for op, function in table.items() if not has_own_kernel(op)}
    table |= {op: function for op, function in REWRITES.items() if not has_own_kernel(op)}
    table |= target.rewrites
    for op, keeps in target.preserved.items():
        if op in table and op not in dissolved:
            table[op] = _unless(keeps, table[op])
    return table


def _unless(keeps: Callable[..., bool], decomposition: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: NotImplemented if keeps(*args, **kwargs) else decomposition(*args, **kwargs)
