import torch

from rushlight.runtime.kernels.tests.cases.draws import case
from rushlight.runtime.kernels.tests.eager import Closeness

aten = torch.ops.aten
SUMMED = Closeness.SUMMED
WIDE = ["float32", "float64"]


def images(draw, axes, dtype=None, least_side=1, **options):
    return draw.tensor([draw.int(1, 2), draw.one_of(3, 1, 9, 70), *draw.ints(axes, least_side, 9)], dtype, **options)


def windows(draw, axes):
    kernel = draw.ints(draw.one_of(axes, 1), 1, 3)
    return kernel, draw.one_of([], draw.ints(axes, 1, 3)), draw.ints(draw.one_of(axes, 1), 0, 1)


def max_pool(draw, axes):
    x = images(draw, axes, least_side=2)
    return x if draw.flag() else x[0], *windows(draw, axes), draw.ints(axes, 1, 2), draw.flag()


def average_pool(draw, axes):
    return images(draw, axes, least_side=3), *windows(draw, axes), draw.flag(), draw.flag(), draw.one_of(None, 5)


def adaptive_pool(draw, axes):
    return images(draw, axes), draw.ints(axes, 1, 6)


def gradient(forward, arguments, axes, kept=None):
    """The arguments of a backward operator: the result's gradient, those of `forward`, and its positions if any."""

    def draw_arguments(draw):
        x, *rest = arguments(draw, axes)
        x = x.to(draw.dtype(WIDE)).nan_to_num(0, 0, 0).contiguous()
        try:
            results = forward(x, *rest)
        except RuntimeError:
            return draw_arguments(draw)
        result, *positions = results if isinstance(results, tuple) else [results]
        return draw.tensor(result.shape, x.dtype, finite=True).contiguous(), x, *rest[:kept], *positions

    return draw_arguments


def resize(draw, axes, corners, least_side=1):
    # PyTorch rounds the weights of 16-bit floats.
    x = images(draw, axes, draw.dtype(WIDE) if corners else None, least_side, finite=corners)
    factors = [draw.one_of(1.7, 2.0, 0.6, 1.0, 3.3) for _ in range(axes)]
    sizes = [int(side * factor) for side, factor in zip(x.shape[2:], factors, strict=True)]
    given = draw.flag() and all(
        size != side or factor == 1 for size, side, factor in zip(sizes, x.shape[2:], factors, strict=True)
    )
    return x, sizes, *[draw.flag()] * corners, *(factors if given else [None] * axes)


def resize_by_list(draw, corners):
    x, sizes, *rest = resize(draw, 2, corners)
    return (x, sizes, *rest[:-2], None) if rest[-1] is None else (x, None, *rest[:-2], rest[-2:])


def grid_sample(draw, axes):
    x = images(draw, axes, draw.dtype(WIDE), finite=True)
    grid = draw.tensor([len(x), *draw.ints(axes, 1, 4), axes], x.dtype, finite=True) / 2
    return x, grid, draw.int(0, 4 - axes), draw.int(0, 2), draw.flag()


def over(arguments, *fixed):
    return lambda draw: arguments(draw, *fixed)


for n in (2, 3):
    case(f"max_pool{n}d_with_indices.out")(over(max_pool, n))
    case(f"avg_pool{n}d.out", SUMMED)(over(average_pool, n))
    case(f"adaptive_max_pool{n}d.out")(over(adaptive_pool, n))
    case(f"_adaptive_avg_pool{n}d.out", SUMMED)(over(adaptive_pool, n))
    case(f"grid_sampler_{n}d.out", SUMMED)(over(grid_sample, n))
    for forward, arguments in [(f"max_pool{n}d_with_indices", max_pool), (f"avg_pool{n}d", average_pool)]:
        case(f"{forward}_backward.grad_input", SUMMED)(gradient(getattr(aten, forward), arguments, n))
    forward = f"_adaptive_avg_pool{n}d"
    case(f"{forward}_backward.out", SUMMED)(gradient(getattr(aten, forward), adaptive_pool, n, kept=0))

for n, linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    case(f"upsample_nearest{n}d.out _upsample_nearest_exact{n}d.out")(over(resize, n, False))
    case(f"upsample_{linear}{n}d.out", SUMMED)(over(resize, n, True))
case("upsample_bicubic2d.out", SUMMED)(over(resize, 2, True))
# With antialiasing, PyTorch gives every row of a result that is one column wide the weights of the first.
case("_upsample_bilinear2d_aa.out _upsample_bicubic2d_aa.out _upsample_lanczos2d_aa.out", SUMMED)(
    over(resize, 2, True, 4)
)
case("upsample_nearest2d.vec_out")(over(resize_by_list, False))
case("upsample_bilinear2d.vec_out", SUMMED)(over(resize_by_list, True))
