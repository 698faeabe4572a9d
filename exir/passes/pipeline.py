"""The order of the passes, from a functional graph to the calls that a backend's runtime will make."""

import dataclasses

from rushlight.exir.backends.target import Stages, Target
from rushlight.exir.ir.editing import copy_graph
from rushlight.exir.ir.invariants import check_graph
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import blocks, own_blocks
from rushlight.exir.passes.concatenations import join_parts
from rushlight.exir.passes.fold import fold_constants
from rushlight.exir.passes.layout import choose_layouts
from rushlight.exir.passes.numbers import lower_numbers
from rushlight.exir.passes.simplify import simplify
from rushlight.exir.passes.state import write_back


def optimized(reference: Method, target: Target) -> Method:
    method = run_stages(reference, target.stages)
    for block in own_blocks(method.graph) if target.strided else ():
        join_parts(block)
    write_back(method, target)
    for block in own_blocks(method.graph):
        lower_numbers(block, target=target)
        choose_layouts(block, target)
        check_graph(block, "choose layouts", functional=False)
        for name, stage in target.after_layouts.items():
            stage(block)
            check_graph(block, name, functional=False)
    return method


def run_stages(reference: Method, stages: Stages) -> Method:
    """On a copy, which is tidied before and after."""
    method = dataclasses.replace(reference, graph=copy_graph(reference.graph))
    tidy: Stages = {"simplify": simplify, "fold constants": fold_constants}
    for block in blocks(method.graph):
        for name, stage in [*tidy.items(), *stages.items(), *tidy.items()]:
            stage(block)
            check_graph(block, name)
    return method
