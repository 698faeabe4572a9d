"""XNNPACK files of published models cross both ways between ExecuTorch and rushlight."""

import os

import pytest

from rushlight.tools.bench.measure import TOLERANCE
from rushlight.tools.bench.xnnpack import THEIRS_HERE, THEIRS_THERE, cross


@pytest.mark.parametrize("model", os.environ["MODELS"].split())
def test_each_pairing_matches_eager_and_we_take_no_more_memory(model, tmp_path):
    figures = cross(model, tmp_path, threads=[1], rounds=1)[1]
    assert {pairing: each.error for pairing, each in figures.items() if each.error > TOLERANCE} == {}
    assert figures[THEIRS_HERE].growth_bytes <= figures[THEIRS_THERE].growth_bytes
