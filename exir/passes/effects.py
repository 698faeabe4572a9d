"""Operators with side effects, which torch chains together with tokens."""

from torch import fx
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.export.graph_signature import InputKind

from rushlight.exir.ir.nodes import aten, calls


def without_tokens(program: ExportedProgram) -> ExportedProgram:
    """A file keeps its calls in order without them. It prints nothing, as it has none of Python's `print` either."""
    if any(spec.kind is InputKind.TOKEN for spec in program.graph_signature.input_specs):
        _remove_effect_tokens(program)
        for module in filter(lambda item: isinstance(item, fx.GraphModule), program.graph_module.modules()):
            for node in calls(module.graph, aten._print.default):
                module.graph.erase_node(node)
    return program
