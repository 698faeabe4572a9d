"""ExecuTorch 1.5.1 runs our "portable" files, and gets eager PyTorch's answers."""

import copy

import pytest
import timm
import torch
from executorch.extension.pybindings.portable_lib import _load_for_executorch, _load_for_executorch_from_buffer
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn import functional
from torch.utils import _pytree as pytree
from transformers import AutoModel

import rushlight
from rushlight.exir.tests.field_cases import CASES
from rushlight.exir.tests.matching import Function, assert_matches, copies
from rushlight.test_models.fixtures import FIXTURES


def runs_there(model, example, *runs, **options):
    model = model if isinstance(model, nn.Module) else Function(model)
    eager = copy.deepcopy(model).eval()
    file = rushlight.export(model, example, backend="portable", **options).buffer
    module = _load_for_executorch_from_buffer(file)
    for inputs in runs or [example]:
        # ExecuTorch reads every input as contiguous, and lists the changed ones before the outputs.
        flat = pytree.tree_map_only(torch.Tensor, lambda x: x.new_empty(x.shape).copy_(x), pytree.tree_leaves(inputs))
        with torch.no_grad():
            expected = pytree.tree_leaves(eager(*copies(inputs)))
        assert_matches(module.forward(flat)[-len(expected) :], expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "power_spectrum"])
def test_field_cases(name):
    case = CASES[name]()
    runs_there(case.model, case.example, *case.runs, dynamic_shapes=case.dynamic_shapes)


@pytest.mark.parametrize("name", [name for name in FIXTURES if "AddMul" not in name and "no-constant" not in name])
def test_fixtures(name):
    fixture = FIXTURES[name]
    model, inputs = fixture.build()
    file = fixture.export().buffer
    module = _load_for_executorch_from_buffer(file)
    for method in fixture.methods:
        expected = [getattr(model, method)(*inputs)]
        if fixture.trains:
            expected += [*torch.autograd.grad(expected, list(model.parameters())), *model.parameters()]
        assert_matches(module.run_method(method, inputs), expected)


def bounded_prefix(x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    torch._check(count <= 6)
    return x.new_ones(count) * x.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,)),
        lambda x: map_rows(lambda row: row.exp(), x[:, None] * torch.arange(3)),
        lambda x: scan(lambda total, item: (total + item, total * item), torch.zeros(()), x),
        lambda x: x[x > 0],
        lambda x: functional.pad(x, (0, -x.shape[0] % 4)).sum() / x.shape[0],
        bounded_prefix,
    ],
    ids=["cond", "map", "scan", "mask", "size_arithmetic", "assertions"],
)
def test_dynamic_programs(function):
    torch.manual_seed(0)
    inputs = [(torch.randn(length),) for length in (4, 2, 6, 3)]
    runs_there(function, inputs[0], *inputs, dynamic_shapes=(({0: torch.export.Dim.AUTO(min=2, max=6)},),))


def test_weights_in_a_data_file(tmp_path):
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    rushlight.export(model, x, backend="portable").save(tmp_path / "a.pte", data=tmp_path / "a.ptd")
    assert_matches(_load_for_executorch(str(tmp_path / "a.pte"), str(tmp_path / "a.ptd")).forward([x]), model(x))


def test_resnet18():
    runs_there(timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True), (torch.randn(1, 3, 224, 224),))


def test_minilm():
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    sizes = [(1, 12), (1, 1), (2, 128)]
    inputs = [(torch.randint(1000, 5000, size), torch.ones(size, dtype=torch.int64)) for size in sizes]
    runs_there(model, inputs[0], *inputs, max_sizes={0: 2, 1: 128})
