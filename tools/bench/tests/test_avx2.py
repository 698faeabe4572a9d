import json
import os
import subprocess
import sys
from pathlib import Path

from rushlight.tools.bench.avx2 import Hold
from rushlight.tools.bench.machine import features

# NumPy asks the processor when it is imported.
SCRIPT = """
import json, sys
from rushlight.tools.bench.avx2 import hide_all_after_avx2
is_hidden = hide_all_after_avx2(sys.argv[1])
from numpy._core._multiarray_umath import __cpu_features__ as found
print(json.dumps([is_hidden, *(found.get(name, False) for name in ("AVX2", "AVX512F"))]), flush=True)
import ctypes
ctypes.string_at(8)
"""


def test_the_mask_hides_what_is_newer_than_avx2_and_no_real_fault():
    command = [sys.executable, "-c", SCRIPT, Path(os.environ["CPUID_MASK"]).resolve()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    can_hide = "cpuid_fault" in features()
    assert json.loads(result.stdout) == [can_hide, "avx2" in features(), "avx512f" in features() and not can_hide]
    assert result.returncode == -11


def test_without_the_mask_only_engines_with_a_setting_are_held(monkeypatch):
    makers = ["rushlight", "executorch", "onnxruntime", "openvino"]
    assert [*filter(Hold(None).reaches, makers)] == ["rushlight", "openvino"]
    assert all(map(Hold(Path("mask.so")).reaches, makers))
    monkeypatch.setattr(os, "environ", {})
    Hold(None).apply()
    assert os.environ == {"RUSHLIGHT_MAX_ISA": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
