import torch

from rushlight.runtime.kernels.tests.cases.draws import FLOATS, case
from rushlight.runtime.kernels.tests.eager import Closeness

SUMMED = Closeness.SUMMED
WIDE = ["float32", "float64", "int64", "int32", "int8", "uint8", "bool", "complex64"]


def large_or_small(draw, dtype=None):
    """A large one is folded in pieces, on several threads."""
    return draw.tensor(draw.shape() if draw.int(0, 5) else draw.one_of([70001], [3, 9000], [600, 300]), dtype)


@case("any.all_out max.unary_out min.unary_out")
def everything(draw):
    return (large_or_small(draw),)


@case("amax.out amin.out any.dims_out")
def over_dims(draw):
    x = large_or_small(draw)
    return x, draw.dims(x.ndim), draw.flag()


@case("any.out max.dim_max min.dim_min")
def over_dim(draw):
    x = large_or_small(draw)
    return x, draw.dim(x.ndim), draw.flag()


@case("argmax.out argmin.out")
def over_dim_or_all(draw):
    x = large_or_small(draw)
    return x, draw.maybe(draw.dim(x.ndim)), draw.flag()


@case("sum.IntList_out mean.out", SUMMED)
def sums(draw):
    x = draw.tensor()
    dtype = draw.maybe(torch.complex128 if x.is_complex() else torch.float64)
    return x, draw.maybe(draw.dims(x.ndim)), draw.flag(), {"dtype": dtype}


@case("mean.dtype_out", SUMMED)
def mean(draw):
    return (large_or_small(draw, draw.dtype(FLOATS)),)


def factors(draw):
    """Few enough not to overflow, where the order would matter."""
    return draw.tensor(draw.ints(draw.int(0, 3), 0, 3), draw.dtype(WIDE))


@case("prod.out", SUMMED)
def product(draw):
    return (factors(draw),)


@case("prod.int_out cumprod.out", SUMMED)
def product_along(draw):
    x = factors(draw)
    return x, draw.int(-max(x.ndim, 1), max(x.ndim, 1) - 1)


@case("var.correction_out var_mean.correction_out", SUMMED)
def variance(draw):
    x = draw.tensor(finite=True)
    return x, draw.maybe(draw.dims(x.ndim)), {"correction": draw.one_of(None, 0, 1, 2.5), "keepdim": draw.flag()}


@case("var.out", SUMMED)
def unbiased_variance(draw):
    x = large_or_small(draw)
    return x, draw.maybe(draw.dims(x.ndim)), draw.flag(), draw.flag()


@case("cummax.out cummin.out")
@case("cumsum.out logcumsumexp.out", SUMMED)
def along_dim(draw):
    x = draw.tensor()
    return x, draw.int(-max(x.ndim, 1), max(x.ndim, 1) - 1)


@case("_softmax.out _log_softmax.out", SUMMED)
def softmax(draw):
    x = draw.tensor()
    return x, draw.dim(x.ndim), False


@case("sort.values")
def sort(draw):
    x = draw.tensor(dtype=draw.dtype(["float64"]), finite=True)  # With no ties, whose order is free.
    return x, draw.dim(x.ndim), draw.flag()


@case("sort.values_stable")
def stable_sort(draw):
    x = draw.tensor()
    return x, {"stable": True, "dim": draw.dim(x.ndim), "descending": draw.flag()}


@case("topk.values")
def topk(draw):
    x = draw.tensor(draw.shape(1))
    return x, draw.int(0, 4), draw.dim(x.ndim), draw.flag(), draw.flag()


@case("searchsorted.Tensor_out")
def search(draw):
    shape = draw.shape(1, 3)
    sequence = draw.tensor(shape, finite=True).contiguous()
    wanted = draw.tensor([*shape[:-1], draw.int(0, 9)], draw.one_of(sequence.dtype, torch.float32)).contiguous()
    ordered, order = sequence.sort()
    options = {"out_int32": draw.flag(), "right": draw.flag(), "side": draw.one_of(None, "left", "right")}
    return (ordered, wanted, options) if draw.flag() else (sequence, wanted, options | {"sorter": order})


@case("bucketize.Tensor_out")
def bucketize(draw):
    x = draw.tensor().contiguous()
    return x, draw.tensor(draw.shape(1, 1), x.dtype, finite=True).sort().values, {"right": draw.flag()}


def weights(draw, shape, dtype):
    return [draw.maybe(draw.tensor(shape, dtype, finite=True).contiguous()) for _ in range(2)]


@case("native_layer_norm.out", SUMMED)
def layer_norm(draw):
    normalized = [*draw.ints(draw.int(0, 1), 1, 3), draw.one_of(7, 16, 100)]
    x = draw.tensor([*draw.shape(0, 2), *normalized], finite=True)
    return x, normalized, *weights(draw, normalized, x.dtype), 1e-3


@case("native_group_norm.out", SUMMED)
def group_norm(draw):
    batch, groups, depth, area = draw.int(1, 3), draw.int(1, 3), draw.int(1, 3), draw.one_of(7, 40)
    x = draw.tensor([batch, groups * depth, area], finite=True).contiguous()
    return x, *weights(draw, [groups * depth], x.dtype), batch, groups * depth, area, groups, 1e-3


def batch(draw):
    x = draw.tensor([draw.int(6, 9), *draw.shape(1, 3, least_side=1)], draw.dtype(["float32", "float64"]), finite=True)
    mean, variance = (draw.tensor([x.shape[1]], x.dtype, finite=True).contiguous() for _ in range(2))
    return x, *weights(draw, [x.shape[1]], x.dtype), mean, variance.abs() + 0.5


case("_native_batch_norm_legit.out", SUMMED)(lambda draw: (*batch(draw), draw.flag(), 0.1, 1e-3))
case("_native_batch_norm_legit.no_stats_out", SUMMED)(lambda draw: (*batch(draw)[:3], True, 0.1, 1e-3))
case("_native_batch_norm_legit_no_training.out", SUMMED)(lambda draw: (*batch(draw), 0.1, 1e-3))


def signal(draw, dtypes):
    shape = [*draw.ints(draw.int(0, 2), 1, 6), draw.one_of(draw.int(1, 70), 400, 1024, 1009)]
    x = draw.tensor(shape, draw.dtype(dtypes), finite=True)
    return x, draw.permutation(x.ndim)[: draw.int(1, x.ndim)], draw.int(0, 2)


case("_fft_r2c.out", SUMMED)(lambda draw: (*signal(draw, FLOATS), draw.flag()))
case("_fft_c2c.out", SUMMED)(lambda draw: (*signal(draw, ["complex64", "complex128"]), draw.flag()))


@case("_fft_c2r.out", SUMMED)
def inverse_real_transform(draw):
    x, dims, normalization = signal(draw, FLOATS)
    return torch.fft.rfftn(x, dim=dims), dims, normalization, x.shape[dims[-1]]


@case("_cdist_forward.out", SUMMED)
def cross_distances(draw):
    batches, width, dtype = draw.ints(draw.int(0, 2), 0, 3), draw.int(0, 9), draw.dtype()
    a, b = (draw.tensor([*draw.broadcastable(batches), draw.int(0, 9), width], dtype, finite=True) for _ in range(2))
    return a, b, draw.one_of(2.0, 0.0, 1.0, 3.5, torch.inf, -1.0), 2


@case("_pdist_forward.out", SUMMED)
def pair_distances(draw):
    return draw.tensor(draw.ints(2, 0, 9), finite=True).contiguous(), draw.one_of(2.0, 0.0, 1.0, 3.5, torch.inf)
