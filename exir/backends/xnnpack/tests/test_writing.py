"""Exports with backend="xnnpack", and runs the files here."""

import pytest
import torch
from torch import nn

import rushlight
from rushlight import exir
from rushlight.exir.backends.partition import explain
from rushlight.exir.backends.xnnpack import XnnpackFloatingPointPartitioner, XnnpackPartitioner
from rushlight.exir.backends.xnnpack.tests.cases import CASES, TiedTable, graphs_of, nodes_of
from rushlight.exir.tests.matching import assert_matches, kernels_of, matches_eager
from rushlight.schema import container, xnnpack


@pytest.mark.parametrize("name", CASES)
def test_matches_eager_and_explains_the_rest(name):
    case = CASES[name]
    model, runs, options = case.build()
    lowered = exir.lower(exir.trace(model, runs[0], **options), "xnnpack")
    reasons = {call.operator.removeprefix("aten::").partition(".")[0]: call.reason for call in explain(lowered)}
    assert reasons.keys() == case.outside.keys()
    assert all(part in reasons[operator] for operator, part in case.outside.items()), reasons
    module = rushlight.load(exir.emit(lowered).buffer)
    for inputs in runs:
        assert_matches(module(*inputs), model(*inputs), 2e-3 if case.dtype is torch.float16 else 1e-5)


def test_images_are_transposed_only_at_the_ends():
    model, [inputs], _ = CASES["convnext"].build()
    assert nodes_of(rushlight.export(model, inputs, backend="xnnpack")) == [
        ["StaticTranspose", "DepthwiseConv2d", "FullyConnected", "Gelu", "StaticTranspose", "Add"]
    ]


def test_batch_norm_becomes_part_of_the_weights():
    program = matches_eager(
        nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3)), (torch.randn(1, 2, 4, 4),), backend="xnnpack"
    )
    assert nodes_of(program) == [["StaticTranspose", "Conv2d", "StaticTranspose"]]


def test_values_are_declared_at_their_upper_bounds():
    program = rushlight.export(nn.Linear(3, 2), torch.randn(4, 3), max_sizes={0: 50}, backend="xnnpack")
    [graph] = graphs_of(program)
    assert {value.kind.flags: value.kind.dims for value in graph.values if value.kind.flags} == {
        xnnpack.INPUT: [50, 3],
        xnnpack.OUTPUT: [50, 2],
    }


def test_a_tied_table_is_stored_once(tmp_path):
    model, ids = TiedTable(), torch.arange(0, 500, 7)
    program = matches_eager(model, (ids,), backend="xnnpack")
    offsets = [segment.offset for segment in container.read_program(program.buffer).program.segments]
    assert offsets == sorted(offsets)
    assert not any(offset % container.SEGMENT_ALIGNMENT for offset in offsets)
    program.save(tmp_path / "m.pte", data=tmp_path / "m.ptd")
    assert max(len(program.buffer), (tmp_path / "m.ptd").stat().st_size) < 1.2 * model.table.weight.nbytes
    assert_matches(rushlight.load(tmp_path / "m.pte", data=tmp_path / "m.ptd")(ids), model(ids))


def test_weights_can_go_to_a_data_file(tmp_path):
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    rushlight.export(model, x, backend="xnnpack").save(tmp_path / "m.pte", data=tmp_path / "m.ptd")
    assert (tmp_path / "m.pte").stat().st_size < model.weight.nbytes
    assert_matches(rushlight.load(tmp_path / "m.pte", data=tmp_path / "m.ptd")(x), model(x))
    with pytest.raises(rushlight.LoadError, match="pass that as `data`"):
        rushlight.load(tmp_path / "m.pte")


@pytest.mark.parametrize(
    ("backend", "outside"),
    [("xnnpack", 0), (XnnpackPartitioner(), 1), (XnnpackFloatingPointPartitioner(), 2)],
    ids=["by name", "XnnpackPartitioner", "XnnpackFloatingPointPartitioner"],
)
def test_who_takes_3d_and_transposed_convolution(backend, outside):
    model = nn.Sequential(nn.Conv3d(4, 2, 3), nn.Conv2d(5, 2, 3), nn.ConvTranspose2d(2, 4, 2))
    program = matches_eager(model, (torch.randn(4, 7, 5, 6),), backend=backend)
    assert kernels_of(program) == ["aten::convolution"] * outside


def test_a_subclass_can_leave_out_an_operator_that_was_kept_whole():
    class NoProducts(XnnpackPartitioner):
        def objection(self, node):
            return None if node.target is torch.ops.aten.relu.default else "only ReLU is wanted"

    program = matches_eager(nn.Sequential(nn.Linear(3, 4), nn.ReLU()), (torch.randn(2, 3),), backend=NoProducts())
    assert (kernels_of(program), nodes_of(program)) == (["aten::addmm"], [["Clamp"]])


def test_state_and_control_flow_surround_delegates():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.total = nn.Linear(3, 3), nn.Buffer(torch.ones(2, 3))

        def forward(self, x):
            self.total += self.linear(x)
            return torch.cond(x.sum() > 0, torch.tanh, torch.sigmoid, (self.total.clone(),))

    runs = [(torch.full((2, 3), value),) for value in (1.0, -1.0, 2.0)]
    program = matches_eager(Counter(), runs[0], *runs, backend="xnnpack")
    assert nodes_of(program) == [["FullyConnected", "Add"], ["Tanh"], ["Sigmoid"]]
