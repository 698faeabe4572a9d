"""Puts the methods of one file together."""

from collections import Counter
from collections.abc import Mapping

from rushlight.errors import ExportError
from rushlight.exir.backends.unfused import explain
from rushlight.exir.emitter import training
from rushlight.exir.emitter.method import MethodEmitter
from rushlight.exir.emitter.program import Layout, Program
from rushlight.exir.emitter.records import debug_record, metadata_record
from rushlight.exir.emitter.storage import STATE_ARENA, Storage
from rushlight.exir.ir.nodes import blocks, constant_of, tensor_key
from rushlight.exir.lowering import Lowered, drop_packed_weights
from rushlight.schema import debug, metadata


def assemble(
    methods: Mapping[str, Lowered],
    strip: bool,
    entries: Mapping[str, str] | None,
    layout: Layout,
    spends: bool = False,
    explains: bool = True,
) -> tuple[Program, list[MethodEmitter]]:
    """If it `spends` the methods, their packed weights move into the program."""
    entries = checked_metadata(entries)
    _check_methods(methods)
    storage = Storage(
        max(lowered._target.alignment for lowered in methods.values()),
        names_state=any(lowered._trains for lowered in methods.values()),
    )
    emitters = [MethodEmitter(name, methods[name], storage, layout.plans_io) for name in sorted(methods)]
    for emitter in emitters:
        if emitter.lowered._method.states:
            emitter.plan.non_const_buffer_sizes.append(storage.state_size)
    stateful = sum(bool(lowered._method.states) for lowered in methods.values())
    record = metadata_record(emitters, STATE_ARENA if stateful > 1 else 0, entries, strip)
    if record is not None:
        storage.named_data[metadata.KEY] = record
    if not strip:
        storage.named_data[debug.KEY] = debug_record(emitters)
    getters = [getter for emitter in emitters if emitter.lowered._trains for getter in training.getters(emitter)]
    if spends:
        drop_packed_weights(methods)
    program = Program([*(emitter.plan for emitter in emitters), *getters], storage, layout)
    program.quantization = next(filter(None, (lowered._quantization for lowered in methods.values())), None)
    program.unfused = {name: explain(lowered) for name, lowered in methods.items() if explains}
    return program, emitters


def checked_metadata(entries: object) -> Mapping[str, str]:
    if entries is None:
        return {}
    if not isinstance(entries, Mapping):
        raise ExportError(f"metadata must be a mapping of strings to strings, got {type(entries).__name__}")
    for key, value in entries.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise ExportError(
                f"metadata holds strings only, got {key!r}: {value!r:.60}; use json.dumps for other values"
            )
        try:
            (key + value).encode()
        except UnicodeEncodeError as error:
            raise ExportError(f"the metadata entry {key!r} is not valid text: {error.reason}") from None
    return entries


def _check_methods(methods: Mapping[str, Lowered]) -> None:
    if not methods:
        raise ExportError("a program needs at least one method")
    for name, lowered in methods.items():
        if not isinstance(name, str) or not isinstance(lowered, Lowered):
            raise ExportError(
                f"expected a method's name and a Graph from `lower`, got {name!r} and {type(lowered).__name__}"
            )
    states = {state.key: state for lowered in methods.values() for state in lowered._method.states}
    users = Counter(state.key for lowered in methods.values() for state in lowered._method.states)
    for name, lowered in methods.items():
        constants = [constant_of(node) for block in blocks(lowered._reference.graph) for node in block.nodes]
        for key in states.keys() & {tensor_key(constant) for constant in constants if constant is not None}:
            raise ExportError(
                f"{name} takes {states[key].name} for a constant, but another method changes it: "
                "give all the graphs to one call of `lower`, as a dict"
            )
        for state in lowered._method.states:
            if users[state.key] > 1 and not lowered._target.shares_state:
                raise ExportError(
                    f"several methods use {state.name}, but ExecuTorch would give each its own copy: "
                    f'use the "native" backend, not "{lowered._target.name}"'
                )
