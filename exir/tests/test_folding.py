"""What depends on weights alone is computed at export, unless the file would grow much."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.passes import fold
from rushlight.exir.tests.matching import kernels_of, matches_eager

SIDE = 256


def work_of(program):
    return [name for name in kernels_of(program) if name.startswith("rushlight") or "view" not in name]


@pytest.mark.parametrize("parametrize", [parametrizations.weight_norm, parametrizations.spectral_norm])
def test_a_parametrized_weight_is_folded_and_stored_once(parametrize):
    program = matches_eager(parametrize(nn.Linear(SIDE, SIDE)), (torch.randn(2, SIDE),))
    assert work_of(program) == ["rushlight::linear"]
    assert len(program.buffer) < 1.1 * 4 * SIDE * SIDE


class Uses(nn.Module):
    """Adds `function` of its weight and its few numbers to a layer's result."""

    def __init__(self, function, features):
        super().__init__()
        self.function, self.layer = function, nn.Linear(SIDE, features)
        self.few = nn.Parameter(torch.randn(SIDE))
        self.register_buffer("small", torch.randint(100, (SIDE, SIDE), dtype=torch.int8))

    def forward(self, x):
        return self.layer(x).sum() * self.function(self)


def mask(model):
    distances = model.few[:, None] - model.few
    return distances.masked_fill(distances > 0, -100).masked_fill(distances < 0, 0)


@pytest.mark.parametrize(
    ("function", "features", "kernel", "is_folded"),
    [
        (mask, 20 * SIDE, "aten::gt", True),
        (mask, SIDE, "aten::gt", False),
        (lambda model: model.few[:, None] - model.few, 20 * SIDE, "aten::sub", False),
        (lambda model: model.small * model.few, 20 * SIDE, "aten::mul", False),
        (lambda model: (model.few[:, None] - model.few).amax(0), SIDE, "aten::amax", True),
    ],
    ids=["table", "table_beside_few_weights", "broadcast", "widened_weight", "large_on_the_way"],
)
def test_a_large_result_is_stored_only_if_it_is_a_small_share_and_saves_work(function, features, kernel, is_folded):
    program = matches_eager(Uses(function, features), (torch.randn(2, SIDE),))
    growth = len(program.buffer) - 4 * SIDE * features
    assert (growth > 4 * SIDE * SIDE) == (is_folded and function is mask)
    assert not (is_folded and kernel in kernels_of(program))


def test_rows_of_a_large_table_take_one_computation_and_do_not_hold_it(monkeypatch):
    def rows(model):
        table = (torch.arange(1024.0)[:, None] * model.few).sin()
        return torch.stack([table[i] for i in range(1, 9)])

    results = []

    def recorded(target, args):
        results.append((target, args))
        return call_operator(target, args)

    monkeypatch.setattr(fold, "call_operator", recorded)
    assert "aten::sin" not in kernels_of(matches_eager(Uses(rows, SIDE), (torch.randn(2, SIDE),)))
    assert [target for target, _ in results].count(torch.ops.aten.sin.default) == 1
    [joined] = [args[0] for target, args in results if target._opname in ("cat", "stack")]
    assert all(row.untyped_storage().nbytes() == row.nbytes for row in joined)
