import copy

import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError, exir
from rushlight.exir.tests.matching import BACKENDS, assert_matches, kernels_of, matches_eager, plan_of


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.a = nn.Buffer(torch.randn(4, 3))
        self.b = nn.Buffer(torch.zeros(4, 3))

    def forward(self, x):
        return self.step(self, x)


def returns_the_old_value(self, x):
    old = self.a.clone()
    self.a.add_(x)
    return old, old.T, self.a


def swaps(self, x):
    old = self.a.clone()
    self.a.copy_(self.b)
    self.b.copy_(old)
    return self.a + x


def shifts(self, x):
    self.a[1:] = self.a[:-1].clone()
    self.a[0] = x
    return self.a.sum(0)


def reads_the_old_value_after_a_write(self, x):
    old = self.a[1].clone()
    self.a[1:3] = x
    return old * self.a


def writes_twice(self, x):
    self.b[0] += x
    first = self.b.clone()
    self.b[:, 1] = x.sum()
    return first + self.b


def rebinds(self, x):
    self.a = self.a * 0.5 + x
    return self.a


def indexes_itself(self, x):
    self.a[torch.tensor([3, 2, 1, 0])] = self.a.clone()
    return self.a * x


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "step",
    [returns_the_old_value, swaps, shifts, reads_the_old_value_after_a_write, writes_twice, rebinds, indexes_itself],
)
def test_state_goes_from_run_to_run(step, backend):
    model = Stateful(step)
    before = copy.deepcopy(model.state_dict())
    inputs = [(torch.randn(3),) for _ in range(4)]
    matches_eager(model, inputs[0], *inputs, backend=backend)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_inputs_changed_in_place(backend):
    def model(x, y):
        old = x.clone()
        x[0] = y.mul_(2)[1]
        return old, y

    matches_eager(model, (torch.randn(2, 3), torch.randn(2, 3)), backend=backend)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(1, 2, 4096, 16))
        self.values = nn.Buffer(torch.zeros(1, 2, 4096, 16))

    def forward(self, x, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start < 4096)
        self.keys.index_copy_(2, position[None], x)
        self.values.narrow(2, start, 1).copy_(x)
        return self.keys[:, :, :4] + self.values[:, :, :4]


def test_a_cache_is_updated_in_place_and_its_zeros_are_not_stored():
    inputs = [(torch.randn(1, 2, 1, 16), torch.tensor(position)) for position in (0, 1, 4095, 3)]
    program = matches_eager(Cache(), inputs[0], *inputs)
    assert "aten::index_put_" in kernels_of(program)
    assert plan_of(program).non_const_buffer_sizes[1] < 4096
    assert len(program.buffer) < 20_000


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 64)
        self.total = nn.Buffer(torch.ones(64))

    def forward(self, x):
        self.total.add_(self.layer(x))
        return self.total.sum()

    def read(self):
        return self.layer(self.total)

    def clear(self):
        self.total.zero_()


EXAMPLES = {"forward": torch.randn(64), "read": (), "clear": ()}


def test_methods_share_buffers_and_weights():
    model = Counter()
    program = rushlight.export(model, EXAMPLES)
    assert len(program.buffer) < 1.5 * model.layer.weight.nbytes
    module = rushlight.load(program.buffer)
    assert sorted(module.methods) == ["clear", "forward", "read"]
    for name in "read", "forward", "forward", "read", "clear", "read":
        inputs = [torch.randn(64)] if name == "forward" else []
        with torch.no_grad():
            assert_matches(module.run(name, inputs), [getattr(model, name)(*inputs)])


def test_a_dict_of_modules_with_sizes_by_method():
    models = {"encode": nn.Linear(3, 2), "decode": nn.Linear(2, 3)}
    inputs = {"encode": torch.randn(2, 3), "decode": torch.randn(1, 2)}
    module = rushlight.load(rushlight.export(models, inputs, max_sizes={"encode": {0: 5}}).buffer)
    x = torch.randn(5, 3)
    assert_matches(module.run("encode", [x]), [models["encode"](x)])
    with pytest.raises(ExportError, match="max_sizes must be a dict whose keys are among"):
        rushlight.export(models, inputs, max_sizes={0: 5})


def test_sharing_is_refused_where_it_would_be_lost():
    model = Counter()
    with pytest.raises(ExportError, match="ExecuTorch would give each its own copy"):
        rushlight.export(model, EXAMPLES, backend="portable")
    graphs = {"forward": exir.trace(model, [64]), "read": exir.trace(model.read)}
    with pytest.raises(ExportError, match="read takes total for a constant"):
        exir.emit({name: exir.lower(graph) for name, graph in graphs.items()})
