"""The settings of a build for a small device: only some operators, and only one instruction set."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from .host import CACHE, ROOT, output, write_if_changed
from .toolchain import native_tools

SIMD_TARGETS = ("SSE2", "SSE4", "AVX2", "AVX3")


def _operator_list(programs: Sequence[Path]) -> Path:
    names = output(ROOT / "tools/list_operators", native_tools().flatc, *map(Path.absolute, programs)).encode()
    # Named after its content, since the build sees only the path.
    path = CACHE / "operators" / f"{hashlib.sha256(names).hexdigest()[:16]}.inc"
    write_if_changed(path, names)
    return path


def selection_settings(programs: Sequence[Path], simd: str | None) -> dict[str, str]:
    flags = [f"-DRUSHLIGHT_OPERATOR_LIST=<{_operator_list(programs)}>"] if programs else []
    flags += [f"-DRUSHLIGHT_SIMD={simd}"] if simd else []
    return {"SELECTION_FLAGS": " ".join(flags)} if flags else {}
