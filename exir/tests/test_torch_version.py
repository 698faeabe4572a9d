"""A torch in which a private part has moved is named as the cause."""

import subprocess
import sys

import pytest
import torch
from torch.fx.proxy import TracerBase

import rushlight


@pytest.mark.parametrize(
    ("owner", "name"), [(TracerBase, "_filter_traceback_frames"), (torch.library, "_scoped_library")]
)
def test_a_part_that_is_patched(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(rushlight.ExportError, match=rf"can't export with torch 2.*{name}.*pip install"):
        rushlight.export(torch.neg, torch.ones(2))


@pytest.mark.parametrize("move", ["del torch.export.dynamic_shapes._DimHint", "del torch._sym_sqrt"])
def test_a_part_that_is_imported(move):
    code = f"import torch, rushlight\n{move}\nimport rushlight.exir"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "ExportError: rushlight can't export with torch" in result.stderr
