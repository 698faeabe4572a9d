"""What a file says beyond ExecuTorch's format: our metadata, and debug data."""

from collections.abc import Mapping, Sequence

from torch import fx

from rushlight.exir.emitter import training
from rushlight.exir.emitter.guards import guards, size_ranges
from rushlight.exir.emitter.method import MethodEmitter
from rushlight.exir.ir.nodes import Facts, name_of, origin_of
from rushlight.exir.ir.origin import Origin
from rushlight.schema import codec, debug, metadata, structure

# The first release that reads metadata.VERSION.
_RELEASE = "0.6.0"


def metadata_record(
    methods: Sequence[MethodEmitter], shared_arena: int, entries: Mapping[str, str], strip: bool
) -> bytes | None:
    records = [_method_record(method, methods, strip) for method in methods]
    is_blank = all(record == metadata.MethodRecord(record.name) for record in records)
    # A native file always states its version, which covers the meaning of its operators.
    if is_blank and not shared_arena and not entries and not methods[0].lowered._target.strided:
        return None
    user_entries = [metadata.Entry(key, value) for key, value in entries.items()]
    record = metadata.Metadata(metadata.VERSION, _RELEASE, records, shared_arena, user_entries)
    return codec.encode(record, metadata.IDENTIFIER)


def _method_record(method: MethodEmitter, methods: Sequence[MethodEmitter], strip: bool) -> metadata.MethodRecord:
    lowered = method.lowered
    assert method.plan.container_meta_type is not None
    return metadata.MethodRecord(
        method.name,
        input_names=[] if strip else lowered._signature.input_names,
        parameter_names=[] if strip else lowered._signature.parameter_names,
        ranges=size_ranges(lowered._rules),
        guards=guards(lowered._rules, lowered._signature, strip),
        changed_inputs=lowered._method.changed_inputs,
        result_names=structure.parse(method.plan.container_meta_type.encoded_out_str).result_names(),
        training_buffers=training.buffers(lowered, [other.lowered for other in methods]) if lowered._trains else [],
        frozen_weights=training.frozen_weights(lowered) if lowered._trains else [],
    )


def debug_record(methods: Sequence[MethodEmitter]) -> bytes:
    origins: dict[Origin, int] = {}

    def number(origin: Origin) -> int:
        return -1 if origin == Origin() else origins.setdefault(origin, len(origins))

    records = []
    for method in methods:
        record = debug.MethodDebug(method.name, [number(origin_of(step.node)) for step in method.code.steps])
        for ref, node in method.weights.items():
            name = (Facts(node).state or Facts(node)).name
            record.weights.append(debug.NamedValue(ref.index, name, number(_weight_origin(node))))
        records.append(record)
    keyed = [
        debug.KeyedWeight(key, name_of(node), number(_weight_origin(node)))
        for method in methods
        for key, node in method.keyed_weights.items()
    ]
    table = [debug.Origin(origin.module, origin.module_type, origin.file, origin.line) for origin in origins]
    return codec.encode(debug.DebugData(table, records, keyed), debug.IDENTIFIER)


def _weight_origin(node: fx.Node) -> Origin:
    """That of its first reader. A packed weight's own is that of wherever a pass inserted it."""
    return origin_of(next(iter(node.users), node))
