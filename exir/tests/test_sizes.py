import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import rushlight
from rushlight import ExportError, RunError
from rushlight.exir.tests.matching import BACKENDS, Function, matches_eager

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def runs(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


@pytest.mark.parametrize("example", [(1, 1, 8), (2, 3, 8), (4, 6, 8)], ids=str)
def test_max_sizes_cover_one_to_the_bound_from_any_example(backend, example):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    sizes = runs((1, 1, 8), (1, 6, 8), (4, 1, 8), (3, 3, 8), (4, 6, 8))
    program = matches_eager(model, *runs(example), *sizes, max_sizes={0: 4, 1: 6}, backend=backend)
    with pytest.raises(RunError, match=r"src.*7"):
        rushlight.load(program.buffer)(torch.randn(1, 7, 8))


def test_axes_that_reach_one_only_together(backend):
    def model(x, mask):
        return x * mask[torch.arange(x.shape[0])]

    inputs = [(torch.randn(rows, 2), torch.randn(rows, 2)) for rows in (1, 3, 4)]
    program = matches_eager(model, inputs[0], *inputs, max_sizes={0: 4}, backend=backend)
    with pytest.raises(RunError):
        rushlight.load(program.buffer)(torch.randn(2, 2), torch.randn(1, 2))


def test_dynamic_images(backend):
    model = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2))
    shapes = ({2: Dim.AUTO(min=8, max=20), 3: Dim.AUTO(min=8, max=20)},)
    images = runs((1, 2, 12, 14), (1, 2, 8, 20), (1, 2, 19, 9))
    matches_eager(model, images[0], *images, dynamic_shapes=shapes, backend=backend)


def test_sizes_that_must_be_equal_are_checked(backend):
    n = Dim("n", max=8)
    example = torch.randn(3), torch.randn(3)
    program = matches_eager(torch.add, example, dynamic_shapes=(({0: n}, {0: n}),), backend=backend)
    with pytest.raises(RunError, match=r"shape\[0\] == .*shape\[0\]"):
        rushlight.load(program.buffer)(torch.randn(1), torch.randn(4))


def test_a_derived_size_is_checked(backend):
    shapes = (({0: 2 * Dim("pairs", min=1, max=8)},),)
    program = matches_eager(lambda x: x.view(-1, 2).sum(1), *runs(6, 2, 16), dynamic_shapes=shapes, backend=backend)
    with pytest.raises(RunError, match=r"shape\[0\]"):
        rushlight.load(program.buffer)(torch.randn(7))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] > 4 else x * 3,
        lambda x: x * 2 if x.shape[0] != 17 else x * 3,
        lambda x: x * 2 if x.shape[0] % 2 else x[1:] * 3,
        lambda x: x[: int(x.shape[0] // 7 * 7)],
        lambda x: x.squeeze(0) + 1,
        lambda x: x[3:].squeeze(0).sum(-1),
        lambda x: sum(x[i * 10] for i in range(1 + (len(x) - 1) // 10)),
    ],
    ids=["range", "hole", "parity", "int", "squeeze", "inner squeeze", "loop"],
)
def test_every_size_that_the_model_takes_runs(backend, function):
    sizes = {"max_sizes": {0: 40}} if backend == "native" else {"dynamic_shapes": (({0: Dim("n", max=40)},),)}
    matches_eager(function, *runs((10, 2), *((n, 2) for n in range(1, 41))), backend=backend, **sizes)


def test_a_loop_over_a_few_sizes_is_traced_for_each(backend):
    shapes = (({0: Dim.AUTO(max=5)},),)
    matches_eager(lambda x: sum(x), *runs(3, 1, 2, 4, 5), dynamic_shapes=shapes, backend=backend)


@pytest.mark.parametrize("max_sizes", [{0: 500}, {0: 12, 1: 12}], ids=["one axis", "two"])
def test_a_loop_over_many_sizes_is_refused_after_a_few_traces(backend, max_sizes):
    traced = []

    def model(x):
        traced.append(torch.compiler.is_exporting())
        return x * sum(range(x.shape[0] * x.shape[1]))

    with pytest.raises(ExportError, match=r"x.shape\[0\].* over 64 paths.*\n.*test_sizes.py.*sum\(range"):
        rushlight.export(model, torch.randn(3, 3), max_sizes=max_sizes, backend=backend)
    assert sum(traced) < 16


def test_outputs_that_follow_the_batch_are_refused(backend):
    with pytest.raises(ExportError, match=r"x.shape\[0\] is \d+, and there gives other outputs"):
        rushlight.export(lambda x: [row + 1 for row in x], torch.randn(3, 2), max_sizes={0: 8}, backend=backend)


def test_an_exported_program_keeps_its_one_path(backend):
    model = Function(lambda x: x * 2 if x.shape[0] % 2 else x * 3)
    exported = torch.export.export(model, (torch.randn(4),), dynamic_shapes=(({0: Dim.AUTO(min=2, max=9)},),))
    with pytest.warns(UserWarning, match="runs only at 2, at 4"):
        module = rushlight.load(rushlight.export(exported, backend=backend).buffer)
    with pytest.raises(RunError, match=r"shape\[0\] % 2"):
        module(torch.randn(3))


@pytest.mark.parametrize("is_other", [lambda h, w: h == w, lambda h, w: h * w > 300], ids=["square", "area"])
@pytest.mark.parametrize("example", [(6, 6), (6, 9)], ids=str)
def test_a_branch_on_two_sizes(backend, is_other, example):
    images = runs(example, *((h, w) for h in (1, 6, 19, 20) for w in (1, 6, 19, 20)))
    matches_eager(lambda x: x * (2 if is_other(*x.shape) else 3), *images, max_sizes={0: 20, 1: 20}, backend=backend)


def test_a_branch_at_one_pair_of_sizes_in_a_million_is_found(backend):
    def model(x):
        return x * (2 if (x.shape[0] // 3) * (x.shape[1] // 3) == 37 * 37 else 3)

    images = runs((6, 9), (112, 111), (111, 114))
    matches_eager(model, *images, max_sizes={0: 1000, 1: 1000}, backend=backend)


def test_a_branch_outside_the_range_is_harmless(backend):
    shapes = (({0: Dim("n", min=5, max=10)},),)
    matches_eager(lambda x: x * 2 if x.shape[0] > 4 else x * 3, *runs(6, 5, 10), dynamic_shapes=shapes, backend=backend)


def test_a_single_size_on_which_both_paths_agree_is_admitted(backend):
    matches_eager(lambda x: x if x.shape[0] == 7 else x * 1, *runs(4, 7, 9), max_sizes={0: 9}, backend=backend)


def test_small_inputs_that_leave_one_frame_are_admitted(backend):
    def model(x):
        frames = functional.avg_pool2d(x, 8)
        return frames * 1 if frames.shape[2] * frames.shape[3] > 1 and frames.shape[2] > 1 else frames

    images = runs((1, 1, 20, 24), (1, 1, 8, 8), (1, 1, 15, 30), (1, 1, 30, 11))
    with pytest.warns(UserWarning, match="only from 8 to 30"):
        matches_eager(model, images[0], *images, max_sizes={2: 30, 3: 30}, backend=backend)


def test_sizes_that_the_model_rejects_are_left_out_and_told(backend):
    with pytest.warns(UserWarning, match="from 1 to 20, but the model runs only from 5 to 20"):
        matches_eager(nn.Conv1d(1, 1, 5), *runs((1, 1, 9), (1, 1, 5), (1, 1, 20)), max_sizes={2: 20}, backend=backend)


@pytest.mark.parametrize(
    ("at_one", "otherwise", "example"),
    [
        (lambda x, m: x.mean(1), lambda x, m: (x * m).sum(1) / m.sum(1), torch.ones(2, 4, dtype=torch.int64)),
        (lambda x, m: x, lambda x, m: x.masked_fill(m, 0), torch.arange(4) > torch.tensor([[3], [1]])),
        (lambda x, m: x, lambda x, m: x * m[:, None], torch.ones(2, dtype=torch.bool)),
        (lambda x, m: x * m, lambda x, m: x * m.relu(), torch.rand(2, 4)),
        (lambda x, m: x * m, lambda x, m: x * m.clamp(-1, 1), torch.full((2, 4), 0.9)),
    ],
    ids=["ones", "no padding in the first row", "one flag a row", "sign", "size"],
)
def test_another_path_at_size_one_is_not_admitted_by_luck(backend, at_one, otherwise, example):
    def model(x, mask):
        return at_one(x, mask) if x.shape[0] == 1 else otherwise(x, mask)

    x, mask = torch.randn(1, 4), (torch.tensor([[0, 3, -2, 1]]) if example.ndim == 2 else torch.zeros(1)).to(example)
    matches_eager(model, (torch.randn(2, 4), example), (x, mask), max_sizes={0: 8}, backend=backend)


IDS, VALUES = torch.tensor([[3, 4, 5], [6, 8, 9]]), torch.tensor([[0.5, -1, 2], [1, 0.3, -2]])


@pytest.mark.parametrize(
    ("one_path", "other_path", "example"),
    [
        (lambda x: x + 1, lambda x: (x + 1) * (x != 0), IDS),
        (lambda x: x + 1, lambda x: (x + 1) * (x != 50256), IDS),
        (lambda x: x + 1, lambda x: torch.where(x > 99, 1, x + 1), IDS),
        (lambda x: x + 1, lambda x: x.abs() + 1, IDS),
        (lambda x: x + 1, lambda x: (x + 1).clamp(max=100), VALUES),
        (lambda x: x.clamp(min=-500), lambda x: x.clamp(min=-600), VALUES),
        (lambda x: x / x.norm(), lambda x: x / (x.norm() + 1e-8), VALUES),
        (lambda x: x + 1, lambda x: x.nan_to_num() + 1, VALUES),
    ],
    ids=["padding", "another id", "unknown ids", "negative", "bound", "two bounds", "epsilon", "nan"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_paths_that_differ_only_on_rare_values_are_told_apart(backend, one_path, other_path, example, order):
    at_one, otherwise = (one_path, other_path)[::order]

    def model(x):
        return at_one(x) if x.shape[0] == 1 else otherwise(x)

    rare = [[0, 50256, -7], [-550, 1e3, 1], [1e-9, 0, 0], [torch.nan, 1, 2]][: 4 if example.is_floating_point() else 2]
    rows = [(torch.tensor([row]).to(example),) for row in rare]
    matches_eager(model, (example,), *rows, max_sizes={0: 8}, backend=backend, verify=False)


def test_a_shortcut_at_size_one_is_admitted(backend):
    def model(x):
        scores = x @ x.T
        if x.shape[0] > 1:
            scores = scores.masked_fill(torch.ones_like(scores).triu(1) != 0, -torch.inf)
        return functional.layer_norm(scores.softmax(-1) @ x, [4])

    matches_eager(model, *runs((3, 4), (1, 4), (8, 4)), max_sizes={0: 8}, backend=backend)


def test_squeeze_drops_an_axis_of_one_that_depends_on_data(backend):
    inputs = [(torch.rand(3, 2) + 0.1,), (torch.tensor([[1.0, 2], [-3, 4], [-1, 1]]),), (-torch.ones(3, 2),)]
    matches_eager(lambda x: x[x[:, 0] > 0].squeeze().sum(0), inputs[0], *inputs, backend=backend)


def test_an_output_loses_the_axes_that_are_one(backend):
    def model(x):
        scores = x.sum(2, keepdim=True).squeeze()
        return scores, x + 1, scores

    sizes = runs((3, 2, 4), (1, 2, 4), (1, 1, 4), (3, 1, 4), (4, 3, 4))
    matches_eager(model, sizes[0], *sizes, max_sizes={0: 4, 1: 3}, backend=backend)


def test_a_rounded_size(backend):
    matches_eager(lambda x: x + round(x.shape[0] / 2), *runs(8, 5, 7), max_sizes={0: 9}, backend=backend)


def test_bounds_that_cannot_hold_are_refused_without_verification(backend):
    options = {"backend": backend, "verify": False}
    with pytest.raises(ExportError, match="fixes it at 3"):
        rushlight.export(
            lambda x: x.view(3, -1, x.shape[1])[:, 0].view(x.shape), torch.randn(3, 4), max_sizes={0: 8}, **options
        )
    with pytest.raises(ExportError, match=r"256 GiB.*\[1000000, 1000000\]"):
        rushlight.export(lambda x: x @ x.T, torch.randn(3, 4), max_sizes={0: 10**6}, **options)


def test_arithmetic_on_sizes(backend):
    def model(x):
        n = x.shape[0]
        padded = functional.pad(x, (0, -n % 4)).view(-1, 4)
        return padded.sum(1), x[: n // 2] / n**0.5 if backend == "native" else x[: n // 2] / n, torch.arange(n) + n, n

    matches_eager(model, *runs(6, 8, 9, 13), dynamic_shapes=(({0: Dim.AUTO(min=6, max=13)},),), backend=backend)


def test_a_dynamic_integer(backend):
    x = torch.randn(8)
    shapes = ((None, Dim.DYNAMIC(min=2, max=7)),)
    program = matches_eager(lambda x, k: x[:k] * k, (x, 3), (x, 2), (x, 7), dynamic_shapes=shapes, backend=backend)
    with pytest.raises(RunError):
        rushlight.load(program.buffer)(x, 9)


def test_sizes_that_depend_on_data(backend):
    inputs = [*runs(9), (-torch.ones(9),), (torch.ones(9),)]
    matches_eager(
        lambda x: (x[x > 0] * 2, (x > 0).nonzero(), x.masked_select(x < 0)), inputs[0], *inputs, backend=backend
    )


@pytest.mark.parametrize("length", [1, 3])
def test_a_mask_that_is_larger_than_its_tensor(backend, length):
    x, mask = torch.randn(length), torch.ones(4, length, dtype=torch.bool)
    matches_eager(torch.masked_select, (x, ~mask), (x, mask), backend=backend)


def test_a_size_read_from_a_tensor_is_checked_at_run_time(backend):
    def model(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        return x[:n] + torch.ones(n)

    x = torch.randn(6)
    program = matches_eager(model, *[(x, torch.tensor(n)) for n in (2, 0, 4)], backend=backend)
    with pytest.raises(RunError):
        rushlight.load(program.buffer)(x, torch.tensor(5))


def test_integers_are_combined_bit_by_bit(backend):
    def model(x, count):
        n = count.item()
        return x * (n & 1), x * (n | 1), x * (x.shape[0] & n), x * (6 | x.shape[0])

    runs = [(torch.randn(length), torch.tensor(n)) for length, n in [(3, 3), (2, 2), (5, 4), (4, -7)]]
    matches_eager(model, runs[0], *runs, backend=backend, dynamic_shapes=(({0: Dim("length", max=8)}, None),))


def test_sizes_without_bounds_are_refused(backend):
    with pytest.raises(ExportError, match="needs an upper bound"):
        rushlight.export(nn.ReLU(), torch.randn(3), dynamic_shapes=({0: Dim("n")},), backend=backend)
    with pytest.raises(ExportError, match=r"no bound.*\n.*torch._check"):
        rushlight.export(Function(lambda n: torch.ones(n.item())), torch.tensor(3), backend=backend)


@pytest.mark.parametrize(
    ("max_sizes", "message"),
    [({0: 2}, r"is 3, outside \[1, 2\]"), ({4: 2}, "no input has it"), ({1: 9}, "fixes it at 2"), ([4], "must map")],
)
def test_wrong_max_sizes(backend, max_sizes, message):
    with pytest.raises(ExportError, match=message):
        rushlight.export(nn.Linear(2, 2), torch.randn(3, 2), max_sizes=max_sizes, backend=backend)


def test_channels_that_come_of_the_batches_of_two_inputs(backend):
    layer = nn.Conv1d(6, 4, 1)
    runs = [(torch.randn(batch, 6, 5), torch.randn(batch, 3)) for batch in (2, 1, 8)]
    matches_eager(
        lambda x, y: layer(x.flatten().sin().view(y.shape[0], -1, 5)), runs[0], *runs, max_sizes={0: 8}, backend=backend
    )
