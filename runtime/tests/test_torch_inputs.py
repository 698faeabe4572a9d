"""Torch's tensors are inputs too."""

import pytest
import torch

from rushlight import RunError, load
from rushlight.runtime.tests.programs import Builder, doubler, identity


def test_a_tensor_may_be_strided_and_require_a_gradient():
    x = torch.arange(6.0, requires_grad=True).reshape(3, 2).T
    assert load(doubler(2, 3).build())(x).tolist() == (2 * x).tolist()


def test_a_lazily_negated_tensor_has_its_values():
    x = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert load(identity(2).build())(x).tolist() == [-2, -4]


def test_bfloat16_keeps_its_dtype():
    result = load(doubler(2, dtype="bfloat16").build())(torch.tensor([1.5, -3], dtype=torch.bfloat16))
    assert (result.dtype.name, result.tolist()) == ("bfloat16", [3, -6])


def test_a_changed_tensor_is_changed():
    b = Builder()
    x = b.input(b.tensor(2))
    b.record.changed_inputs.append(0)
    tensor = torch.ones(2)
    assert load(b.output(b.add(x, x, b.tensor(2))).build()).run("forward", [tensor]) == []
    assert tensor.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(2).double(), r"\.to\(torch.float32\)"),
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2).to_sparse(), "Sparse"),
    ],
)
def test_other_tensors_are_refused(x, message):
    with pytest.raises(RunError, match=message):
        load(doubler(2).build())(x)
