"""What an export takes on top of the model. Run as a script, this file measures it."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

import rushlight

MODES = [None, "int16", "int8", "int8-static", "int4"]


class Model(nn.Module):
    """A fifth is a tied table, and fusing makes scaled copies of two fifths."""

    def __init__(self, width):
        super().__init__()
        self.table = nn.Embedding(6 * width, width)
        self.layers = nn.Sequential()
        for _ in range(12):
            folded = nn.BatchNorm1d(width)
            folded.running_var.uniform_(0.2, 0.5)
            self.layers.extend([nn.Linear(width, width), folded, nn.Linear(width, width), nn.LayerNorm(width)])

    def forward(self, ids):
        return nn.functional.linear(self.layers(self.table(ids)), self.table.weight)


def usage(field):
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024


def export_and_save(model, mode, folder):
    inputs = dict.fromkeys(["first", "second", "third"], (torch.arange(8),))
    calibration = {name: [sample] for name, sample in inputs.items()} if mode == "int8-static" else None
    program = rushlight.export(dict.fromkeys(inputs, model), inputs, quantize=mode, calibration=calibration)
    program.save(folder / "whole.pte")
    program.save(folder / "split.pte", data=folder / "split.ptd")


def peaks(folder):
    """As multiples of the weights. Each covers the modes before it."""
    torch.manual_seed(0)
    export_and_save(Model(16).eval(), "int8", folder)  # This imports much.
    model = Model(1280).eval()
    before, weights = usage("VmRSS"), sum(weight.nbytes for weight in model.parameters())
    for mode in MODES:
        (folder / "split.pte").unlink()
        export_and_save(model, mode, folder)
        yield (usage("VmHWM") - before) / weights


def test_three_methods_take_less_than_twice_the_weights(tmp_path):
    result = subprocess.run([sys.executable, "-P", __file__, tmp_path], stdout=subprocess.PIPE, check=True)
    measured = dict(zip(MODES, json.loads(result.stdout), strict=True))
    assert max(measured.values()) < 2, measured


def test_a_program_keeps_its_weights_when_the_model_changes():
    model, ids = nn.Embedding(100, 8), torch.arange(100)
    expected = model(ids).detach()
    program = rushlight.export(model, ids)
    model.weight.data.zero_()
    assert model.weight.untyped_storage().resizable()
    assert torch.equal(torch.from_numpy(rushlight.load(program.buffer)(ids)), expected)


def test_weights_that_differ_in_one_bit_are_not_shared():
    first, second = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)
    second.weight.data.copy_(first.weight).view(torch.int32)[5, 7] ^= 1
    layers, x = {"first": first, "second": second}, torch.eye(64)
    module = rushlight.load(rushlight.export(layers, dict.fromkeys(layers, x)).buffer)
    for name, layer in layers.items():
        assert torch.equal(torch.from_numpy(module.run(name, [x])[0]), layer.weight.T)


if __name__ == "__main__":
    print(json.dumps(list(peaks(Path(sys.argv[1])))))
