"""A file's bytes by module, dtype and segment, with what is wasted."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

from rushlight.schema import dtypes
from rushlight.schema.container import ProgramFile, release_pages
from rushlight.sdk.modules import Record, by_module
from rushlight.sdk.origins import Origins, origin_fields
from rushlight.sdk.size.parts import Part

_SAMPLE = 4096
_CHUNK = 16 << 20


def break_down(file: ProgramFile, parts: list[Part]) -> Record:
    """`kinds` and `segments` each add up to the file; `modules`, `dtypes` and `contents` to what it stores."""
    stored = [part for part in parts if part.kind not in ("record", "external")]
    contents = sorted(map(_content, stored), key=lambda record: -record["bytes"])
    tables = file.flatbuffer_size - sum(part.counted for part in parts if part.offset < file.flatbuffer_size)
    kinds = _sum_by(parts, lambda part: part.kind) + Counter(tables=tables)
    kinds["padding"] = len(file.buffer) - kinds.total()
    return {
        "kinds": [{"kind": kind, "bytes": size} for kind, size in kinds.most_common()],
        "modules": by_module(contents, "bytes"),
        "dtypes": [{"dtype": dtype, "bytes": size} for dtype, size in _sum_by(stored, _dtype).most_common()],
        "segments": _segments(file, parts),
        "contents": contents,
        "external": _external(file, parts),
        "duplicates": _duplicates(stored),
    }


def _sum_by(parts: Iterable[Part], key: Callable[[Part], str]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for part in parts:
        sums[key(part)] += part.counted
    return sums


def _dtype(part: Part) -> str:
    return dtypes.NAME[part.tensor.scalar_type] if part.tensor else part.kind


def _content(part: Part) -> Record:
    shape = part.tensor.sizes if part.tensor else None
    record: Record = {"name": part.name, "dtype": _dtype(part), "shape": shape, "bytes": part.counted}
    return record | origin_fields(part.origin) | {"module": part.module}


def _external(file: ProgramFile, parts: list[Part]) -> list[Record]:
    """The weights that the program expects in a .ptd file: tensors, and those that delegates name."""
    rows = [_content(p) | {"bytes": dtypes.num_bytes(p.tensor)} for p in parts if p.kind == "external" and p.tensor]
    origins = Origins(file)
    for key, size in {weight.named_key: weight.size for part in parts for weight in part.weights}.items():
        if key and key not in file.named_data:
            name, origin = origins.of_key(key)
            rows.append({"name": name, "dtype": "named data", "shape": None, "bytes": size, **origin_fields(origin)})
    return sorted(rows, key=lambda row: -row["bytes"])


def _segments(file: ProgramFile, parts: list[Part]) -> list[Record]:
    """Each segment that holds something. `padding` is its unused bytes and those up to the next."""
    groups: dict[int | None, list[Part]] = defaultdict(list)
    for part in parts:
        if part.counted and part.offset >= file.flatbuffer_size:
            groups[part.segment].append(part)
    rows: list[Record] = [{"segment": None, "holds": "tables", "offset": 0, "bytes": file.flatbuffer_size}]
    for segment, members in groups.items():
        holds = ", ".join(sorted({part.kind for part in members}))
        size = sum(part.counted for part in members)
        rows.append({"segment": segment, "holds": holds, "offset": members[0].offset, "bytes": size})
    ends = [row["offset"] for row in rows[1:]] + [len(file.buffer)]
    return [row | {"padding": end - row["offset"] - row["bytes"]} for row, end in zip(rows, ends, strict=True)]


def _duplicates(parts: list[Part]) -> list[Record]:
    """Equal bytes stored more than once. Only parts that agree in size and in samples are read in full."""
    groups = [[part for part in parts if part.counted == len(part.data) > 0 and part.kind != "mutable"]]
    keys: list[Callable[[memoryview], Hashable]] = [len, _samples, _digest]
    for key in keys:
        split: dict[Hashable, list[Part]] = defaultdict(list)
        for number, group in enumerate(groups):
            for part in group:
                split[number, key(part.data)].append(part)
        groups = [group for group in split.values() if len(group) > 1]
    rows: list[Record] = [
        {"names": [p.name for p in group], "wasted_bytes": group[0].counted * (len(group) - 1)} for group in groups
    ]
    return sorted(rows, key=lambda row: -row["wasted_bytes"])


def _samples(data: memoryview) -> bytes:
    samples = b"".join(data[at : at + _SAMPLE] for at in (0, len(data) // 2, max(0, len(data) - _SAMPLE)))
    release_pages(data)
    return hashlib.sha1(samples, usedforsecurity=False).digest()


def _digest(data: memoryview) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for at in range(0, len(data), _CHUNK):
        digest.update(data[at : at + _CHUNK])
        release_pages(data)
    return digest.digest()
