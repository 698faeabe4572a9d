"""What a file tells a trainer about a training method."""

import contextlib
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from rushlight.exir.capture.eager import copies_of, restoring_modes
from rushlight.exir.capture.snapshot import with_private_state
from rushlight.exir.emitter.method import MethodEmitter
from rushlight.exir.emitter.storage import bytes_of
from rushlight.exir.emitter.values import literal
from rushlight.exir.ir.nodes import State, TensorKey, blocks, constant_of, name_of, placeholders, results
from rushlight.exir.ir.origin import WRAPPED
from rushlight.exir.lowering import Lowered
from rushlight.schema import metadata
from rushlight.schema import program as schema


def getters(emitter: MethodEmitter) -> list[schema.ExecutionPlan]:
    names = [state.name for state in _states_at(emitter.lowered, emitter.lowered._method.trainable)]
    first_parameter = len(emitter.plan.outputs) - len(names)
    return [
        _getter(f"__et_training_gradients_index_{emitter.name}", [first_parameter - len(names)]),
        _getter(f"__et_training_fqn_{emitter.name}", names),
        _getter(f"__et_training_parameters_index_{emitter.name}", [first_parameter]),
    ]


def _getter(name: str, outputs: list[Any]) -> schema.ExecutionPlan:
    values = [schema.EValue(literal(output)) for output in outputs]
    indices = list(range(len(values)))
    return schema.ExecutionPlan(name, None, values, [], indices, [schema.Chain()], non_const_buffer_sizes=[0])


def digest(name: str, weight: torch.Tensor) -> tuple[int, int]:
    return zlib.crc32(name.encode()), zlib.crc32(bytes_of(weight))


def frozen_weights(lowered: Lowered) -> list[int]:
    """They are taken before any folding or packing, so a checkpoint fits every export of the same model."""
    nodes = [node for block in blocks(lowered._reference.graph) for node in block.nodes]
    weights = {name_of(node): constant_of(node) for node in nodes}
    digests = [digest(name, weight) for name, weight in weights.items() if name and weight is not None]
    return [crc for pair in sorted(digests) for crc in pair]


def buffers(lowered: Lowered, methods: Sequence[Lowered]) -> list[metadata.TrainingBuffer]:
    """One is learned unless inference changes it. Then it belongs to a sequence, as a hidden state does."""
    trained = {state.key for state in _states_at(lowered, lowered._method.trainable)}
    states = {state.key: state for method in methods for state in method._method.states if state.key not in trained}
    passing = {key for other in methods if not other._trains for key in _sequence_state(other, trained)}
    if candidates := _sequence_state(lowered, trained):
        passing |= candidates & _changed_in_eval_mode(lowered)
    return [metadata.TrainingBuffer(state.name, key not in passing) for key, state in states.items()]


def _sequence_state(lowered: Lowered, trained: set[TensorKey]) -> set[TensorKey]:
    """What the method writes, apart from what follows from the trained weights and no input, as their average does."""
    method = lowered._reference
    slots, state_at = placeholders(method.graph), method.state_at
    of_inputs = _reached_from(method.graph, {slot for index, slot in enumerate(slots) if index not in state_at})
    of_weights = _reached_from(method.graph, {slots[index] for index in state_at if state_at[index].key in trained})
    return {
        state_at[index].key
        for index, value in zip(reversed(method.written), reversed(results(method.graph)), strict=False)
        if index in state_at and (value in of_inputs or value not in of_weights)
    }


def _reached_from(graph: fx.Graph, sources: set[fx.Node]) -> set[fx.Node]:
    for node in graph.nodes:
        if not sources.isdisjoint(node.all_input_nodes):
            sources.add(node)
    return sources


def _states_at(lowered: Lowered, indices: Iterable[int]) -> list[State]:
    state_at = lowered._method.state_at
    return [state_at[index] for index in indices if index in state_at]


def _changed_in_eval_mode(lowered: Lowered) -> set[TensorKey]:
    model = lowered._model.get_submodule(WRAPPED)
    args, kwargs = pytree.tree_unflatten(copies_of(lowered._signature.examples), lowered._signature.structure)
    initial = {state.key: state.initial for state in lowered._method.states}
    with with_private_state(model, initial) as read, restoring_modes(model), torch.no_grad(), torch.random.fork_rng([]):
        model.eval()
        before = read()
        versions = {key: value._version for key, value in before.items()}
        with contextlib.suppress(Exception):  # A model that only trains may refuse.
            model(*args, **kwargs)
        return {
            key
            for key, value in read().items()
            if value._version != versions[key]
            or value.data_ptr() != before[key].data_ptr()
            or bytes_of(value) != bytes_of(initial[key])
        }
