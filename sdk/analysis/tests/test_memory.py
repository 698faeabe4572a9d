import itertools
import os
from pathlib import Path

import pytest

from rushlight.schema.container import read_program
from rushlight.sdk.analysis.memory import live_at_fullest, memory_plan
from rushlight.sdk.origins import Origins

PROGRAMS = sorted([*Path(os.environ["CORPUS"]).glob("*/model.pte"), *Path(os.environ["PROGRAMS"]).glob("*.pte")])


def plans(path):
    file = read_program(path)
    return [memory_plan(plan, Origins(file)) for plan in file.program.execution_plan]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_tensors_that_live_together_lie_apart(path):
    """Both exporters plan so, which checks the lifetimes that we recover. A result may take an argument's place."""
    for plan in plans(path):
        assert sum(tensor["bytes"] for tensor in live_at_fullest(plan)) <= plan["planned_bytes"]
        for a, b in itertools.combinations(plan["tensors"], 2):
            together = max(a["first"], b["first"]) < min(a["last"], b["last"])
            overlap = max(a["offset"], b["offset"]) < min(a["offset"] + a["bytes"], b["offset"] + b["bytes"])
            assert not (together and overlap and a["arena"] == b["arena"]), (a, b)


def test_state_lives_throughout():
    [plan] = plans(Path(os.environ["CORPUS"]) / "state_kv_cache/model.pte")
    lasting = [t for t in plan["tensors"] if (t["first"], t["last"]) == (0, plan["instructions"] - 1)]
    assert lasting != [] == [tensor for tensor in lasting if tensor["operator"]]


def test_a_residual_lives_through_its_block():
    [plan] = plans(Path(os.environ["PROGRAMS"]) / "portable.pte")
    [stem] = [tensor for tensor in plan["tensors"] if tensor["module"] == "stem"]
    sums = [tensor for tensor in plan["tensors"] if tensor["operator"] == "aten::add.out"]
    assert (stem["bytes"], stem["first"], stem["last"]) == (4 * 16 * 32 * 32, 0, sums[0]["first"])
