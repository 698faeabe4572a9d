"""What needs no copy, and what needs no memory of its own."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import rushlight
from rushlight.exir.backends.kernels import has_kernel
from rushlight.exir.tests.matching import Function, kernels_of, matches_eager, plan_of
from rushlight.runtime import ops

WIDTH = 16


class Layers(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def conv(inputs=WIDTH, outputs=WIDTH, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)


def images(batch=2, side=6):
    return torch.randn(batch, side, side, WIDTH)


def between_layers(function, *layers, width):
    """Of images with their channels last, so that neither end needs a copy."""

    def forward(x, first, last, *rest):
        return last(function(first(x.permute(0, 3, 1, 2)), *rest)).mean((2, 3), keepdim=True)

    return Layers(forward, conv(), conv(width, 4, 1), *layers)


def copies_in(model, *inputs, **options):
    """Also requires the same bits from three threads."""
    program = matches_eager(model, inputs, **options)
    results = [rushlight.load(program.buffer, threads=threads)(*inputs) for threads in (1, 3)]
    np.testing.assert_equal(*results)
    names = [name.partition("::")[2] for name in kernels_of(program)]
    return [name for name in names if name in ("cat", "_clone_dim_order", "roll", "gather_runs") or "pad" in name]


def partial_stage(x, wide, a, b):
    parts = list(wide(x).chunk(2, 1))
    for layer in a, b:
        parts.append(parts[-1] + layer(parts[-1]))
    return torch.cat(parts, 1)


def dense_block(x, *layers):
    parts = [x]
    for layer in layers:
        parts.append(layer(torch.cat(parts, 1)))
    return torch.cat(parts, 1)


def with_own(function):
    return lambda x, *layers: torch.cat([function(x, *layers), x], 1)


JOINS = {
    "convolutions": (with_own(lambda x, a: a(x)), [conv()], 2),
    "depthwise": (with_own(lambda x, a: a(x)), [conv(groups=WIDTH)], 2),
    "max_pool": (with_own(lambda x: functional.max_pool2d(x, 3, 1, 1)), [], 2),
    "avg_pool": (with_own(lambda x: functional.avg_pool2d(x, 3, 1, 1)), [], 2),
    "adaptive_pool": (with_own(lambda x: functional.adaptive_avg_pool2d(x[:, :, 1:], 6)), [], 2),
    "nearest": (with_own(lambda x: functional.interpolate(x[:, :, :3, :3], scale_factor=2)), [], 2),
    "bilinear": (with_own(lambda x: functional.interpolate(x[:, :, :4], (6, 6), mode="bilinear")), [], 2),
    "arithmetic": (with_own(lambda x: torch.where(x > 0, x.sin(), x * x)), [], 2),
    "cast": (with_own(lambda x: (x > 0).float()), [], 2),
    "batch_norm": (with_own(lambda x, norm: norm(x).relu()), [nn.BatchNorm2d(WIDTH)], 2),
    "rows": (lambda x, a: torch.cat([a(x), x], 0), [conv()], 1),
    "halves": (partial_stage, [conv(WIDTH, 2 * WIDTH), conv(), conv()], 4),
    "growing_list": (dense_block, [conv(), conv(2 * WIDTH), conv(3 * WIDTH), conv(4 * WIDTH)], 5),
    "nested": (lambda x, a, b: torch.cat([a(x), torch.cat([x, b(x)], 1)], -3), [conv(), conv()], 3),
}


@pytest.mark.parametrize("name", JOINS)
def test_parts_are_computed_in_their_concatenation(name):
    function, layers, parts = JOINS[name]
    model = between_layers(function, *layers, width=parts * WIDTH)
    assert copies_in(model, images()) == []


def test_a_nan_stays_in_its_part_and_its_pixels():
    x = images(1, 16)
    x[0, 3, 3, 0] = torch.nan
    model = Layers(lambda x, a, b: torch.cat([a(x), b(x.nan_to_num())], 1).neg(), conv(), conv())
    assert "cat" not in copies_in(model, x.permute(0, 3, 1, 2).contiguous())


@pytest.mark.parametrize("name", ["convolutions", "halves", "growing_list"])
def test_a_concatenation_of_dynamic_sizes_is_copied(name):
    function, layers, parts = JOINS[name]
    model = between_layers(function, *layers, width=parts * WIDTH)
    program = matches_eager(model, (images(),), (images(1),), (images(3),), max_sizes={0: 3})
    assert "aten::cat" in kernels_of(program)


@pytest.mark.parametrize("max_sizes", [None, {0: 3}])
def test_layers_read_slices_of_channels(max_sizes):
    def halves(x, wide, a, b):
        low, high = wide(x).split([WIDTH, 5], 1)
        return a(low) * b(functional.max_pool2d(high, 3, 1, 1)) * high.mean((2, 3), keepdim=True)

    model = between_layers(halves, conv(WIDTH, WIDTH + 5), conv(WIDTH, 5), conv(5, 5, groups=5), width=5)
    assert copies_in(model, images(), max_sizes=max_sizes) == []


def test_a_part_is_written_through_views():
    def tokens(x, patches, norm):
        return norm(torch.cat([x[:, 0, :1] * 2, patches(x.permute(0, 3, 1, 2)).flatten(2).mT], 1))

    assert copies_in(Layers(tokens, conv(), nn.LayerNorm(WIDTH)), images(1)) == []


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda x, a: torch.cat([x, x.sin()], 1).cos(), ["_clone_dim_order"]),
        (lambda x, a: torch.cat([x.sin()] * 2, 1).cos(), ["_clone_dim_order"]),
        (lambda x, a: (torch.cat([x.sin(), x.cos()], 1).exp(), x.sin()), ["_clone_dim_order"]),
        (lambda x, a: (torch.cat([x.sin(), x.cos()], 1).exp(), a(x.sin())), ["_clone_dim_order"]),
        (lambda x, a: (torch.cat([x.sin(), x.cos()], 1).exp(), torch.cat([x.cos(), x.tan()], 1).exp()), None),
        (lambda x, a: torch.cat([x.sin(), x.cos()], 1), ["cat"]),
        (lambda x, a: torch.cat([x.sin(), x.cos().double()], 1).exp(), ["cat"]),
        (lambda x, a: torch.cat([x.sin(), x[:, :0], x.cos()], 1).exp(), None),
        (lambda x, a: torch.stack([x.sin(), x.cos()], -1).exp(), None),
    ],
    ids=["input", "twice", "output", "dense_reader", "in_two", "returned", "promoted", "empty", "interleaved"],
)
def test_what_cannot_lie_in_a_concatenation_is_copied(function, copies):
    found = copies_in(Layers(function, nn.Linear(WIDTH, WIDTH)), torch.randn(3, WIDTH))
    assert found == copies or (copies is None and len(found) <= 1)


def test_concatenations_may_nest_deeply():
    def appended(x):
        y = x.sin()
        for _ in range(520):
            y = torch.cat([y, x])
        return y.sum(0)

    matches_eager(appended, (torch.randn(1, WIDTH),), verify=False)


def test_a_concatenation_in_a_loop_is_made_in_each_round():
    def step(count, x):
        return count + 1, torch.cat([x[:, WIDTH:].sin(), x[:, :WIDTH] * 2], 1).cos()

    def loop(x):
        return torch.while_loop(lambda count, x: count < 3, step, (torch.tensor(0), x))[1]

    assert "cat" not in copies_in(Function(loop), torch.randn(3, 2 * WIDTH))


def place_of(plan, *endings):
    """That of the result of the first kernel whose name has one of these."""
    calls = (instruction.instr_args for instruction in plan.chains[0].instructions)
    call = next(each for each in calls if plan.operators[each.op_index].name.endswith(endings))
    return plan.values[call.args[-1]].val.allocation_info


@pytest.mark.parametrize(
    "norm", [nn.LayerNorm(19), nn.RMSNorm(19), nn.GroupNorm(2, WIDTH), nn.BatchNorm2d(WIDTH)], ids=type
)
def test_a_norm_overwrites_an_input_that_dies(norm):
    def of_pixels(x, first, norm):
        return norm(functional.max_pool2d(first(x.permute(0, 3, 1, 2)), 1)).sum(1)

    def of_rows(x, norm):
        return norm(x.cumsum(0).view(-1, 19)).amax(1)

    x = torch.randn(2, 19, 19, WIDTH)
    is_of_rows = isinstance(norm, nn.LayerNorm | nn.RMSNorm)
    model = Layers(of_rows, norm) if is_of_rows else Layers(of_pixels, conv(), norm)
    plan = plan_of(matches_eager(model, (x,)))
    assert place_of(plan, "norm", "affine") == place_of(plan, "cumsum", "max_pool2d")


@pytest.mark.parametrize(
    ("other", "is_in_place"), [(lambda y: y, True), (lambda y: y.T, False), (lambda y: y[0], False)]
)
def test_a_chain_overwrites_an_operand_unless_it_reads_that_in_two_ways(other, is_in_place):
    def chain(x):
        y = x.cumsum(0)
        return (y.tanh() * other(y) + 1).cumsum(1)

    plan = plan_of(matches_eager(chain, (torch.randn(150, 150),)))
    assert is_in_place == (place_of(plan, "elementwise") == place_of(plan, "cumsum"))


def pointwise_operators():
    """Each with a kernel and a float32 result, and how many tensors it needs. It needs nothing else."""
    kernels, x = ops.operators(), torch.ones(2)
    for name in sorted({name[6:].partition(".")[0] for name in kernels if name.startswith("aten::")}):
        packet = getattr(torch.ops.aten, name)
        for op in (getattr(packet, overload) for overload in packet.overloads()):
            needed = [str(item.type) for item in op._schema.arguments if not item.has_default_value()]
            if torch.Tag.pointwise not in op.tags or op._schema.is_mutable or set(needed) != {"Tensor"}:
                continue
            with contextlib.suppress(RuntimeError):
                if has_kernel(op, kernels) and getattr(op(*[x] * len(needed)), "dtype", None) is torch.float32:
                    yield op, len(needed)


def test_every_lone_operator_gives_the_same_bits_in_place():
    found = list(pointwise_operators())
    assert len(found) > 50

    def each(x, y):
        # Rolling gives every call operands of its own, which die there.
        first = [op(*(x.roll(index + 1), y, y)[:count]) for index, (op, count) in enumerate(found)]
        second = [op(y, x.roll(-index - 1)) for index, (op, count) in enumerate(found) if count == 2]
        return torch.stack([result.flip(0) for result in first + second])

    special = torch.tensor([0.0, -0.0, 0.5, 2.0, -3.0, 1e-40, 1e6, -1e30, math.inf, -math.inf, math.nan])
    inputs = tuple(torch.cat([torch.cartesian_prod(special, special), torch.randn(1100, 2) * 3]).T.contiguous())
    in_place = rushlight.export(Function(each), inputs, verify=False)
    with mock.patch("rushlight.exir.emitter.method.overwritable", return_value=[]):
        apart = rushlight.export(Function(each), inputs, verify=False)
    assert bytes(in_place.buffer) != bytes(apart.buffer)
    np.testing.assert_array_equal(*(rushlight.load(item.buffer)(*inputs) for item in (in_place, apart)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32], ids=str)
@pytest.mark.parametrize(
    ("other", "is_in_place"),
    [(lambda y: y, True), (lambda y: 3, True), (lambda y: y.T, False), (lambda y: y[0], False)],
)
def test_a_lone_operator_overwrites_an_operand_unless_it_reads_that_in_two_ways(other, is_in_place, dtype):
    def lone(x):
        y = x.flip(0)
        return (y * other(y)).flip(1)

    plan = plan_of(matches_eager(lone, (torch.randint(-9, 9, (150, 150)).to(dtype),)))
    assert is_in_place == (place_of(plan, "mul") == place_of(plan, "flip"))


def test_a_custom_kernel_overwrites_nothing():
    model, x = Function(lambda x: x.flip(0).sin().flip(1)), torch.randn(9, 9)
    plan = plan_of(rushlight.export(model, x, custom_operators=[torch.ops.aten.sin.default], verify=False))
    assert place_of(plan, "sin") != place_of(plan, "flip")


def test_a_large_result_among_several_is_written_into_the_callers_array():
    def function(x, mean, variance):
        return functional.batch_norm(x, mean, variance), *x.max(0)

    plan = plan_of(matches_eager(function, (torch.randn(2, 2, 2**17), torch.randn(2), torch.rand(2) + 1)))
    assert [plan.values[index].val.allocation_info for index in plan.outputs] == [None] * 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x, norm: norm(x) + 1,
        lambda x, norm: norm(y := x.sin()) + y,
        lambda x, norm: (norm(y := x.sin()), y[1:]),
        lambda x, norm: norm(x.sin()[1:]) + 1,
        lambda x, norm: functional.layer_norm(y := x.sin(), [WIDTH], y[0]) + 1,
    ],
    ids=["input", "read_later", "viewed_later", "slice", "also_the_weight"],
)
def test_what_is_still_needed_is_not_overwritten(function):
    model, x = Layers(function, nn.LayerNorm(WIDTH)), torch.randn(9, WIDTH)
    matches_eager(model, (x,), (x,), (x[:3],), max_sizes={0: 9})
    matches_eager(model, (x,), (x,), (x,))


def test_what_a_loop_reads_again_is_not_overwritten():
    def loop(x):
        y = x.sin()
        step = lambda count, z: (count + 1, z + functional.layer_norm(y, [WIDTH], z[0]))  # noqa: E731
        return torch.while_loop(lambda count, z: count < 3, step, (torch.tensor(0), x))[1]

    matches_eager(loop, (torch.randn(3, WIDTH),))


def windows(x):
    x = functional.pad(x, (0, 0, 0, 1, 0, 1)).roll((-1, -1), (1, 2))
    return x.view(2, 3, 2, 3, 2, WIDTH).transpose(2, 3).reshape(-1, 4, WIDTH)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bfloat16, torch.bool], ids=str)
def test_windows_are_one_pass(dtype):
    x = images(2, 5).relu().mul(9).to(dtype)
    assert copies_in(Function(windows), x) == ["gather_runs"]


@pytest.mark.parametrize(
    ("move", "takes_residual"),
    [
        (lambda x: x.transpose(1, 2).reshape(x.shape).roll((1, 2), (1, 2)), True),
        (lambda x: x.roll(1, -1), False),
        (lambda x: x.roll(1), False),
        (lambda x: functional.pad(x[:, 1:], (0, 0, 0, 0, 0, 1)), False),
    ],
    ids=["rows", "features", "flat", "padding"],
)
def test_a_layer_takes_in_a_residual_behind_moves_of_its_rows(move, takes_residual):
    model = Layers(lambda x, layer: x + move(layer(x.sin())), nn.Linear(WIDTH, WIDTH))
    program = matches_eager(model, (images(),), (images(1),), (images(3),), max_sizes={0: 3})
    assert (kernels_of(program)[-1] == "rushlight::linear") == takes_residual


def test_a_reshape_between_layers_is_one_copy_at_any_size():
    def tiles(x):
        return x.unflatten(2, (2, 3)).transpose(2, 3).flatten(2, 3)

    assert copies_in(between_layers(tiles, width=WIDTH), images(), max_sizes={0: 3}) == ["_clone_dim_order"]


def test_a_large_gather_is_shared_among_threads():
    x = torch.randn(3, 64, 64, 33)
    x[1, 2, 3, 4] = torch.nan
    assert copies_in(Function(lambda x: x.roll(5, 1).flip(2)), x) == ["gather_runs"]


def test_moves_of_dynamic_sizes_stay():
    x = images(2, 5)
    program = matches_eager(lambda x: x.roll(1, 1).flip(2), (x,), (x[:1],), (x,), max_sizes={0: 2})
    assert kernels_of(program) == ["aten::roll", "aten::flip"]


MOVES = [
    lambda x: x.roll(1, 0),
    lambda x: x.roll((-1, 2), (1, 2)),
    lambda x: x.roll(3),
    lambda x: x.flip(1),
    lambda x: x.flip(3),
    lambda x: x[:, 1:],
    lambda x: x[..., ::2],
    lambda x: x.transpose(1, 2),
    lambda x: x.permute(0, 3, 1, 2),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x.repeat(2, 1, 1, 1),
    lambda x: x[:1].expand(2, -1, -1, -1),
    lambda x: x.index_select(2, torch.tensor([0, 0, 0])),
    lambda x: functional.pad(x, (1, 0, 0, 2)),
    lambda x: functional.pad(x, (0, 0, 0, 0, 1, 1), value=2.0),
    lambda x: functional.pad(x, (1, 1, 0, 1), "replicate"),
]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.sampled_from(range(len(MOVES))), min_size=3, max_size=6))
def test_any_chain_of_moves_is_exact(steps):
    def chain(x):
        for step in steps:
            x = MOVES[step](x) if min(x.shape[1:]) > 1 else x
        return x.clone()

    matches_eager(chain, (images(2, 4),), share=0, verify=False)
