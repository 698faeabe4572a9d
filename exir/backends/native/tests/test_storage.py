"""A float32 weight that 16 bits hold exactly is stored in them, and no result changes."""

import math
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import rushlight
from rushlight import exir
from rushlight.exir.backends.native import packing
from rushlight.exir.backends.native.storage import NARROW_DTYPES, Storage, narrowest, scaled
from rushlight.exir.backends.native.tests.fusion import Formula, kernels_of, weight_dtypes

each_dtype = pytest.mark.parametrize("dtype", NARROW_DTYPES, ids=str)


def rounded(model, dtype):
    return model.to(dtype).float().eval()


def tied():
    model = Formula(lambda table, head, ids: head(table(ids)), nn.Embedding(70, 24), nn.Linear(24, 70))
    model.parts[1].weight = model.parts[0].weight
    return model


def with_norm(*layers):
    return Formula(lambda net, x: net(x), nn.Sequential(*layers))


def separable():
    layers = nn.Conv2d(3, 230, 1), nn.Conv2d(230, 230, 3, padding=1, groups=230), nn.Conv2d(230, 5, 1, bias=False)
    return with_norm(*(part for layer in layers for part in (layer, nn.BatchNorm2d(layer.out_channels))))


IDS = torch.tensor([[69, 0, 17], [16, 64, 5]])
CASES = {
    "one row": (lambda: nn.Linear(800, 70), randn(1, 800)),
    "many rows": (lambda: nn.Linear(33, 70), randn(2, 19, 33)),
    "a product": (lambda: Formula(lambda w, x: x @ w, randn(9, 20)), randn(3, 9)),
    "a scaled layer": (lambda: Formula(lambda layer, x: layer(x) * 0.22 + x, nn.Linear(20, 20)), randn(9, 20)),
    "a table": (lambda: nn.Embedding(70, 24), IDS),
    "a tied table": (tied, IDS),
    "1-D": (lambda: nn.Conv1d(4, 70, 3), randn(2, 4, 9)),
    "groups": (lambda: with_norm(nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6)), randn(1, 4, 9, 11)),
    "Winograd": (lambda: with_norm(nn.Conv2d(20, 40, 3, bias=False), nn.BatchNorm2d(40)), randn(1, 20, 22, 22)),
    "separable": (separable, randn(1, 3, 24, 24)),
}


@each_dtype
@pytest.mark.parametrize("case", CASES)
def test_the_results_have_the_same_bits(case, dtype, monkeypatch):
    build, x = CASES[case]
    model = rounded(build(), dtype)
    assert kernels_of(model, x)
    assert weight_dtypes(model, x) == {dtype}
    narrow = rushlight.export(model, x).buffer
    monkeypatch.setattr(packing, "narrowest", lambda *_: Storage(torch.float32))
    wide = rushlight.export(model, x).buffer
    assert len(narrow) < len(wide)
    np.testing.assert_array_equal(rushlight.load(narrow)(x), rushlight.load(wide)(x), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, torch.bfloat16),
        (2.0**100, torch.bfloat16),
        (2.0**-133, torch.bfloat16),
        (-math.inf, torch.bfloat16),
        (math.nan, torch.bfloat16),
        (1 + 2.0**-10, torch.float16),
        (1023 * 2.0**-24, torch.float16),
        (65504, torch.float16),
        (1023 * 2.0**-25, torch.float32),
        (2 * 65504, torch.float32),
        (2.0**-134, torch.float32),
        (1 + 2.0**-11, torch.float32),
        (torch.finfo(torch.float32).max, torch.float32),
    ],
)
def test_the_last_weight_decides(value, dtype):
    weight = torch.ones(300, 500)
    weight[-1, -1] = value
    assert narrowest(weight) == Storage(dtype)


@each_dtype
def test_every_number_comes_through(dtype):
    weight = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).float()[:, None]
    model, x = Formula(lambda x: F.linear(x, weight)), torch.ones(1, 1)
    assert weight_dtypes(model, x) == {dtype}
    np.testing.assert_array_equal(rushlight.load(rushlight.export(model, x).buffer)(x), weight.T)


def test_float16_on_the_oldest_processor(tmp_path):
    model, x = rounded(nn.Linear(33, 70), torch.float16), torch.ones(2, 33)
    rushlight.export(model, x).save(tmp_path / "model.pte")
    script = "import numpy as np, rushlight; np.save('y', rushlight.load('model.pte')(np.ones((2, 33), 'f')))"
    oldest = "SSE2" if platform.machine() == "x86_64" else "NEON"
    environment = os.environ | {"RUSHLIGHT_MAX_ISA": oldest, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), model(x))


def test_a_scale_is_taken_out_only_if_that_helps():
    weight, scale = randn(5, 7).bfloat16().float(), torch.tensor([0.3, 0, -7.1, 1e-20, 1])
    assert narrowest(scaled(weight, scale), scale).scale is scale
    assert narrowest(weight / 8, torch.full([5], 1 / 8)) == Storage(torch.bfloat16)
    assert narrowest(scaled(randn(5, 7), scale), scale) == Storage(torch.float32)


def test_a_table_with_another_use_is_stored_once():
    model = rounded(Formula(lambda table, ids: F.embedding(ids, table) + table[ids], randn(70, 24)), torch.bfloat16)
    assert weight_dtypes(model, IDS) == {torch.float32}


def test_methods_share_a_narrow_weight_in_a_separate_file(tmp_path):
    model, x = rounded(nn.Linear(256, 256), torch.bfloat16), randn(9, 256)
    program = exir.emit(exir.lower({"one": exir.trace(model, x[:1]), "many": exir.trace(model, x)}))
    program.save(tmp_path / "model.pte", tmp_path / "model.ptd")
    assert 2 * 256 * 256 < (tmp_path / "model.ptd").stat().st_size < 2.1 * 256 * 256
    module = rushlight.load(tmp_path / "model.pte", data=tmp_path / "model.ptd")
    torch.testing.assert_close(torch.from_numpy(module.run("many", [x])[0]), model(x))
    torch.testing.assert_close(torch.from_numpy(module.run("one", [x[:1]])[0]), model(x[:1]))


def test_a_trained_weight_stays_float32():
    model = rounded(Formula(lambda layer, x: layer(x).square().mean(), nn.Linear(8, 8)), torch.bfloat16)
    x, optimizer = randn(4, 8), torch.optim.SGD(model.parameters(), lr=1e-3)
    trainer = rushlight.Trainer(rushlight.export_training(model, (x,)).buffer, rushlight.SGD(lr=1e-3))
    for _ in range(3):
        optimizer.zero_grad()
        (loss := model(x)).backward()
        optimizer.step()
        assert trainer.step(x) == pytest.approx(loss.item(), rel=1e-5)
