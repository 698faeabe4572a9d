import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError
from rushlight.exir.tests.matching import BACKENDS, Function


@torch.library.custom_op("refusals::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x + 1


mystery.register_fake(torch.empty_like)


class Inner(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(x)


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.solver = Inner()

    def forward(self, x):
        y = mystery(x)
        return self.solver(y), x.to(torch.float8_e4m3fn).float()


@pytest.mark.parametrize("backend", BACKENDS)
def test_all_that_is_missing_is_named_with_its_line(backend):
    with pytest.raises(ExportError) as refusal:
        rushlight.export(Outer(), torch.eye(3), backend=backend, verify=False)
    message = str(refusal.value)
    assert "refusals::mystery: there is no kernel" in message
    assert "y = mystery(x)" in message
    assert "aten::special_airy_ai" in message
    assert "solver (Inner), test_refusals.py:20" in message
    assert "float8_e4m3fn" in message


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (nn.ConvTranspose3d(1, 1, 2), torch.ones(1, 1, 2, 2, 2), "ExecuTorch has no 3-D form"),
        (Function(lambda x: x.sort().values), torch.ones(3), "aten::sort"),
        (Function(lambda x: x.cumsum(0)), torch.ones(()), "no axis of a 0-d tensor"),
        (Function(lambda x: torch.view_as_real(torch.fft.fft(x))), torch.ones(4), "only the one-sided transform"),
    ],
)
def test_portable_refuses_what_only_we_run(model, x, message):
    rushlight.export(model, x)
    with pytest.raises(ExportError, match=message):
        rushlight.export(model, x, backend="portable")
