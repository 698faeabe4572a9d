"""How flat inputs and outputs nest, in terms that need no torch: tuples, lists and dicts."""

import json
from typing import Any

from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.lowering import Lowered
from rushlight.schema.program import ContainerMetadata

_PYTREE_PROTOCOL = 1


def container_metadata(lowered: Lowered) -> ContainerMetadata:
    method = lowered._method
    outputs = _encode(method.output_structure)
    if lowered._trains:
        count = method.output_structure.num_leaves + len(method.trainable)
        outputs = _encode(pytree.tree_structure((0,) * count))
    return ContainerMetadata(
        *(json.dumps([_PYTREE_PROTOCOL, tree]) for tree in (_encode(lowered._signature.structure), outputs))
    )


def _encode(structure: pytree.TreeSpec) -> dict[str, Any]:
    if structure.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    children = [_encode(structure.child(index)) for index in range(structure.num_children)]
    keys = _keys(structure)
    kind = "dict" if keys is not None else "list" if structure.type is list else "tuple"
    return {"type": f"builtins.{kind}", "context": json.dumps(keys), "children_spec": children}


def _keys(structure: pytree.TreeSpec) -> list[Any] | None:
    """The names of a node's children, unless it is a sequence. Output classes and dataclasses have them too."""
    node = pytree.SUPPORTED_NODES[structure.type]
    value = node.unflatten_fn([0] * structure.num_children, structure.context)
    if isinstance(value, tuple | list) or node.flatten_with_keys_fn is None:
        return None
    entries = [entry for entry, _ in node.flatten_with_keys_fn(value)[0]]
    if any(isinstance(entry, pytree.SequenceKey) for entry in entries):
        return None
    keys = [entry.key if isinstance(entry, pytree.MappingKey) else getattr(entry, "name", entry) for entry in entries]
    for key in keys:
        if not isinstance(key, str | int):
            raise ExportError(f"the keys of a dict of inputs or outputs must be strings or ints, got {key!r}")
    return keys
