import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

from rushlight.exir.tests.matching import BACKENDS, matches_eager

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        def inner(x):
            return torch.cond(x.max() > 2, lambda x: self.a(x).relu(), lambda x: x.t().sin().t().contiguous(), (x,))

        before = x.tanh()
        return before + torch.cond(x.sum() > 0, inner, self.b, (x,))


def test_nested_cond_with_weights(backend):
    inputs = [(torch.rand(3, 4) + shift,) for shift in (0, 3, -3, 0)]
    matches_eager(Experts(), inputs[0], *inputs, backend=backend)


def test_cond_on_a_size(backend):
    def model(x):
        return torch.cond(x.shape[0] > 3, lambda x: x.sin(), lambda x: x.cos(), (x,))

    inputs = [(torch.randn(rows),) for rows in (5, 2, 3, 4)]
    matches_eager(model, inputs[0], *inputs, max_sizes={0: 6}, backend=backend)


def test_map(backend):
    def model(xs, y):
        kept = y.exp()
        return map_rows(lambda x, kept: (x * kept).sin() + x.cos() * kept.sum(), xs, kept)

    inputs = [(torch.randn(3, 4), torch.randn(4)) for _ in range(2)]
    matches_eager(model, inputs[0], *inputs, backend=backend)


def test_scan_over_a_dynamic_length(backend):
    def model(xs):
        return scan(lambda total, x: ((total + x).tanh(), total * x), torch.ones(4), xs)

    inputs = [(torch.randn(length, 4),) for length in (3, 6, 2)]
    matches_eager(model, inputs[0], *inputs, max_sizes={0: 6}, backend=backend)


def test_a_loop_that_swaps_its_values(backend):
    def fibonacci(limit, a, b):
        return torch.while_loop(lambda a, b: b.sum() < limit, lambda a, b: (a + b, a.clone()), (a, b))

    inputs = [(torch.tensor(limit), torch.ones(2), torch.zeros(2)) for limit in (50.0, -1.0, 3.0)]
    matches_eager(fibonacci, inputs[0], *inputs, backend=backend)


def test_a_loop_that_counts_with_an_integer(backend):
    def model(x):
        return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, x))[1]

    matches_eager(model, (torch.randn(3),), (torch.randn(3),), (torch.randn(3),), backend=backend)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, bias=False, batch_first=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_recurrent_layers_of_any_length(backend, build):
    model = build()
    shapes = [(2, length, 3) if model.batch_first else (length, 2, 3) for length in (5, 1, 40)]
    inputs = [(torch.randn(shape),) for shape in shapes]
    matches_eager(model, inputs[0], *inputs, max_sizes={int(model.batch_first): 40}, backend=backend)


def test_a_recurrent_layer_whose_results_nearly_cancel_is_not_refused(backend):
    """Only a run in float64 tells that they differ by rounding."""
    torch.manual_seed(0)
    model, x = nn.RNN(3, 4, nonlinearity="relu"), torch.randn(5, 2, 3)
    matches_eager(model, (x,), max_sizes={0: 40}, backend=backend)
