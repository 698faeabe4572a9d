import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

import rushlight
from rushlight import ExportError
from rushlight.exir.tests.matching import BACKENDS, Layers, assert_matches, matches_eager


def energy(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(3, 5), activation(), nn.LayerNorm(5), nn.Linear(5, 1))


def matches(function, net=None, shapes=((4, 3), (4, 3)), **options):
    runs = [(torch.randn(shape),) for shape in shapes]
    return matches_eager(Layers(function, net=net or energy()), runs[0], *runs, **options)


def forces(m, positions):
    with torch.enable_grad():
        positions = positions.detach().requires_grad_()
        total = m.net(positions * positions.norm(dim=1, keepdim=True)).sum()
        return total, -torch.autograd.grad(total, positions)[0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("activation", [nn.Tanh, nn.SiLU])
def test_forces_from_an_energy(backend, activation):
    matches(forces, energy(activation), [(4, 3), (1, 3), (6, 3)], backend=backend, max_sizes={0: 6})


def test_a_second_derivative_by_the_input_itself():
    @torch.enable_grad()
    def curvature(m, x):
        x.requires_grad_(True)
        y = m.net(x)
        (slope,) = torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)
        return slope, torch.autograd.grad(slope[:, 0].sum(), x)[0]

    matches(curvature, nn.Sequential(nn.Linear(3, 5), nn.Softplus(), nn.Linear(5, 1)))


def test_saliency_by_backward():
    def saliency(m, image):
        image = image.clone().requires_grad_()
        with torch.enable_grad():
            score = F.max_pool2d(m.net(image).relu(), 2).mean((2, 3)).log_softmax(1)[:, 0].sum()
        score.backward()
        return image.grad.abs()

    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2))
    matches(saliency, net, [(1, 1, 6, 6)] * 2)
    assert all(parameter.grad is None for parameter in net.parameters())


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(context, gradient):
        return -3 * gradient * context.saved_tensors[0]


def test_attention_and_a_backward_of_the_users():
    def model(m, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            y = Reversed.apply(x)[None, None]
            return torch.autograd.grad(F.scaled_dot_product_attention(y, y, y).square().sum(), x)

    matches(model)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: torch.func.grad(lambda x: m.net(x).sum())(x),
        lambda m, x: torch.vmap(m.net)(x),
        lambda m, x: torch.vmap(m.net, out_dims=1)(x),
        lambda m, x: torch.vmap(torch.func.jacrev(m.net))(x),
        lambda m, x: torch.autograd.functional.jacobian(m.net, x[0]),
    ],
    ids=["grad", "vmap", "permuted vmap", "jacrev", "jacobian"],
)
def test_transforms(function):
    matches(function)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_rounding_under_a_transform_is_no_reason_to_refuse(seed):
    """Where tanh saturates its derivative is all rounding, which only a run of the model in float64 can tell."""
    torch.manual_seed(seed)
    model = Layers(lambda m, x: torch.vmap(torch.func.jacrev(m.net))(x), net=energy())
    program, x = rushlight.export(model, 30 * torch.randn(4, 3)), torch.randn(4, 3)
    torch.testing.assert_close(torch.from_numpy(rushlight.load(program.buffer)(x.numpy())), model(x))


def test_a_mask_that_nested_vmaps_build():
    def mask(kept):
        def sees(row, query, key):
            return kept[row, key] & (query - key < 2)

        for axes in (None, None, 0), (None, 0, None), (0, None, None):
            sees = torch.vmap(sees, axes)
        with TransformGetItemToIndex():
            return sees(torch.arange(kept.shape[0]), torch.arange(4), torch.arange(4))

    runs = [(torch.rand(batch, 4) < 0.7,) for batch in (2, 1, 5)]
    matches_eager(mask, runs[0], *runs, max_sizes={0: 8})


def test_the_advice_for_a_model_that_needs_grad_mode_works():
    class Field(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(energy(), nn.Dropout())

        def forward(self, x):
            x = x.clone().requires_grad_()
            return torch.autograd.grad(self.net(x).sum(), x)[0]

    model, x = Field(), torch.randn(4, 3)
    with pytest.raises(ExportError, match=r"export `torch.enable_grad\(\)\(model.forward\)`"):
        rushlight.export(model, x)
    module = rushlight.load(rushlight.export(torch.enable_grad()(model.forward), x).buffer)
    assert_matches(module(x), model.eval()(x))


class _Trained(nn.Module):
    """As a training loop leaves it, with gradients."""

    def __init__(self, forward):
        super().__init__()
        self.layer, self.run = nn.Linear(3, 3), forward
        self.layer(torch.ones(3)).sum().backward()

    def forward(self, x):
        return self.run(self.layer, x)


@pytest.mark.parametrize("options", [{}, {"quantize": "int16"}, {"backend": "xnnpack"}])
def test_a_model_exports_straight_from_training_and_keeps_its_gradients(options):
    model, x = _Trained(lambda layer, x: layer(x)), torch.randn(2, 3)
    gradient = model.layer.weight.grad
    module = rushlight.load(rushlight.export(model, x, **options).buffer)
    torch.testing.assert_close(torch.as_tensor(module(x.numpy())), model(x), atol=1e-3, rtol=0)
    assert model.layer.weight.grad is gradient and gradient.eq(1).all()


def test_a_model_that_reads_what_training_left_is_refused():
    with pytest.raises(ExportError, match="adds up from run to run"):
        rushlight.export(_Trained(lambda layer, x: layer(x) * (1 if layer.bias.grad is None else 2)), torch.ones(3))
