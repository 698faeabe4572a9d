"""State outside a model's own buffers is carried or refused by name, and export leaves all of it as it was."""

import collections
import contextvars
import copy
import dataclasses
import functools
import itertools
import queue
import random
import threading
import time
import types
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError
from rushlight.exir.tests.matching import BACKENDS, assert_matches, matches_eager, plan_of


@dataclasses.dataclass(slots=True)
class Slots:
    value: object


class Holds(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


CARRIED = {}


def carried(**attributes):
    return lambda step: CARRIED.setdefault(step.__name__, lambda: Holds(step, **copy.deepcopy(attributes)))


@carried(last=torch.zeros(3))
def returns_what_it_replaces(self, x):
    old, self.last = self.last, x
    return old


@carried(total=torch.ones(3))
def changes_in_place(self, x):
    self.total[1:] += x[:2]
    return self.total * x


@carried(memory=types.SimpleNamespace(last=torch.zeros(3)), slots=Slots(torch.ones(3)))
def keeps_helpers(self, x):
    self.memory.last = (self.memory.last + x) / 2
    self.slots = Slots(self.slots.value * x)
    return self.memory.last + self.slots.value


@carried(cell=nn.LSTMCell(3, 3), hidden=(torch.zeros(3), torch.zeros(3)))
def keeps_a_tuple(self, x):
    self.hidden = self.cell(x, self.hidden)
    return self.hidden[0].masked_fill(torch.arange(3) == 2, -1e9).clamp_min(-1)


@carried(window=collections.deque([torch.zeros(3), torch.ones(3)], maxlen=2))
def keeps_a_window(self, x):
    self.window.append(x)
    return self.window[0] - 2 * self.window[1]


def sets_data(self, x):
    self.level.data = self.level.data * 0.5 + x
    self.count.data.add_(1)
    return self.level * self.count


def swaps_buffers(self, x):
    self.level, self.count = self.count + x, self.level
    return self.level - 2 * self.count


def with_buffers(step):
    return Holds(step, level=nn.Buffer(torch.ones(3)), count=nn.Buffer(torch.zeros(3)))


CARRIED |= {
    "sets_data": lambda: with_buffers(sets_data),
    "sets the data of attributes": lambda: Holds(sets_data, level=torch.ones(3), count=torch.zeros(3)),
    "swaps_buffers": lambda: with_buffers(swaps_buffers),
    "swaps the buffers of a part": lambda: nn.Sequential(with_buffers(swaps_buffers)),
}


def inputs(count=4):
    return [(torch.randn(3),) for _ in range(count)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CARRIED)
def test_tensors_are_carried_and_the_model_is_left_alone(name, backend):
    model, runs = CARRIED[name](), inputs()
    untouched = copy.deepcopy(model)
    matches_eager(model, runs[0], *runs, backend=backend)
    for run in runs:
        assert_matches(model(*run), untouched(*run), share=0)


@pytest.mark.parametrize("filler", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_mask_does_not_hide_forgotten_state(filler):
    def policy(self, x):
        self.hidden = self.cell(x, self.hidden)
        return self.hidden.masked_fill(torch.arange(3) == 2, filler)

    model = Holds(policy, cell=nn.GRUCell(3, 3), hidden=torch.zeros(3))
    module = rushlight.load(rushlight.export(model, *inputs(1)).buffer)
    for (x,) in inputs():
        assert_matches(module(x)[:2], model(x)[:2])
    model.hidden = None
    with pytest.raises(ExportError, match="changes hidden"):
        rushlight.export(model, x)


def test_state_that_was_last_written_with_gradients_is_carried():
    model, (x,) = CARRIED["keeps_a_tuple"](), *inputs(1)
    model(x)
    module = rushlight.load(rushlight.export(model, x).buffer)
    for _ in range(3):
        assert_matches(module(x), model(x))


def test_a_variable_of_a_closure_is_carried():
    total = torch.zeros(3)

    def accumulate(x):
        nonlocal total
        total = total + x
        return total

    module = rushlight.load(rushlight.export(accumulate, torch.ones(3)).buffer)
    for (x,) in inputs():
        assert_matches(module(x), accumulate(x))


class Encodes(nn.Module):
    def __init__(self, encoded):
        super().__init__()
        self.encoded = encoded

    def encode(self, x):
        self.encoded = x.sin()

    def decode(self, x):
        return x if self.encoded is None else x + self.encoded


def test_one_method_reads_what_another_assigns():
    x = torch.randn(3)
    module = rushlight.load(rushlight.export(Encodes(torch.zeros(3)), {"encode": x, "decode": x}).buffer)
    module.run("encode", [2 * x])
    assert_matches(module.run("decode", [x]), [x + (2 * x).sin()])
    with pytest.raises(ExportError, match="earlier runs left in encoded"):
        rushlight.export(Encodes(None), {"encode": x, "decode": x})


STEPS = 0


def counts_globally(self):
    global STEPS
    STEPS += 1
    return STEPS


def counts_in_its_class(self):
    Holds.calls = getattr(Holds, "calls", 0) + 1
    return Holds.calls


def counts_in(owner, name, step=1):
    setattr(owner, name, getattr(owner, name) + step)
    return getattr(owner, name)


COUNTERS = {
    "calls": (0, lambda self: counts_in(self, "calls")),
    "seconds": (0.0, lambda self: counts_in(self, "seconds", 0.25)),
    "stats.calls": (types.SimpleNamespace(calls=0), lambda self: counts_in(self.stats, "calls")),
    "slots.value": (Slots(0), lambda self: counts_in(self.slots, "value")),
    "seen": ([], lambda self: self.seen.append(0) or len(self.seen)),
    "array": (np.zeros(1), lambda self: np.add(self.array, 1, out=self.array)[0]),
    "raw": (bytearray(), lambda self: self.raw.append(0) or len(self.raw)),
    "stream": (random.Random(0), lambda self: self.stream.random()),
    "random": (None, lambda self: random.random()),
    "STEPS": (None, counts_globally),
    "Holds.calls": (None, counts_in_its_class),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_python_state_that_keeps_changing_is_refused_by_name(name):
    initial, count = COUNTERS[name]
    attributes = {name.partition(".")[0]: initial}
    model = Holds(lambda self, x: x * (2 if count(self) > 100 else 1), **copy.deepcopy(attributes))
    before = random.getstate()
    with pytest.raises(ExportError, match=rf"changes {name}, .*ignore_state=\['{name}'\]"):
        rushlight.export(model, torch.ones(2))
    rushlight.export(model, torch.ones(2), ignore_state=[name[:3] + "*"])
    assert (random.getstate(), STEPS, hasattr(Holds, "calls")) == (before, 0, False)
    if initial is not None:
        assert count(model) == count(Holds(None, **copy.deepcopy(attributes)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: itertools.count(1),
        lambda: itertools.cycle([1] * 30 + [200]),
        lambda: itertools.islice(itertools.cycle([1, 1, 1]), 10, None),
        lambda: map(abs, [1] * 30 + [200]),
        lambda: (step for step in [1] * 30 + [200]),
    ],
)
def test_an_iterator_is_refused_by_name(make):
    steps = make()
    with pytest.raises(ExportError, match="changes steps"):
        rushlight.export(lambda x: x * (next(steps) > 100) + 1e-6 * torch.randn_like(x), torch.ones(2))


def test_state_that_changes_a_result_is_not_harmless():
    with pytest.raises(ExportError, match="earlier runs left in calls"):
        rushlight.export(
            Holds(lambda self, x: x * counts_in(self, "calls"), calls=0), torch.ones(2), ignore_state="calls"
        )


def remembers_the_first(self, x):
    self.kept = x if self.kept is None else self.kept
    return x - self.kept


def starts_from_none(self, x):
    self.kept = x if self.kept is None else self.kept + x
    return self.kept.masked_fill(torch.arange(3) == 2, -1e9)


def grows(self, x):
    self.kept = torch.cat([self.kept, x])
    return x + 1


def leaves_its_initial_value(self, x):
    self.kept = self.kept + x
    return self.kept - self.initial


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        (remembers_the_first, None),
        (starts_from_none, None),
        (grows, torch.zeros(0)),
        (leaves_its_initial_value, torch.ones(3)),
    ],
)
def test_a_tensor_that_cannot_be_carried_is_refused_by_name(step, kept):
    model = Holds(step, kept=kept, initial=kept)
    with pytest.raises(ExportError, match="(changes|left in) kept,"):
        rushlight.export(model, torch.randn(3))
    assert model.kept is kept


@functools.cache
def positions():
    return torch.arange(3.0)


def caches(self, x):
    if self.table is None:
        self.table = torch.arange(3.0)
    if not self.part.is_ready:
        self.part.scale, self.part.is_ready = self.part.scale * 2, True
    self.fixed = self.fixed.to(x.device, x.dtype)
    self.last, self.last_shape = x.sin(), x.shape
    return (x + self.tables.setdefault("ones", torch.ones(3)) + positions()) * self.table * self.part.scale + self.fixed


def test_caches_and_records_are_no_state():
    part = types.SimpleNamespace(scale=torch.ones(3), is_ready=False)
    model = Holds(caches, table=None, tables={}, part=part, fixed=torch.randn(3), last=torch.zeros(3))
    recorded = {}
    model.register_forward_hook(lambda module, args, output: recorded.update(output=output))
    runs = inputs()
    program = rushlight.export(model, runs[0])
    assert len(plan_of(program).non_const_buffer_sizes) == 2
    assert (model.table, model.tables, part.is_ready, recorded) == (None, {}, False, {})
    for run in runs:
        assert_matches(rushlight.load(program.buffer)(*run), model(*run))


def test_a_refusal_leaves_the_model_alone():
    def step(self, x):
        if not torch.compiler.is_exporting():
            self.level.add_(1)
            self.weight.data.mul_(2)
            self.count.data = self.count + 1
        return x + self.level

    model = with_buffers(step)
    model.weight = nn.Parameter(torch.ones(3))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ExportError, match="changes count, level, weight"):
        rushlight.export(model, torch.ones(3))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_failed_trace_leaves_no_fake_tensor():
    def step(self, x):
        self.memory.last = x + 1
        return x * len(x.numpy().tobytes())

    model = Holds(step, memory=types.SimpleNamespace(last=None))
    with pytest.raises(ExportError, match="tracing the model failed"):
        rushlight.export(model, torch.ones(3))
    assert model.memory.last is None


@pytest.mark.parametrize("name", ["changes_in_place", "swaps_buffers"])
def test_state_that_was_made_under_inference_mode(name):
    with torch.inference_mode():
        model, (x,) = CARRIED[name](), *inputs(1)
    module = rushlight.load(rushlight.export(model, x.clone()).buffer)
    with torch.inference_mode():
        for _ in range(3):
            assert_matches(module(x), model(x))


def test_state_is_exported_under_inference_mode():
    with_state = with_buffers(sets_data)
    with torch.inference_mode():
        rushlight.export(with_state, torch.ones(3))
    assert not with_state.level.is_inference()


def previous(self, x):
    old, self.kept = x if self.kept is None else self.kept, x
    return old


def adds_the_previous_token(self, x):
    return x + previous(self, x)


def detects_motion(self, x):
    return (x - previous(self, x)).abs() > 25


def keeps_a_minimum(self, x):
    self.kept = x.min() if self.kept is None else torch.minimum(self.kept, x.min())
    return x - self.kept


def keeps_a_number(self, x):
    old, self.kept = x.item() if self.kept is None else self.kept, x.item()
    return x + old


def keeps_a_list(self, x):
    old, self.kept = self.kept or x.tolist(), x.tolist()
    return x + old[0]


def fills_a_slice(self, x):
    if self.kept is None:
        self.kept = torch.zeros(2, 1, dtype=x.dtype)
        self.kept[:1] = x
    return x + self.kept


def starts_behind_a_flag(self, x):
    old = self.kept if hasattr(self, "started") else x
    self.kept, self.started = x, True
    return x + old


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("step", "kept", "example"),
    [
        (adds_the_previous_token, None, torch.tensor([[3]])),
        (detects_motion, None, torch.zeros(4)),
        (keeps_a_minimum, None, torch.tensor([0.0, 1.0])),
        (keeps_a_number, None, torch.tensor([[3]])),
        (keeps_a_list, None, torch.tensor([3])),
        (fills_a_slice, None, torch.tensor([[3]])),
        (starts_behind_a_flag, torch.tensor([[0]]), torch.tensor([[3]])),
    ],
)
def test_a_memory_of_inputs_is_refused_whatever_the_values(step, kept, example, mode):
    with mode(), pytest.raises(ExportError, match="left in (kept|started)"):
        rushlight.export(Holds(step, kept=kept), example)


def test_a_memory_that_another_method_reads_is_refused_whatever_the_values():
    x = torch.zeros(3, dtype=torch.int64)
    model = Encodes(None)
    model.encode = lambda x: setattr(model, "encoded", x // 100)
    with pytest.raises(ExportError, match="earlier runs left in encoded"):
        rushlight.export(model, {"decode": x, "encode": x})


def takes_only_the_type(self, x):
    if self.kept is None:
        self.kept = torch.arange(3).type_as(x) + torch.ones_like(x) + x.new_ones(3) + torch.ones(3).double().to(x)
    return x * self.kept


def reuses_scratch_memory(self, x):
    if self.kept is None:
        self.kept = torch.empty(3)
    return self.kept.copy_(x) * 2


def sets_up_behind_none(self, x):
    if self.kept is None:
        self.scale, self.kept = self.scale.softmax(0), "ready"
    return x * self.scale


def sets_up_behind_a_number(self, x):
    if not self.count:
        self.scale, self.count = self.scale * 2, 1
    return x * self.scale


def notes_that_it_started(self, x):
    self.scale, self.started = torch.tanh(x + self.scale), True
    return self.scale


def times_itself(self, x):
    self.began = time.perf_counter()
    self.kept = {"seconds": time.perf_counter() - self.began}
    return x + 1


def keeps_two_records(self, x):
    self.older, self.kept = self.kept, x + 1
    return self.kept


def drops_layers_in_training(self, x):
    draws = np.random.random(), random.uniform(0, 1)
    return x if self.training and min(draws) < 0.5 else x + 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "step",
    [
        takes_only_the_type,
        reuses_scratch_memory,
        sets_up_behind_none,
        sets_up_behind_a_number,
        notes_that_it_started,
        times_itself,
        keeps_two_records,
        drops_layers_in_training,
    ],
)
def test_what_is_harmless_needs_no_option(step, mode):
    runs = inputs()
    with mode():
        matches_eager(Holds(step, kept=None, older=None, count=0, scale=torch.randn(3)), runs[0], *runs)


def delays(self, x):
    old, self.oldest, self.older, self.kept = self.oldest, self.older, self.kept, x
    return x if old is None else x + old


def toggles(self, x):
    self.older = 1 if self.older is None else None
    return x


@pytest.mark.parametrize("step", [delays, toggles])
def test_what_is_only_moved_or_compared_with_none_is_read(step):
    with pytest.raises(ExportError, match="changes older"):
        rushlight.export(Holds(step, kept=None, older=None, oldest=None), torch.tensor(3))


def test_a_record_that_another_method_reads_is_refused():
    model = Encodes(0.0)
    model.encode = lambda x: setattr(model, "encoded", time.perf_counter())
    model.decode = lambda x: x * (model.encoded < 0)
    with pytest.raises(ExportError, match=r"changes model\.encoded"):
        rushlight.export(model, {"encode": torch.ones(2), "decode": torch.ones(2)})


def test_a_record_is_harmless_beside_a_module_that_cannot_reach_it():
    models = {"timed": Holds(times_itself, kept=None), "plain": nn.ReLU()}
    rushlight.export(models, dict.fromkeys(models, torch.ones(2)))


class Config:
    __slots__ = ("values",)

    def __init__(self):
        self.values = {"scale": 2}

    def __getattr__(self, name):
        return self.values[name]


def fail(*_):
    raise KeyError


@pytest.mark.parametrize("base", [object, list, tuple, dict, set])
def test_objects_that_resist_inspection(base):
    methods = ("__getattribute__", "__iter__", "__next__", "__len__", "__repr__")
    odd = type("Odd", (base,), dict.fromkeys(methods, fail))()
    helper = types.SimpleNamespace(config=Config(), odd=odd, lazy=nn.UninitializedParameter())
    model = Holds(lambda self, x: x * self.helper.config.scale, helper=helper, last=None)
    model.register_forward_hook(lambda module, args, output: setattr(module, "last", output))
    rushlight.export(model, torch.ones(2))


def schedule():
    steps = torch.optim.lr_scheduler.StepLR(torch.optim.SGD([nn.Parameter(torch.ones(1))]), 30)
    steps.optimizer.step()
    return steps


@pytest.mark.parametrize(
    ("make", "step", "read"),
    [
        (threading.local, lambda local: setattr(local, "n", getattr(local, "n", 0) + 1), vars),
        (schedule, lambda steps: steps.step(), lambda steps: steps.last_epoch),
        (queue.Queue, lambda items: items.put(torch.ones(2)), queue.Queue.qsize),
        (queue.SimpleQueue, lambda items: items.put(torch.ones(2)), queue.SimpleQueue.qsize),
        (lambda: nn.Parameter(torch.ones(1)), lambda x: setattr(x, "n", getattr(x, "n", 0) + 1), vars),
    ],
)
def test_state_in_a_library_object_is_refused_and_put_back(make, step, read):
    helper = make()
    with pytest.raises(ExportError, match="changes helper"):
        rushlight.export(Holds(lambda self, x: step(self.helper) or x + 1, helper=helper), torch.ones(2))
    assert not read(helper)


def test_caches_in_library_objects_keep_no_fake_tensor():
    def step(self, x):
        return x + self.weak.setdefault(self, torch.arange(3.0)) + vars(self.local).setdefault("ones", torch.ones(3))

    model = Holds(step, weak=weakref.WeakKeyDictionary(), local=threading.local())
    rushlight.export(model, torch.ones(3))
    assert (len(model.weak), vars(model.local)) == (0, {})


def test_a_fake_tensor_out_of_reach_is_an_export_error():
    cache = contextvars.ContextVar("cache", default=None)

    def step(x):
        if cache.get() is None:
            cache.set(torch.arange(3.0))
        return x + cache.get()

    with pytest.raises(ExportError, match="left a fake tensor"):
        rushlight.export(step, torch.ones(3))


@pytest.mark.parametrize(
    "write", [lambda x: x.data[0].mul_(2), lambda x: torch.neg(x, out=x.data), lambda x: torch._foreach_mul_([x], 2)]
)
def test_a_refusal_leaves_a_large_parameter_alone(write):
    def step(self, x):
        if counts_in(self, "calls") == 2:
            write(self.weight)
        return x @ self.weight

    model = Holds(step, calls=0, weight=nn.Parameter(torch.ones(600, 600)))
    with pytest.raises(ExportError, match="changes calls, weight"):
        rushlight.export(model, torch.ones(600))
    assert (model.weight == 1).all()


def test_watching_a_large_model_does_not_disturb_it():
    def step(self, x, padding):
        self.last = self.encoder(x, src_key_padding_mask=padding)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.last,))

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 40000, batch_first=True), 1)
    padding = torch.arange(3) >= torch.tensor([[3], [2]])
    matches_eager(Holds(lambda self, x: step(self, x, padding), encoder=encoder), (torch.randn(2, 3, 8),))


class Freezes(nn.Linear):
    def train(self, mode=True):
        return super().train(mode).requires_grad_(mode)

    def forward(self, x):
        self.weight.requires_grad = False
        return super().forward(x)


def test_requires_grad_is_put_back():
    model = Freezes(2, 2)
    model.bias.requires_grad = False
    rushlight.export(model, torch.ones(2))
    assert (model.weight.requires_grad, model.bias.requires_grad) == (True, False)
