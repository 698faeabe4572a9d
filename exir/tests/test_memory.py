"""What an export takes on top of the model. Run as a script, this file measures it."""

import gc
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.emitter.storage import bytes_of
from rushlight.exir.ir import zero_pages
from rushlight.exir.ir.deferred import Deferred
from rushlight.exir.ir.heap import stream_to_fill, trim_heap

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


class Cached(nn.Module):
    """Writes a few rows of caches that are half as large as its weights."""

    def __init__(self, width):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(24))
        for layer in self.layers:
            layer.cache = nn.Buffer(torch.zeros(width // 2, width))

    def forward(self, x):
        for layer in self.layers:
            x = x + layer.cache.index_copy_(0, torch.arange(8), layer(x))[:8]
        return x


class Table(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.table = nn.Embedding(24 * width, width)

    def forward(self, ids):
        return nn.functional.linear(self.table(ids), self.table.weight)


class Experts(nn.Module):
    """As gpt-oss has them, with the features innermost."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, width, width).div(width**0.5).bfloat16())

    def forward(self, x):
        return nn.functional.grouped_mm(x, self.weight, offs=torch.tensor([1, 3, 3, 8], dtype=torch.int32))


def stack(width, count, *others):
    return nn.Sequential(*(layer for _ in range(count) for layer in (nn.Linear(width, width), *others)))


def loud(width):
    """Each layer's input has outlier channels, so each weight is equalized."""
    norm = nn.LayerNorm(width)
    norm.weight.data[::64] = 30
    return stack(width, 24, norm)


def ids(_):
    return torch.arange(8)


def rows(width):
    return torch.randn(8, width)


class Case(NamedTuple):
    model: Callable
    example: Callable
    mode: str | None = None
    methods: int = 1
    backend: str = "native"
    most: float = 2


CASES = {
    **{f"three methods in {mode}": Case(Model, ids, mode, 3) for mode in MODES},
    "batch norm in each layer": Case(lambda n: stack(n, 24, nn.BatchNorm1d(n), nn.LayerNorm(n)), rows, None, 2),
    "bfloat16": Case(lambda n: stack(n, 48, nn.LayerNorm(n)).bfloat16(), lambda n: rows(n).bfloat16(), "int8", 2),
    "auto with outlier channels": Case(loud, rows, "auto"),
    "experts": Case(lambda n: nn.Sequential(*(Experts(n) for _ in range(12))), lambda n: rows(n).bfloat16(), "int8"),
    "a cache": Case(Cached, rows, "int8"),
    # The float file, and the copy that a run of it packs.
    "one table for xnnpack": Case(Table, ids, "int8", backend="xnnpack", most=2.3),
}


def usage(field):
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024


def peak(case, width, folder):
    """As a multiple of the weights."""
    model, example = case.model(width).eval(), (case.example(width),)
    inputs = dict.fromkeys(["first", "second", "third"][: case.methods], example)
    calibration = {name: [example] for name in inputs} if case.mode == "int8-static" else None
    gc.collect()
    trim_heap(always=True)
    Path("/proc/self/clear_refs").write_text("5")  # This starts the peak anew.
    before = usage("VmRSS")
    program = rushlight.export(
        dict.fromkeys(inputs, model), inputs, quantize=case.mode, calibration=calibration, backend=case.backend
    )
    program.save(folder / "whole.pte")
    program.save(folder / "split.pte", data=folder / "split.ptd")
    (folder / "split.pte").unlink()
    return (usage("VmHWM") - before) / sum(weight.nbytes for weight in model.parameters())


def peaks(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Each has buffers and a heap of its own.
    gc.disable()  # When it runs is a matter of chance, so an export must not wait for it.
    peak(Case(Model, ids, "int8"), 16, folder)  # This imports much.
    return {name: peak(case, 1280, folder) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    command = [sys.executable, "-P", __file__, tmp_path_factory.mktemp("files")]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", CASES)
def test_an_export_takes_less_than_twice_the_weights(name, measured):
    assert measured[name] < CASES[name].most, measured


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda x: x,
        lambda x: x[2:9:3, 1:].permute(1, 0).reshape(-1),
        lambda x: x.split(5)[1].unsqueeze(0)[0, 3],
        lambda x: x.T.contiguous(),
        lambda x: nn.functional.linear(torch.ones(3, 7), x),
    ],
)
def test_a_deferred_weight_reads_as_its_product(read, inference):
    source, by_row, by_column = torch.randn(7, 12).half().T, torch.randn(12, 1), torch.randn(7)
    source[0, 0] = torch.nan
    weight = Deferred(Deferred(source, by_row), by_column)
    with torch.inference_mode(inference):
        got, expected = read(weight).clone(), read(source.float() * by_row * by_column)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
@pytest.mark.parametrize("shape", [(0,), (5,), (3, 100_001)])
def test_a_copy_of_mostly_zeros_has_the_same_bits(shape, dtype):
    tensor = torch.zeros(shape, dtype=dtype)
    tensor.view(-1)[-1:], tensor.view(-1)[3::50_000] = torch.nan, -0.0
    for original in tensor, tensor.t(), tensor[1:]:
        copy = zero_pages.copy_of(original)
        assert (copy.shape, copy.dtype) == (original.shape, dtype)
        assert bytes_of(copy) == bytes_of(original)


def test_a_stream_is_filled_in_place():
    stream = stream_to_fill(6000)
    place = id(stream.getvalue())
    for part in b"ab" * 1000, b"c" * 4000:
        stream.write(part)
    assert (id(stream.getvalue()), stream.getvalue()) == (place, b"ab" * 1000 + b"c" * 4000)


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
    print(json.dumps(peaks(Path(sys.argv[1]))))
