"""Holds engines to AVX2 without VNNI, on a processor that has more."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

# ONNX Runtime and XNNPACK have no such setting: they ask the processor.
_VARIABLES = {"rushlight": "RUSHLIGHT_MAX_ISA", "openvino": "ONEDNN_MAX_CPU_ISA"}


def hide_all_after_avx2(library: Path) -> bool:
    """From what this process loads next. Returns whether the machine can."""
    hide = ctypes.CDLL(str(library)).hide_all_after_avx2
    hide.restype = ctypes.c_bool
    return bool(hide())


@dataclass(frozen=True)
class Hold:
    # cpuid_mask.cpp's library, or None on a machine where it does not work.
    mask: Path | None

    def reaches(self, maker: str) -> bool:
        return self.mask is not None or maker in _VARIABLES

    def apply(self) -> None:
        """To this process, before it imports an engine."""
        os.environ.update(dict.fromkeys(_VARIABLES.values(), "AVX2"))
        if self.mask and not hide_all_after_avx2(self.mask):
            raise RuntimeError("cannot hide the processor's newer instructions")
