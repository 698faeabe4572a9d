"""Faults are planted in the file's own numbers, in passes and in the choice of kernels."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError
from rushlight.exir.backends.kernels import select_kernel
from rushlight.exir.emitter import method, values
from rushlight.exir.ir.nodes import aten, calls
from rushlight.exir.memory.planner import plan
from rushlight.exir.passes import pipeline
from rushlight.exir.tests.matching import BACKENDS, Function, matches_eager


class Mixer(nn.Module):
    def forward(self, x, y):
        return torch.sub(x, y, alpha=2.0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.mixer, self.last = nn.Linear(16, 16), Mixer(), nn.Linear(16, 4)

    def forward(self, x):
        return self.last(self.mixer(x.atan(), self.first(x).atan()).softmax(-1))


def plant_in_kernel(monkeypatch, op, change):
    def faulty(node, target):
        kernel = select_kernel(node, target)
        return dataclasses.replace(kernel, **change(kernel)) if node.target is op else kernel

    monkeypatch.setattr(method, "select_kernel", faulty)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_error_of_a_thousandth_in_one_kernel_is_named(monkeypatch, backend):
    torch.manual_seed(0)
    plant_in_kernel(monkeypatch, aten.sub.Tensor, lambda kernel: {"args": (*kernel.args[:2], 2.002)})
    with pytest.raises(ExportError, match=r"aten::sub.Tensor, in mixer \(Mixer\), test_verify.py:22: return torch.sub"):
        rushlight.export(Net(), torch.randn(3, 16), backend=backend)
    rushlight.export(Net(), torch.randn(3, 16), backend=backend, verify=False)


def test_a_wrong_step_of_a_chain_is_named(monkeypatch):
    def exchanged(kernel):
        return {"args": (kernel.args[0], kernel.args[1].replace("tanh", "erf"), *kernel.args[2:])}

    plant_in_kernel(monkeypatch, torch.ops.rushlight.elementwise.default, exchanged)
    with pytest.raises(ExportError, match=r"rushlight::elementwise, in .* test_verify.py"):
        rushlight.export(Function(lambda x: x.tanh() * x), torch.randn(8))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_wrongly_stored_weight_is_named(monkeypatch, backend):
    original = pipeline.choose_layouts

    def faulty(graph, target):
        for node in graph.nodes:
            if node.meta.get("name") == "first.weight":
                node.meta["constant"] = node.meta["constant"] * 1.001
        original(graph, target)

    torch.manual_seed(0)
    monkeypatch.setattr(pipeline, "choose_layouts", faulty)
    with pytest.raises(ExportError, match=r"in first \(Linear\)"):
        rushlight.export(Net(), torch.randn(3, 16), backend=backend)


def test_a_fault_inside_a_loop_is_named(monkeypatch):
    plant_in_kernel(monkeypatch, aten.sin.default, lambda kernel: {"name": "aten::tanh.out"})
    model = Function(lambda x: torch.while_loop(lambda x: x.max() > 0.6, lambda x: (x.sin(),), (x,)))
    with pytest.raises(ExportError, match="diverges is aten::sin"):
        rushlight.export(model, torch.ones(3))


def test_a_bad_memory_plan_is_caught(monkeypatch):
    def overlapping(buffers, alignment):
        size = plan(buffers, alignment)
        buffers[2].offset = buffers[1].offset
        return size

    monkeypatch.setattr(values, "plan", overlapping)
    with pytest.raises(ExportError, match="aten::mul"):
        rushlight.export(Function(lambda x: x.atan() * x.sinh()), torch.randn(8))


def test_a_fault_that_the_example_hides_shows_on_other_values(monkeypatch):
    plant_in_kernel(monkeypatch, aten.sqrt.default, lambda kernel: {"name": "aten::abs.out"})
    with pytest.raises(ExportError, match="other values.*aten::sqrt"):
        rushlight.export(Function(torch.sqrt), torch.ones(8))


def test_a_fault_that_the_example_hides_shows_at_other_sizes(monkeypatch):
    original = pipeline.choose_layouts

    def frozen_size(graph, target):
        for node in calls(graph, aten.div.Scalar):
            node.update_arg(1, 4)
        original(graph, target)

    monkeypatch.setattr(pipeline, "choose_layouts", frozen_size)
    with pytest.raises(ExportError, match=r"inputs of sizes \[1\].*aten::div"):
        rushlight.export(Function(lambda x: x / x.shape[0]), torch.randn(4), max_sizes={0: 9})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * (2 if torch.compiler.is_exporting() else 3), "the traced graph is not the model"),
        (lambda x: (x * (2 if torch.compiler.is_exporting() else 3), torch.rand(1)), "is not the model"),
        (lambda x: x * float(np.random.default_rng().random()), "other results each time"),
    ],
)
def test_what_tracing_cannot_see_is_caught(function, message):
    with pytest.raises(ExportError, match=message):
        rushlight.export(Function(function), torch.randn(4))


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool], ids=str)
def test_a_shortcut_for_masks_without_padding_is_caught(dtype):
    def model(x, mask):
        return x + 1 if not torch.compiler.is_exporting() and mask.all() else x * mask

    with pytest.raises(ExportError, match="masks without padding: the traced graph is not the model"):
        rushlight.export(Function(model), (torch.randn(4), torch.tensor([1, 1, 1, 0], dtype=dtype)))


def test_a_model_may_insist_on_padding():
    matches_eager(checking(lambda mask: not mask.all(), torch.neg), (torch.tensor([1, 1, 1, 0]),))


def when_exported(value, otherwise):
    return value if torch.compiler.is_exporting() else otherwise


MASKS = {
    "one filled": lambda y, filler: y.masked_fill(torch.arange(64) == 0, filler),
    "all but one filled": lambda y, filler: y.masked_fill(torch.arange(64) > 0, filler),
    "most added": lambda y, filler: y + filler * (torch.arange(64) > 3),
    "other units": lambda y, filler: y * torch.where(torch.arange(64) < 32, max(filler, -1e30), 1),
}


@pytest.mark.parametrize("filler", [-1e4, -1e9, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("mask", MASKS)
def test_large_elements_hide_no_error_in_the_others(mask, filler):
    torch.manual_seed(0)
    x = torch.randn(1, 64)
    rushlight.export(lambda x: MASKS[mask](x.sin(), filler), x)
    with pytest.raises(ExportError, match="is not the model"):
        rushlight.export(lambda x: MASKS[mask](x.sin(), filler) + when_exported(1e-3, 0.0), x)


@pytest.mark.parametrize(("filler", "is_added"), [(-1e4, False), (-1e4, True), (-300.0, False)])
def test_nor_does_a_mask_that_is_not_far_from_the_others(filler, is_added):
    def model(x, error):
        y, hidden = x + error, torch.arange(100) >= 10
        return y + filler * hidden if is_added else y.masked_fill(hidden, filler)

    x = torch.linspace(1, 45, 10).repeat(10)
    rushlight.export(lambda x: model(x, 0.0), x)
    with pytest.raises(ExportError, match="is not the model"):
        rushlight.export(lambda x: model(x, when_exported(2e-3, 0.0)), x)


@pytest.mark.parametrize("example", [torch.tensor(0), torch.tensor([4]), torch.tensor([[True]])], ids=str)
def test_an_integer_that_is_alone_is_varied(example):
    with pytest.raises(ExportError, match="other values.*is not the model"):
        rushlight.export(lambda x, n: x + when_exported(example, n), (torch.randn(3), example))


def test_a_mask_hides_no_fault_in_the_kernel_that_applies_it(monkeypatch):
    plant_in_kernel(monkeypatch, aten.sub.Tensor, lambda kernel: {"args": (*kernel.args[:2], 2.002)})
    with pytest.raises(ExportError, match="diverges is aten::sub"):
        rushlight.export(Mixer(), (-1e9 * (torch.arange(64.0) > 7), torch.randn(64)))


NOISES = {
    "randn": torch.randn_like,
    "bernoulli": lambda x: torch.bernoulli(x.sigmoid()),
    "dropout": lambda x: nn.functional.dropout2d(x[None, :, :, None])[0, :, :, 0],
    "multinomial": lambda x: torch.multinomial(x.softmax(-1), 1),
    "gumbel": nn.functional.gumbel_softmax,
    "unused": lambda x: (torch.rand(5), torch.rand_like(x.T).T)[1],
}


@pytest.mark.parametrize("noise", NOISES)
def test_a_random_number_does_not_switch_verification_off(noise):
    x = torch.randn(6, 5)
    rushlight.export(lambda x: x + NOISES[noise](x), x, max_sizes={0: 8})
    with pytest.raises(ExportError, match="is not the model"):
        rushlight.export(lambda x: x * when_exported(1.01, 1) + NOISES[noise](x), x)


def test_a_model_that_seeds_itself_is_not_given_fresh_numbers():
    def model(x):
        torch.manual_seed(0)
        return x + torch.rand(3)

    x = torch.randn(3)
    before = torch.get_rng_state()
    with pytest.raises(ExportError, match="is not the model"):
        rushlight.export(model, x)
    assert torch.equal(torch.get_rng_state(), before)


def checking(is_valid, function):
    def model(x):
        assert torch.compiler.is_exporting() or is_valid(x), "invalid"
        return function(x)

    return model


@pytest.mark.parametrize(
    "is_valid", [lambda x: abs(x.sum() - 1) < 1e-4, lambda x: (x.diff() < 0).all()], ids=["sums to one", "sorted"]
)
def test_a_trial_that_eager_rejects_is_replaced(is_valid):
    x = torch.tensor([0.5, 0.3, 0.2])
    rushlight.export(checking(is_valid, torch.log), x)
    with pytest.raises(ExportError, match="other values.*is not the model"):
        rushlight.export(checking(is_valid, lambda x: 1 - x if when_exported(False, x[0] < 0.5) else x * 1), x)


def test_a_model_that_rejects_every_trial_is_not_called_verified():
    x = torch.tensor([0.5, 0.3, 0.2])
    with pytest.raises(ExportError, match="can't be verified on other values.*AssertionError: invalid"):
        rushlight.export(checking(x.equal, torch.log), x)


def test_a_loop_is_tried_on_other_values_if_it_ends_on_them(monkeypatch):
    def counts_to(x):
        return torch.while_loop(lambda n: (n != x).all(), lambda n: (n + 1,), (torch.zeros(1),))

    rushlight.export(counts_to, torch.tensor([3.0]))
    plant_in_kernel(monkeypatch, aten.sqrt.default, lambda kernel: {"name": "aten::abs.out"})
    with pytest.raises(ExportError, match="other values.*aten::sqrt"):
        rushlight.export(
            lambda x: torch.while_loop(lambda y: y.max() > 0.3, lambda y: (y / 2,), (x.sqrt(),)), torch.ones(3)
        )


def near_ties(x):
    """Equal in exact arithmetic, so that rounding alone decides."""
    sums = torch.stack([x.roll(shift, -1).exp().sum(-1) for shift in range(6)], -1)
    return sums.argmax(-1), sums.topk(2).indices, torch.where(sums[:, :1] > sums, 1.0, -1.0).cumsum(-1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "function",
    [
        near_ties,
        lambda x: (x - x.mean()).sum(),
        lambda x: (x.exp().log() - x) * 1e6,
        lambda x: (x.exp() * 1e4).sin(),
        lambda x: x.round().topk(40),
        lambda x: x + torch.randn_like(x),
        lambda x: x.half().exp().softmax(-1) @ x.half().T,
    ],
    ids=["near_ties", "cancellation", "pure_rounding", "ill_conditioned", "exact_ties", "random", "float16"],
)
def test_a_correct_model_passes_however_it_rounds(function, backend):
    torch.manual_seed(0)
    assert rushlight.export(Function(function), torch.randn(32, 100), backend=backend).buffer


class Hides(nn.Module):
    """`write` is not what it is traced as, which only a later call of either method can show."""

    def __init__(self):
        super().__init__()
        self.kept = nn.Buffer(torch.zeros(3))

    def read(self, x):
        return x + self.kept

    def write(self, x):
        self.kept.copy_(x * (2 if torch.compiler.is_exporting() else 3))
        return x + 1

    def forward(self, x):
        (y,) = torch.while_loop(lambda y: y.max() > 0.6, lambda y: (y / 2,), (self.read(x),))
        return y * self.write(x)


@pytest.mark.parametrize("methods", [["read", "write"], ["forward"]], ids=["by the last method", "beside a loop"])
def test_a_wrong_write_to_the_state_is_noticed(methods):
    with pytest.raises(ExportError, match="is not the model.*the state kept is off"):
        rushlight.export(Hides(), {name: torch.rand(3) + 1 for name in methods})


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_operators_are_checked_one_by_one_beside_an_assertion(backend):
    def model(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 3)
        return (x + torch.randn_like(x))[:n]

    assert rushlight.export(Function(model), (torch.randn(20), torch.tensor(2)), backend=backend).buffer
