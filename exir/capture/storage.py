"""Refuses a model that looks at how an input lies in memory, if a file's input would lie otherwise."""

from collections.abc import Sequence

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from rushlight.errors import ExportError
from rushlight.exir.ir.origin import read_origin


def check_storage_is_unseen(exported: ExportedProgram, examples: Sequence[object]) -> None:
    """`examples` are the caller's own. A file gets each input contiguous, and with nothing around it."""
    names = [spec.arg.name for spec in exported.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    example_of = dict(zip(names, examples, strict=False))
    for node in exported.graph.nodes:
        if not str(node.target).startswith("aten.as_strided"):
            continue
        source = node.all_input_nodes[0]
        while getattr(source.target, "is_view", False):
            source = source.all_input_nodes[0]
        example = example_of.get(source.name)
        counts_from_storage = len(node.args) == len(node.target._schema.arguments) and node.args[-1] is not None
        if isinstance(example, torch.Tensor) and (
            not example.is_contiguous() or (counts_from_storage and example.storage_offset())
        ):
            raise ExportError(
                f"as_strided would see that the input {source.name} is a view; pass a contiguous copy of it, "
                f"in {read_origin(node)}"
            )
