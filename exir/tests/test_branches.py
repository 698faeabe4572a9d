"""Python branches on data, which become control flow or checks."""

import contextlib
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

import rushlight
from rushlight import ExportError, RunError, exir
from rushlight.exir.tests.matching import BACKENDS, Function, Layers, assert_matches, kernels_of, matches_eager

LEVELS = [(torch.linspace(-1, 2, 6) * gain + shift,) for gain, shift in [(1, 0), (0.1, 0), (9, 0), (1, -5), (1, 5)]]


def rescale(x):
    peak = x.abs().max()
    if peak > 1:
        x = x / peak
    return x.tanh()


def three_ways(x):
    if x.min() > 0:
        return x.log()
    elif x.max() < 0:
        return (-x).sqrt()[:2]
    return x.repeat(2)


def one_after_another(x):
    is_loud = False
    if x.max() > 3:
        is_loud, x = True, x / 2
    if x.sum() > 0 and x.min() < 0:
        x = x * (3 if is_loud else 5)
    return x, is_loud


def on_items(x):
    total, count = x.sum().item(), (x > 0).sum().item()
    return x * total if total > 1.5 else x + count if count > 2 else x


def on_a_selection(x):
    found = x[x > 1]
    if len(found) == 0:
        return x.new_zeros(1)
    return found - found.max()


def early_exit(x):
    for step in range(4):
        if x.abs().max() < 1:
            return x, step
        x = x / 3
    return x, 4


def over_a_selection(x):
    return sum((item * index for index, item in enumerate(x[x > 1][:3])), x[0])


def compared(x):
    return x + 1 if torch.equal(x, x.abs()) else x - 1 if torch.allclose(x, x * 0, atol=0.5) else x


def inside_a_function_of_torch(x):
    return functional.gaussian_nll_loss(x, x * 0, x.abs() + 1)


def beside_cond(x):
    y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    return y * 2 if y.max() > 0.5 else y


def changes_its_input(x):
    if x.max() > 3:
        x.clamp_(max=3)
    return x + 1


def caught(x):
    try:
        if x.max() > 3:
            raise ValueError
        return x * 2
    except BaseException:
        return x * 3
    finally:
        assert x.min() > -100


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [rescale, three_ways, on_items, on_a_selection])
def test_each_way_is_taken_at_run_time(backend, function):
    with warnings.catch_warnings(action="error", category=UserWarning):
        matches_eager(function, LEVELS[0], *LEVELS, backend=backend)


@pytest.mark.parametrize(
    "function",
    [
        one_after_another,
        early_exit,
        over_a_selection,
        compared,
        inside_a_function_of_torch,
        beside_cond,
        changes_its_input,
        caught,
    ],
)
def test_other_ways_to_branch(function):
    matches_eager(function, LEVELS[0], *LEVELS)


def test_branches_on_data_and_on_sizes():
    def model(x):
        return rescale(x if len(x) % 2 else functional.pad(x, (0, 1)))

    inputs = [(x[:length],) for (x,) in LEVELS for length in (6, 1, 3)]
    matches_eager(model, inputs[0], *inputs, max_sizes={0: 6})


def test_a_rare_way_that_differs_at_a_size_of_one():
    def model(x):
        return x * (2 if len(x) > 1 else 3) if x.sum() == 12.5 else x + 1

    matches_eager(model, (torch.rand(3),), (torch.tensor([12.5]),), (torch.tensor([12.0, 0.5]),), max_sizes={0: 4})


def test_nan_goes_where_python_sends_it():
    def model(x):
        first = x[0].item()
        return x[1:] + (1 if first > 0 else 2 if first <= 0 else 3 if first != first else 4)

    inputs = [(torch.tensor([first, 1.0]),) for first in (1, -1, torch.nan)]
    matches_eager(model, inputs[0], *inputs)


def test_one_answer_serves_each_test_of_a_flag():
    def model(x):
        is_loud = (x > 3).any()
        for _ in range(8):
            x = x / 2 if is_loud else x + 1
        return x

    matches_eager(model, LEVELS[0], *LEVELS)


class Gated(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.body, self.extra, self.head = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x):
        x = self.body(x).relu()
        if x.mean() > 0.5:
            x = self.extra(x)
        return self.head(x)


def test_paths_share_their_weights_and_the_work_before_the_fork():
    inputs = [(torch.randn(2, 64) * gain,) for gain in (1, 9)]
    program = matches_eager(Gated(), inputs[0], *inputs)
    assert len(program.buffer) < 3.5 * 64 * 64 * 4
    assert sum("linear" in name for name in kernels_of(program)) == 4


@pytest.mark.parametrize("options", [{"quantize": "int8"}, {"backend": "xnnpack"}], ids=str)
def test_paths_are_quantized_and_delegated(options):
    inputs = [(torch.randn(2, 64) * gain,) for gain in (1, 9)]
    matches_eager(Gated(), inputs[0], *inputs, share=0.05 if "quantize" in options else 1e-4, **options)


def test_a_tensor_picks_a_layer():
    def model(m, x, task):
        return m.heads[task](x), [torch.sin, torch.cos][x[:2].argmax()](x)

    heads = Layers(model, heads=nn.ModuleList(nn.Linear(6, width) for width in (2, 3)))
    inputs = [(torch.randn(6) + torch.eye(6)[task % 2] * 9, torch.tensor(task)) for task in (0, 1, -1, -2)]
    module = rushlight.load(matches_eager(heads, inputs[0], *inputs).buffer)
    with pytest.raises(RunError, match="IndexError"):
        module(inputs[0][0], torch.tensor(2))


def test_trace_shows_each_path():
    graph = exir.trace(Gated(4), [2, 4])
    linears = [sum(op.type == "linear" for op in graph.block(index).ops) for index in range(graph.num_blocks)]
    assert linears == [1, 2, 3]
    assert graph.exported.module()(torch.zeros(2, 4)).shape == (2, 4)


class Peak(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peak", torch.tensor(1.0))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        if x.max() > self.peak:
            self.peak = x.max()
        if self.calls == 2:
            x = -x
        self.calls += 1
        return x / self.peak


def test_state_that_one_way_writes_or_a_branch_reads():
    matches_eager(Peak(), LEVELS[0], *LEVELS)


def test_a_python_flag_that_a_rare_way_sets_is_refused():
    class Fuse(nn.Module):
        is_blown = False

        def forward(self, x):
            if x.max() > 100:
                self.is_blown = True
            return x * 0 if self.is_blown else x + 1

    with pytest.raises(ExportError, match="is_blown"):
        rushlight.export(Fuse(), LEVELS[0])


def test_a_branch_on_what_another_method_writes():
    class Switch(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("is_on", torch.tensor(False))

        def forward(self, x):
            return x * 2 if self.is_on else x

        def toggle(self, x):
            return self.is_on.logical_not_() * x

    x = torch.ones(2)
    module = rushlight.load(rushlight.export(Switch(), {"forward": (x,), "toggle": (x,)}).buffer)
    assert_matches(module(x), x)
    module.run("toggle", [x])
    assert_matches(module(x), x * 2)


def test_a_random_number_is_drawn_once_for_the_test_and_the_way():
    def model(x):
        draw = torch.rand(())
        return (x + draw, 1) if draw > 0.5 else (x + draw, 0)

    module = rushlight.load(rushlight.export(model, torch.zeros(1)).buffer)
    results = [module(torch.zeros(1)) for _ in range(32)]
    assert {way for _, way in results} == {0, 1}
    assert all((draw[0] > 0.5) == way for draw, way in results)


def test_two_draws_stay_two():
    def model(x):
        gain = torch.rand(())
        return (x + gain, 1) if torch.rand(()) > 0.5 else (x + gain, 0)

    module = rushlight.load(rushlight.export(model, torch.zeros(1)).buffer)
    results = [module(torch.zeros(1)) for _ in range(64)]
    assert len({(bool(gain[0] > 0.5), way) for gain, way in results}) == 4


def test_training_follows_a_branch():
    class Huber(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 1)

        def forward(self, x):
            error = self.layer(x).abs().sum()
            assert not error.isnan()
            return error - 0.5 if error > 1 else error**2 / 2

    model = Huber()
    trainer = rushlight.Trainer(rushlight.export_training(model, LEVELS[0]).buffer, rushlight.SGD(lr=0.01))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for (x,) in LEVELS * 2:
        optimizer.zero_grad()
        (loss := model(x)).backward()
        optimizer.step()
        assert float(trainer.step(x)) == pytest.approx(loss.item(), rel=1e-4)


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("stride", torch.tensor(2))
        self.is_enabled = torch.tensor([1])

    def forward(self, x):
        if self.is_enabled[0] == 0:
            return x.numpy().tobytes()
        amounts = torch.zeros(2, dtype=torch.int64)
        amounts[1:] += self.stride
        return functional.pad(x, (amounts[0], amounts[1]))[:: int(self.stride)]


def test_what_depends_on_no_input_is_a_plain_number():
    program = matches_eager(Configured(), LEVELS[0], *LEVELS)
    assert not any("scalar" in name for name in kernels_of(program))


def test_a_tensor_is_no_constant_once_an_input_is_written_to_a_view_of_it():
    def model(x):
        total = torch.zeros(2)
        total[1:] += x.sum()
        return x if total.max() > 0 else -x

    matches_eager(model, LEVELS[0], *LEVELS)


def raises(x):
    if x.max() > 3:
        raise ValueError(f"{x.max():.2f} is too loud")
    return x * 2


def asserts(x):
    assert x.max().item() <= 3, "too loud"
    return x * 2


def checks_a_count(x):
    loud = x[x > 3]
    if len(loud) > 1:
        raise ValueError(f"{len(loud)} are too loud")
    return torch.cat([x, loud])


def shows_the_places(x):
    if (x > 3).any():
        raise ValueError("%.2f at %s" % (x.max(), (x > 3).nonzero().tolist()))  # noqa: UP031
    return x * 2


def fails_in_passing(x):
    if x.max() <= 3:
        result = x * 2
    return result


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (raises, "ValueError: ... is too loud"),
        (asserts, "AssertionError: too loud"),
        (checks_a_count, "ValueError: ... are too loud"),
        (shows_the_places, "ValueError: ... at"),
        (fails_in_passing, "UnboundLocalError"),
    ],
)
def test_a_way_that_raises_is_a_check_with_the_models_message(function, message):
    module = rushlight.load(matches_eager(function, LEVELS[0], LEVELS[1], LEVELS[3]).buffer)
    with pytest.raises(RunError, match=f"{message}(.|\n)*test_branches.py"):
        module(*LEVELS[2])


def test_a_check_in_each_layer_needs_no_trace_for_each():
    traced = []

    def model(x):
        traced.append(torch.compiler.is_exporting())
        for layer in range(80):
            x = x + 1
            if (x > 100).any():
                raise ValueError(f"layer {layer} overflows")
        return x

    module = rushlight.load(rushlight.export(model, LEVELS[0], ignore_state=["traced"]).buffer)
    assert sum(traced) < 5
    with pytest.raises(RunError, match="layer 70 overflows"):
        module(torch.full((6,), 29.5))


def test_a_way_that_fails_at_some_sizes_runs_at_the_others():
    def model(x):
        return x - x.topk(5).values.mean() if x.max() > 3 else x + 1

    matches_eager(model, (torch.rand(3),), (torch.arange(8.0),), (torch.rand(2),), max_sizes={0: 8})


def test_a_check_that_has_a_second_test_in_a_later_round():
    def model(x):
        for is_strict in (True, False):
            if x.max() > 30 and (is_strict or x.min() < 0):
                raise ValueError("bad")
            x = x * 10
        return x

    matches_eager(model, (torch.tensor([-0.1, 0.2]),), (torch.tensor([1.0, 5]),))


def test_distributions_check_their_arguments():
    # Any use of torch.cond turns the default off, for the whole process.
    def score(mean, scale):
        mixture = torch.distributions.Categorical(logits=mean, validate_args=True)
        return torch.distributions.Normal(mean, scale, validate_args=True).log_prob(mean + 1), mixture.entropy()

    example = torch.randn(3, 2), torch.rand(3, 2) + 0.5
    module = rushlight.load(matches_eager(score, example).buffer)
    with pytest.raises(RunError, match="Expected parameter scale"):
        module(example[0], -example[1])


def test_a_decoder_tells_a_causal_mask_from_another():
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 8, batch_first=True), 1)

        def forward(self, target, memory, mask=None):
            mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1]) if mask is None else mask
            return self.decoder(target, memory, tgt_mask=mask)

    inputs, causal = (torch.randn(1, 4, 8), torch.randn(1, 3, 8)), torch.full((4, 4), -torch.inf).triu(1)
    matches_eager(Decoder(), (*inputs, causal), (*inputs, causal), (*inputs, causal.T.contiguous()))
    lengths = [(torch.randn(1, length, 8), torch.randn(1, 3, 8)) for length in (4, 1, 7)]
    matches_eager(Decoder(), lengths[0], *lengths, max_sizes={1: 8})


def test_a_way_that_only_tracing_fails_on_is_no_check():
    def model(x):
        if x.max() > 100 and torch.compiler.is_exporting():
            raise ValueError("not while exporting")
        return x + 1

    with pytest.raises(ExportError, match="not while exporting"):
        rushlight.export(model, LEVELS[0])


@pytest.mark.parametrize(
    "is_rare",
    [lambda x: x.sum() == 12.5, lambda x: x.sum().item() > 1e12, lambda x: len(x[x > 9]) > 0],
    ids=["tensor", "item", "selection"],
)
def test_a_path_that_the_example_does_not_take_is_verified(is_rare):
    def model(x):
        return x * (2 if torch.compiler.is_exporting() else 3) if is_rare(x) else x + 1

    with pytest.raises(ExportError, match=r"where the test at test_branches.py:\d+ is true.*is not the model"):
        rushlight.export(model, LEVELS[0])


def test_a_way_that_needs_values_which_fit_its_test_is_verified():
    def model(x):
        return x[x > 1].max() * (2 if torch.compiler.is_exporting() else 1) if (x > 1).any() else x.sum()

    with pytest.raises(ExportError, match="is not the model"):
        rushlight.export(model, LEVELS[1])


def test_a_path_that_cannot_be_reached_or_forced_is_told():
    with pytest.warns(UserWarning, match="was not compared"):
        matches_eager(lambda x: x + (1 if len(x[x == 12.5]) else 2), LEVELS[0], (torch.full((6,), 12.5),))


def in_turn(x):
    for _ in range(20):
        if x.sum() > 0:
            x = x - 1
    return x


def until_small(x):
    while x.max() > 1:
        x = x / 2
    return x


def while_not_small(x):
    while not x.max() <= 1:
        x = x / 2
    return x


@pytest.mark.parametrize("function", [in_turn, until_small, while_not_small])
def test_too_many_paths_are_refused_after_a_few_traces(function):
    traced = []

    def model(x):
        traced.append(torch.compiler.is_exporting())
        return function(x)

    with pytest.raises(ExportError, match=r"over 64 paths.*\n.*test_branches.py.*x\.(sum|max)(.|\n)*while_loop"):
        rushlight.export(model, LEVELS[0])
    assert sum(traced) < 8


@pytest.mark.parametrize(
    ("other", "words"),
    [(lambda x: None, "None"), (lambda x: x.long(), "int64"), (lambda x: (x, x), "other outputs")],
    ids=["none", "dtype", "structure"],
)
def test_ways_with_outputs_of_another_kind_are_refused(other, words):
    with pytest.raises(ExportError, match=f"{words}.*test_branches.py"):
        rushlight.export(Function(lambda x: other(x) if x.sum() > 0 else x + 1), LEVELS[0])


def test_the_model_is_left_as_it_was():
    model, names = Peak(), set(globals())
    with contextlib.suppress(ExportError):
        rushlight.export(lambda x: until_small(model(x)[: int(len(x) / 2)]), LEVELS[2], max_sizes={0: 6})
    assert (model.peak.item(), model.calls.item(), set(globals())) == (1, 0, names)
