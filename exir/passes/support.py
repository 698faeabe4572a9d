"""Finds every call that the file's runtime could not make."""

import operator
from collections import defaultdict

import torch
from torch import fx

from rushlight.errors import ExportError
from rushlight.exir.backends.kernels import Kernel, Style, select_kernel
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.interpreter import has_blocks
from rushlight.exir.ir.nodes import calls, operator_name, origin_of, own_blocks, type_of
from rushlight.exir.ir.types import dtype_name, tensors_in

_INDICES_AND_MASKS = (torch.bool, torch.int32, torch.int64)
_LIBRARIES = ("aten", "prims", "higher_order", "transformers")
_MOST_AXES = 16
_MOST_PLACES_SHOWN = 5


def unsupported_calls(graph: fx.Graph, target: Target) -> dict[fx.Node, str]:
    nodes = [node for block in own_blocks(graph) for node in calls(block) if node.target is not operator.getitem]
    return {node: reason for node in nodes if (reason := _objection(node, target)) is not None}


def refusal(reasons: dict[fx.Node, str], target: Target) -> ExportError:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for node, reason in reasons.items():
        places[f"{operator_name(node.target)}: {reason}"][f"    in {origin_of(node)}"] = None
    lines = [f'the "{target.name}" backend can\'t run this model:']
    for problem, origins in places.items():
        lines += [f"  {problem}", *list(origins)[:_MOST_PLACES_SHOWN]]
        if len(origins) > _MOST_PLACES_SHOWN:
            lines.append(f"    and in {len(origins) - _MOST_PLACES_SHOWN} more places")
    return ExportError("\n".join(lines))


def _objection(node: fx.Node, target: Target) -> str | None:
    if has_blocks(node):
        return target.objection(node)
    kernel = select_kernel(node, target)
    if kernel is None:
        is_foreign = getattr(node.target, "namespace", "aten") not in _LIBRARIES
        hint = "; if your app will supply one, list it in custom_operators" if is_foreign else ""
        return f"there is no kernel for this operator{hint}"
    if node.target is round and len(node.args) > 1:
        return "a size can only be rounded to a whole number"
    if any(isinstance(value, complex) for value in kernel.args):
        return "a file can't hold a complex number as an argument; make it a tensor"
    return _type_objection(node, kernel, target) or target.objection(node)


def _type_objection(node: fx.Node, kernel: Kernel, target: Target) -> str | None:
    tensors = [tensor for item in (*node.all_input_nodes, node) for tensor in tensors_in(type_of(item))]
    if any(tensor.rank > _MOST_AXES for tensor in tensors):
        return f"a tensor has at most {_MOST_AXES} axes"
    if kernel.style is Style.NUMBER:
        return None
    used = {
        tensor.dtype for index, tensor in enumerate(tensors) if index == 0 or tensor.dtype not in _INDICES_AND_MASKS
    }
    missing = set(map(dtype_name, used)) - target.operators[kernel.name]
    return f"its kernel does not take {', '.join(sorted(missing))}" if missing else None
