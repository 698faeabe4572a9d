"""A row's results have the same bits whatever other rows are in the call. Generation relies on that."""

import os
import platform
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP

import rushlight
from rushlight.exir.tests.matching import kernels_of

WIDTH, MOST_ROWS = 72, 128
LIMITS = {"x86_64": ["SSE2", "SSE4", "AVX2", "AVX2_VNNI", "AVX512", "AVX512_VNNI"], "aarch64": ["NEON", "NEON_DOT"]}
# A process chooses its instruction set once.
SCRIPT = f"""
import pathlib
import numpy as np
import rushlight

x = np.random.default_rng(0).normal(size=({MOST_ROWS}, {WIDTH})).astype("f")
x[9, 3], x[20, 5], x[21] = np.nan, np.inf, 0
for path in pathlib.Path().glob("*.pte"):
    whole, module = rushlight.load(path, threads=1)(x), rushlight.load(path, threads=2)
    for count in [*range(1, 26), 31, 33, 47, 48, 49, 64, 97, 127]:
        for rows in slice(count), slice(-count, None):
            for name, part in module(x[rows]).items():
                np.testing.assert_array_equal(part, whole[name][rows], f"{{name}} in {{path}}, for {{rows}}")
"""


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(WIDTH, features) for features in (96, 48))
        self.gate, self.up, self.down = nn.Linear(WIDTH, 811), nn.Linear(WIDTH, 811), nn.Linear(811, WIDTH)
        self.scaled, self.norm = nn.Linear(WIDTH, 130), nn.BatchNorm1d(130)
        self.norm.running_var.uniform_(0.5, 2)
        sizes = {"hidden_size": WIDTH, "intermediate_size": 100, "num_local_experts": 5, "num_experts_per_tok": 3}
        self.mixture = GptOssMLP(transformers.GptOssConfig(**sizes, experts_implementation="grouped_mm"))
        for weight in self.mixture.parameters():
            nn.init.normal_(weight, std=0.2)

    def forward(self, x):
        return {
            **{f"heads {index}": layer(x).view(x.shape[0], -1, 16) * 2 for index, layer in enumerate(self.heads)},
            "gated": x + self.down(F.silu(self.gate(x)) * self.up(x)),
            "scaled": F.gelu(self.norm(self.scaled(x))),
            "mixture": self.mixture(x[None])[0][0],
        }


class Functions(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies, self.stacked = nn.Buffer(torch.rand(1, 19, 1)), nn.Buffer(torch.randn(2, 12 * WIDTH, 70))
        self.vector = nn.Buffer(torch.randn(WIDTH))

    def forward(self, x):
        angles = (self.frequencies @ (1000 * x[None, None, :, 0]))[0].T
        best, places = x.topk(4)
        return {
            **{f"softmax of {n}": x[:, :n].softmax(-1) for n in (3, 8, 32, 33, WIDTH)},
            **{f"log_softmax of {n}": x[:, :n].log_softmax(-1) for n in (8, WIDTH)},
            **{f"sum of {n}": x[:, :n].sum(-1) for n in (4, 17, WIDTH)},
            **{f.__name__: f(x[:, :7]) for f in (torch.tanh, torch.exp, torch.erf, torch.sigmoid, F.softplus, F.mish)},
            "rms_norm": F.rms_norm(x, [WIDTH], self.vector),
            "layer_norm": F.layer_norm(x, [WIDTH], self.vector, self.vector),
            "rope": torch.cat([angles.cos(), angles.sin()], -1),
            "bmm": (x.repeat(2, 1, 12) @ self.stacked).transpose(0, 1),
            "dot": x @ self.vector,
            "topk": best / best.sum(-1, keepdim=True),
            "places": places,
            "mix": (x.view(-1, 8, 9) * x[:, :8, None]).sum(1),
            "variance": x.var(-1),
            "power": x[:, :5].abs() ** x[:, :1],
            "program": 30 * torch.tanh(x[:, ::2] / 30) * (x[:, 1::2].clamp(-7, 7) + 1),
        }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")

    def save(name, model, **options):
        program = rushlight.export(model, torch.randn(9, WIDTH), max_sizes={0: MOST_ROWS}, verify=False, **options)
        program.save(folder / f"{name}.pte")
        return kernels_of(program)

    torch.manual_seed(0)
    assert "aten::bmm" in save("functions", Functions())
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        assert save(dtype, Layers().to(dtype).float()).count("rushlight::grouped_linear") == 2
    for mode in "int16", "int8", "int4":
        assert save(mode, Layers(), quantize=mode).count("rushlight::quantized_grouped_linear") == 2
    return folder


@pytest.mark.parametrize("limit", LIMITS[platform.machine()])
def test_a_row_has_the_same_bits_among_any_others(folder, limit):
    environment = os.environ | {"RUSHLIGHT_MAX_ISA": limit, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, env=environment, check=True)
