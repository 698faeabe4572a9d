import math

import torch

from rushlight.runtime.kernels.tests.cases.draws import FLOATS, case
from rushlight.runtime.kernels.tests.eager import Closeness


@case("alias alias_copy.out clone.out detach_copy.out lift_fresh_copy.out t_copy.out")
def whole(draw):
    return (draw.tensor(),)


@case("_to_copy.out")
def cast(draw):
    x, dtype = draw.tensor(), draw.dtype()
    # What an integer makes of a float that it cannot hold is undefined.
    defined = dtype.is_floating_point or dtype.is_complex or not (x.is_floating_point() or x.is_complex())
    return x if defined else x.nan_to_num(0, 0, 0).abs(), {"dtype": dtype}


@case("permute permute_copy.out")
def permute(draw):
    x = draw.tensor()
    return x, draw.dims(x.ndim, least=x.ndim - draw.one_of(0, 0, min(x.ndim, 1)))


@case("unsqueeze unsqueeze_copy.out squeeze_copy.dim_out")
def with_dim(draw):
    x = draw.tensor()
    return x, draw.dim(x.ndim + draw.flag())


@case("squeeze.dims squeeze_copy.dims_out flip.out")
def with_dims(draw):
    x = draw.tensor()
    return x, draw.dims(x.ndim) + draw.one_of([], [], [0])


@case("transpose_copy.int_out")
def transpose(draw):
    x = draw.tensor()
    return x, draw.dim(x.ndim), draw.dim(x.ndim)


@case("diagonal diagonal_copy.out")
def diagonal(draw):
    x = draw.tensor(draw.shape(1))
    return x, draw.int(-6, 6), draw.dim(x.ndim), draw.dim(x.ndim)


@case("select.int select_copy.int_out")
def select(draw):
    x = draw.tensor()
    return x, draw.dim(x.ndim), draw.int(-4, 4)


@case("slice.Tensor slice_copy.Tensor_out")
def slice_(draw):
    x = draw.tensor()
    end = draw.one_of(None, draw.int(-7, 7), 2**63 - 1)
    return x, draw.dim(x.ndim), draw.maybe(draw.int(-7, 7)), end, draw.one_of(1, 2, 3, 0)


@case("narrow_copy.out")
def narrow(draw):
    x = draw.tensor(draw.shape(1))
    return x, draw.dim(x.ndim), draw.int(-3, 3), draw.int(0, 3)


@case("unfold unfold_copy.out")
def unfold(draw):
    x = draw.tensor()
    return x, draw.dim(x.ndim), draw.int(0, 4), draw.int(0, 3)


def replaced(view, arguments):
    def draw_arguments(draw):
        x, *rest = arguments(draw)
        try:
            shape = view(x, *rest).shape
        except (IndexError, RuntimeError):
            shape = x.shape
        return x.contiguous(), draw.tensor(shape, x.dtype), *rest

    return draw_arguments


case("diagonal_scatter.out")(replaced(torch.ops.aten.diagonal, diagonal))
case("select_scatter.out")(replaced(torch.ops.aten.select, select))
case("slice_scatter.out")(replaced(torch.ops.aten.slice, slice_))


@case("expand expand_copy.out")
def expand(draw):
    shape = draw.shape()
    x = draw.tensor(draw.broadcastable(shape))
    return x, [-1 if axis >= len(shape) - x.ndim and draw.flag() else side for axis, side in enumerate(shape)]


@case("view view_copy.out")
def reshape(draw):
    x = draw.tensor()
    sizes = [x.shape[axis] for axis in draw.permutation(x.ndim)]
    cut = draw.int(0, x.ndim)
    return x, [*sizes[cut:], draw.one_of(math.prod(sizes[:cut]), -1, 2)]


@case("view_copy.dtype_out")
def reinterpret(draw):
    integers = ["int64", "int32", "int16", "uint8"]
    x = draw.tensor([*draw.shape(0, 2, least_side=1), 8], draw.dtype([*integers, "float32"])).contiguous()
    return x, {"dtype": draw.dtype(integers)}


@case("as_strided_copy.out")
def as_strided(draw):
    rank = draw.int(0, 3)
    return (
        draw.tensor([4, 6]).flatten().clone(),
        draw.ints(rank, 0, 4),
        draw.ints(rank, 0, 6),
        draw.maybe(draw.int(0, 5)),
    )


@case("view_as_real_copy.out")
def as_real(draw):
    return (draw.tensor(dtype=draw.dtype(["complex64", "complex128"])),)


@case("view_as_complex_copy.out")
def as_complex(draw):
    shape = [*draw.shape(least_side=1), draw.one_of(2, 2, 3)]
    return (draw.tensor(shape, draw.dtype(FLOATS)).flatten().clone().view(shape),)


@case("copy.out copy_")
def copy(draw):
    x = draw.tensor()
    return x, draw.tensor(draw.broadcastable(x.shape), draw.one_of(x.dtype, torch.int8))


@case("fill.Tensor_out")
def fill(draw):
    x = draw.tensor()
    return x, draw.tensor([], x.dtype)


@case("roll.out")
def roll(draw):
    x = draw.tensor(draw.shape(1, least_side=1))
    dims = [draw.int(-x.ndim, x.ndim - 1) for _ in range(draw.int(0, 3))]
    return x, draw.ints(max(len(dims), 1), -9, 9), dims


@case("repeat.out")
def repeat(draw):
    x = draw.tensor(draw.shape(0, 3))
    return x, draw.ints(draw.int(max(x.ndim - 1, 0), x.ndim + 1), 0, 3)


@case("pixel_shuffle.out pixel_unshuffle.out")
def pixels(draw):
    factor = draw.int(1, 3)
    sides = [side * draw.one_of(factor**2, factor**2, 1) for side in draw.ints(3, 1, 2)]
    return draw.tensor([*draw.ints(draw.int(0, 2), 1, 2), *sides]), factor


@case("tril.out triu.out")
def triangle(draw):
    return draw.tensor(draw.shape(1)), draw.int(-7, 7)


@case("cat.out")
def cat(draw):
    shape, dtype = draw.shape(1), draw.dtype()
    axis = draw.int(0, len(shape) - 1)
    shapes = [[*shape[:axis], side, *shape[axis + 1 :]] for side in draw.ints(draw.int(1, 4), 0, 4)]
    shapes += draw.one_of([], [], [[0]], [[7]])
    return [draw.tensor(sizes, draw.one_of(dtype, torch.int16)) for sizes in shapes], axis - len(shape) * draw.flag()


@case("stack.out")
def stack(draw):
    shape, dtype = draw.shape(), draw.dtype()
    return [draw.tensor(shape, dtype) for _ in range(draw.int(1, 3))], draw.dim(len(shape) + 1)


@case("split_copy.Tensor_out")
def split(draw):
    x = draw.tensor()
    return x, draw.int(0, 6), draw.dim(x.ndim)


@case("split_with_sizes_copy.out")
def split_with_sizes(draw):
    sizes = draw.ints(draw.int(1, 4), 0, 3)
    return draw.tensor([*draw.shape(0, 2), sum(sizes) + draw.one_of(0, 0, 1)]), sizes, -1


@case("unbind_copy.int_out")
def unbind(draw):
    x = draw.tensor(draw.ints(draw.int(0, 3), 1, 4))
    return x, draw.dim(x.ndim)


@case("constant_pad_nd.out")
def constant_pad(draw):
    x = draw.tensor([side + 3 for side in draw.shape(1, 3)])
    return x, draw.ints(2 * draw.int(1, x.ndim), -1, 3), draw.number()


def edge_pad(axes):
    return lambda draw: (draw.tensor(draw.ints(axes + draw.int(1, 2), 3, 5)), draw.ints(2 * axes, -1, 3))


for axes in (1, 2, 3):
    case(f"reflection_pad{axes}d.out replication_pad{axes}d.out")(edge_pad(axes))


@case("ones.out zeros.out")
def sizes(draw):
    return draw.shape(), {"dtype": draw.dtype()}


@case("full.out")
def full(draw):
    return draw.shape(least_side=1), draw.one_of(draw.number(), 1000), {"dtype": draw.dtype()}


@case("full_like.out fill.Scalar_out")
def full_like(draw):
    return draw.tensor(draw.shape(least_side=1)), draw.number()


@case("scalar_tensor.out")
def scalar(draw):
    return abs(draw.number()), {"dtype": draw.dtype()}


@case("arange.out")
def range_to(draw):
    return draw.int(-1, 100), {"dtype": draw.dtype()}


@case("arange.start_out", Closeness.SUMMED)
def range_(draw):
    dtype = draw.dtype([*FLOATS, "int64", "int32"])
    step = draw.one_of(1, 3, -2, 0, *([0.1, -0.25] if dtype.is_floating_point else []))
    return draw.int(-20, 20), draw.one_of(draw.int(-20, 20), 700), step, {"dtype": dtype}
