"""Writes the files that the fuzzer starts from: `seeds TEST_MODELS FOLDER`."""

import random
import sys
from pathlib import Path

import torch
from torch import nn

import rushlight
from rushlight.exir.backends.xnnpack.tests.cases import CASES, QUANTIZED
from rushlight.exir.tests.training.following import WithLoss
from rushlight.runtime.tests import write_files
from rushlight.runtime.tests.programs import Builder


def joined(program, data):
    return program + bytes(-len(program) % 64) + data if data else program


def exported():
    """Programs that reach the kernels and the XNNPACK nodes that no stored file does."""
    for name, case in CASES.items():
        model, runs, options = case.build()
        for backend, mode in [("native", None), ("xnnpack", None), *[("xnnpack", "int8")] * (name in QUANTIZED)]:
            program = rushlight.export(model, runs[0], backend=backend, quantize=mode, verify=False, **options)
            yield f"{name}_{backend}_{mode}", program

    depthwise = nn.Conv2d(230, 230, 3, groups=230)
    separable = nn.Sequential(nn.Conv2d(1, 230, 1), depthwise, nn.Conv2d(230, 2, 1))
    yield "separable_xnnpack", rushlight.export(separable, torch.ones(1, 1, 24, 24), backend="xnnpack", verify=False)
    for side in 8, 28:
        yield (
            f"winograd_{side}",
            rushlight.export(nn.Conv2d(16, 16, 3, 1, 1), torch.ones(1, 16, side, side), verify=False),
        )
    image, wide = torch.randn(1, 64, 12, 12), nn.Conv2d(64, 64, 3, 1, 1)
    yield "byte_winograd", rushlight.export(wide, image, quantize="int8-static", calibration=[image], verify=False)
    layers = nn.Conv2d(2, 4, 3), nn.Conv2d(4, 4, 3, 2, 1, groups=4), nn.AvgPool2d(2), nn.Flatten()
    batch = torch.ones(2, 2, 8, 8), torch.tensor([0, 1])
    yield "gradients", rushlight.export_training(WithLoss(nn.Sequential(*layers)), batch, verify=False)


def suppression():
    b = Builder()
    kept = b.tensor(6, dtype="int64", dynamic=True)
    return b.output(b.call("torchvision::nms.out", b.input(b.tensor(6, 4)), b.input(b.tensor(6)), 0.5, kept))


def seeds(test_models):
    for name, program in exported():
        yield name, program.buffer
    for path in [*test_models.glob("upstream/*/model.pte"), *test_models.glob("golden/*/*.pte")]:
        data = path.with_name("checkpoint.ptd") if path.stem == "training" else path.with_suffix(".ptd")
        yield f"{path.parent.name}_{path.stem}", joined(path.read_bytes(), data.exists() and data.read_bytes())
    for write in [*write_files.PROGRAMS, suppression]:
        yield write.__name__, joined(write().build(), write().build_data())
    choices = random.Random(0)
    for index in range(4000):
        yield f"call_{index}", choices.randbytes(128)


if __name__ == "__main__":
    test_models, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in seeds(test_models):
        (folder / name).write_bytes(content)
