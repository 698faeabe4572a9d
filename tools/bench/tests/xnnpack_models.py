"""XNNPACK files of published models cross both ways between ExecuTorch and rushlight."""

import os
from argparse import Namespace

import pytest

from rushlight.tools.bench.inference import race_model
from rushlight.tools.bench.report import wrong_outputs
from rushlight.tools.bench.rounds import Limits
from rushlight.tools.bench.xnnpack import PAIRINGS, THEIRS_HERE, THEIRS_THERE


@pytest.mark.parametrize("model", os.environ["MODELS"].split())
def test_each_pairing_matches_eager_and_we_take_no_more_memory(model, tmp_path):
    one_round = Limits(least_rounds=1, most_seconds=0)
    [result] = race_model(model, PAIRINGS, Namespace(cache=tmp_path, threads=[1], limits=one_round))
    assert wrong_outputs([result]) == ""
    assert result.figures[THEIRS_HERE].growth_bytes <= result.figures[THEIRS_THERE].growth_bytes
