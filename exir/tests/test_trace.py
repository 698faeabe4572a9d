import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError, exir
from rushlight.exir.tests.matching import Function, assert_matches


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 256, 3, padding=1)
        self.pool = nn.AdaptiveAvgPool2d((1, 1))
        self.head = nn.Linear(256, 10)

    def forward(self, x):
        x = self.pool(self.conv(x.reshape(-1, 1, 28, 28)))
        return self.head(x.reshape(-1, 256))


@pytest.mark.parametrize(
    "inputs",
    [[3, 28, 28], [[3, 28, 28]], torch.randn(3, 28, 28), [torch.randn(3, 28, 28)], (torch.randn(3, 28, 28),)],
    ids=["shape", "shapes", "tensor", "list", "tuple"],
)
def test_every_form_of_inputs_gives_the_same_operators(inputs):
    ops = exir.trace(Digits(), inputs).block(0).ops
    assert [op.type for op in ops] == ["reshape", "conv2d", "adaptive_avg_pool2d", "reshape", "linear"]
    assert [op.output_shapes[0] for op in ops] == [(3, 1, 28, 28), (3, 256, 28, 28), (3, 256, 1, 1), (3, 256), (3, 10)]
    assert ops[1].inputs[0] == ops[0].outputs[0]


def test_a_graph_prints_its_operators_with_their_lines():
    text = str(exir.trace(Digits(), [3, 28, 28]))
    assert "aten::conv2d" in text
    assert "conv (Conv2d), test_trace.py:18: x = self.pool(" in text


def test_the_line_is_the_innermost_outside_torch():
    def helper(x):
        return nn.functional.silu(x)

    (op,) = exir.trace(Function(helper), [3]).block(0).ops
    assert (op.source.file, op.source.code) == ("test_trace.py", "return nn.functional.silu(x)")


def test_dtypes():
    graph = exir.trace(nn.Embedding(4, 2), [5], dtypes=torch.int64)
    assert graph.block(0).ops[0].output_shapes == ((5, 2),)
    with pytest.raises(ExportError, match="one dtype for each"):
        exir.trace(nn.Embedding(4, 2), [5], dtypes=[torch.int64] * 2)


def test_control_flow_gives_further_blocks():
    graph = exir.trace(Function(lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))), [3])
    assert [[op.type for op in graph.block(index).ops] for index in (1, 2)] == [["sin"], ["cos"]]
    with pytest.raises(ExportError, match="no block 3"):
        graph.block(3)


def test_tracing_leaves_mode_and_buffers():
    model = nn.BatchNorm1d(3)
    exir.trace(model, [4, 3])
    assert model.training
    assert model.num_batches_tracked == 0


def test_the_three_stages_are_export():
    model, x = Digits(), torch.randn(1, 28, 28)
    graph = exir.trace(model, x)
    for backend in "native", "portable":
        lowered = exir.lower(graph, backend)
        assert lowered.block(0).ops
        program = exir.emit(lowered)
        assert program.buffer == rushlight.export(model, x, backend=backend).buffer
        assert_matches(rushlight.load(program.buffer)(x), model(x))
    with pytest.raises(ExportError, match="a Graph from `lower`"):
        exir.emit(graph)
