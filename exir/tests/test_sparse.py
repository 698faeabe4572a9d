"""Sparse matrices that a model holds or makes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.tests.matching import Function, assert_matches, matches_eager

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def scattered(rows=6, columns=5, dtype=torch.float32):
    torch.manual_seed(0)
    dense = torch.randn(rows, columns, dtype=dtype) * (torch.rand(rows, columns) > 0.6)
    dense[1] = 0
    return dense


class Holds(nn.Module):
    def __init__(self, function, matrix):
        super().__init__()
        self.function, self.matrix, self.mix = function, matrix, nn.Linear(3, 2)

    def forward(self, x):
        return self.function(self.matrix, self.mix(x))


def runs_as_eager(model, *runs, **options):
    """Eager can't copy a CSR tensor, as `matches_eager` would have it do."""
    program = rushlight.export(model, runs[0], **options)
    for x in runs:
        assert_matches(rushlight.load(program.buffer)(x), model(x))
    return program


def products(a, x):
    plain = torch.sparse.mm(a, x).relu(), torch.mm(a, x), a @ x, a.matmul(x), torch.spmm(a, x), torch.mv(a, x[:, 0])
    added = torch.addmm(x[:1], a, x, beta=2, alpha=0.5), torch.sparse.addmm(a @ x, a, x)
    return *plain, *added, a.t() @ (a @ x), (a @ x).T @ a, (a * 2).to(x.device) @ x / a.shape[0], a.to_dense() @ x


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_products(layout, dtype):
    model = Holds(products, nn.Buffer(scattered().to_sparse(layout=layout))).to(dtype)
    runs_as_eager(model, torch.randn(5, 3, dtype=dtype))
    assert model.matrix.layout is layout
    assert "matrix" in dict(model.named_buffers())


HOLDERS = {
    "attribute": (lambda a: a, torch.sparse.mm),
    "parameter": (nn.Parameter, torch.sparse.mm),
    "list": (lambda a: [a, a * 2], lambda matrices, x: [a @ x for a in matrices]),
    "tuple": (lambda a: (a, 2), lambda pair, x: pair[0] @ x * pair[1]),
    "duplicates": (lambda a: torch.sparse_coo_tensor([[2, 0, 2], [1, 4, 1]], [1.0, 2, 3], a.shape), torch.sparse.mm),
    "empty": (lambda a: torch.zeros(a.shape).to_sparse(), torch.sparse.mm),
    "weight": (lambda a: a, lambda a, x: F.linear(x.T, a)),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_wherever_it_is_held(name):
    hold, function = HOLDERS[name]
    runs_as_eager(Holds(function, hold(scattered().to_sparse())), torch.randn(5, 3))


def test_any_number_of_columns():
    model = Holds(lambda a, x: a @ x.repeat(1, 3).T[:5], scattered().to_sparse())
    runs_as_eager(model, torch.randn(4, 3), torch.randn(1, 3), max_sizes={0: 7})


def test_one_that_is_made_from_the_inputs():
    def propagate(edges, weights, x):
        return torch.sparse.mm(torch.sparse_coo_tensor(edges, weights.sigmoid(), (4, 4)), x), x.relu().to_sparse() @ x.T

    runs = [(torch.randint(4, (2, 9)), torch.randn(9), torch.randn(4, 3)) for _ in range(2)]
    matches_eager(propagate, runs[0], *runs)


def test_memory_follows_the_entries():
    nodes, edges = 100_000, 200_000
    matrix = torch.sparse_coo_tensor(torch.randint(nodes, (2, edges)), torch.randn(edges), (nodes, nodes))
    program = runs_as_eager(Holds(torch.sparse.mm, nn.Buffer(matrix)), torch.randn(nodes, 3))
    assert len(program.buffer) < 20 * edges


def test_another_use_is_refused_with_its_line():
    with pytest.raises(rushlight.ExportError, match=r"(?s)test_sparse.py.*has no sin: use .to_dense"):
        rushlight.export(Function(lambda x: torch.sin(x.to_sparse()).to_dense()), scattered())


def test_coalescing_adds_up_an_entry_that_is_there_twice():
    def model(indices, values):
        matrix = torch.sparse_coo_tensor(indices, values, (3, 3)).coalesce()
        return matrix.indices(), matrix.values(), matrix @ torch.eye(3)

    runs = [(torch.tensor(places), torch.randn(3)) for places in ([[0, 1, 2], [1, 2, 0]], [[2, 0, 2], [1, 2, 1]])]
    module = rushlight.load(matches_eager(model, runs[0], *runs).buffer)
    with pytest.raises(rushlight.RunError, match="outside its size"):
        module(torch.tensor([[0, 1, 7], [0, 1, 2]]), torch.ones(3))
