import torch

from rushlight.runtime.kernels.tests.cases.draws import case
from rushlight.runtime.kernels.tests.eager import Closeness

WIDE = ["float32", "float64", "int64", "int32", "int8", "uint8"]


def source(draw, dtype=None):
    x = draw.tensor(draw.shape(1, least_side=1), dtype)
    return x, draw.int(-x.ndim, x.ndim - 1)


@case("embedding.out")
def embedding(draw):
    weight = draw.tensor(draw.shape(2, 2, least_side=1))
    return weight, draw.indices(draw.shape(0, 2), len(weight)).to(draw.one_of(torch.int64, torch.int32))


@case("index_select.out")
def index_select(draw):
    x, dim = source(draw)
    return x, dim, draw.indices(draw.shape(0, 1), x.shape[dim])


@case("gather.out")
def gather(draw, dtype=None):
    x, dim = source(draw, dtype)
    shape = [draw.int(1, side) for side in x.shape]
    shape[dim] = draw.int(0, 6)
    return x, dim, draw.indices(shape, x.shape[dim])


@case("scatter.src_out")
@case("scatter_add.out", Closeness.SUMMED)
def scatter(draw, dtype=None):
    x, dim, index = gather(draw, dtype)
    return x, dim, index, draw.tensor([side + draw.flag() for side in index.shape], x.dtype)


case("scatter.value_out")(lambda draw: (*gather(draw), draw.number()))
case("scatter.reduce_out", Closeness.SUMMED)(
    lambda draw: (*scatter(draw, draw.dtype(WIDE)), {"reduce": draw.one_of("add", "multiply")})
)
case("scatter.value_reduce_out", Closeness.SUMMED)(
    lambda draw: (*gather(draw, draw.dtype(WIDE)), draw.int(0, 3), {"reduce": draw.one_of("add", "multiply")})
)


@case("scatter_reduce.two_out", Closeness.SUMMED)
def scatter_reduce(draw):
    reduction = draw.one_of("sum", "prod", "mean", "amax", "amin", "median")
    return *scatter(draw, draw.dtype(WIDE)), reduction, {"include_self": draw.flag()}


@case("index.Tensor_out")
def index(draw, dtype=None):
    x = draw.tensor(draw.shape(1, least_side=1), dtype)
    block, indices, axis = draw.ints(draw.int(0, 2), 1, 3), [], 0
    while axis < x.ndim and (not indices or indices[-1] is None or draw.flag()):
        kind = draw.one_of("positions", "mask", *["all"] * (axis + 1 < x.ndim))
        span = draw.int(1, x.ndim - axis) if kind == "mask" else 1
        if kind == "positions":
            indices.append(draw.indices(draw.broadcastable(block), x.shape[axis], negative=True))
        else:
            indices.append(draw.tensor(x.shape[axis : axis + span], torch.bool) if kind == "mask" else None)
        axis += span
    return x, indices


@case("index_put.out index_put_", Closeness.SUMMED)
def index_put(draw):
    x, indices = index(draw, draw.dtype(WIDE))
    try:
        shape = torch.ops.aten.index(x, indices).shape
    except IndexError:
        shape = []
    # Which of several values for one position stays is undefined, unless they add up.
    accumulate = draw.flag()
    distinct = accumulate or all(item is None or item.dtype == torch.bool for item in indices)
    return x, indices, draw.tensor(draw.broadcastable(shape) if distinct else [], x.dtype), accumulate


@case("masked_select.out")
def masked_select(draw):
    shape = draw.shape()
    return draw.tensor(draw.broadcastable(shape)), draw.tensor(draw.broadcastable(shape), torch.bool)


@case("masked_scatter.out")
def masked_scatter(draw):
    x = draw.tensor()
    return x, draw.tensor(draw.broadcastable(x.shape), torch.bool), draw.tensor(draw.one_of(x.shape, [2, 2]), x.dtype)


@case("nonzero.out")
def nonzero(draw):
    x = draw.tensor()
    return (x * draw.tensor(x.shape, torch.bool),)


@case("repeat_interleave.Tensor_out")
def repeat_positions(draw):
    repeats = draw.tensor(draw.shape(1, 1, least_side=1), within=(draw.one_of(0, 0, -1), 4))
    return repeats, {"output_size": draw.maybe(max(int(repeats.sum()), 0))}
