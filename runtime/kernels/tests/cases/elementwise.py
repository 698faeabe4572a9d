import torch

from rushlight.runtime.kernels.tests.cases.draws import case
from rushlight.runtime.kernels.tests.eager import Closeness

ROUNDED = Closeness.ROUNDED
REALS = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]


@case("neg.out sign.out round.out floor.out ceil.out trunc.out relu.out _conj_physical.out")
@case("isnan.out isinf.out signbit.out logical_not.out bitwise_not.out")
@case("abs.out reciprocal.out sqrt.out rsqrt.out erf.out erfc.out erfinv.out", ROUNDED)
@case("exp.out exp2.out expm1.out log.out log2.out log10.out log1p.out", ROUNDED)
@case("sin.out cos.out tan.out asin.out acos.out atan.out", ROUNDED)
@case("sinh.out cosh.out tanh.out asinh.out acosh.out atanh.out", ROUNDED)
@case("sigmoid.out silu.out hardsigmoid.out hardswish.out", ROUNDED)
def unary(draw):
    return (draw.tensor(),)


def operands(draw, count, among=None, **options):
    """They broadcast together, and often differ in dtype."""
    shape, dtype = draw.shape(), draw.dtype(*[among] * bool(among))
    dtypes = [dtype if draw.flag() else draw.dtype(*[among] * bool(among)) for _ in range(count)]
    # Complex arithmetic on infinities differs from library to library.
    options["finite"] = options.get("finite") or any(dtype.is_complex for dtype in dtypes)
    if any(dtype.is_complex for dtype in dtypes):
        dtypes = [torch.float32 if dtype == torch.float16 else dtype for dtype in dtypes]
    return tuple(draw.tensor(draw.broadcastable(shape), dtype, **options) for dtype in dtypes)


@case("eq.Tensor_out ne.Tensor_out lt.Tensor_out le.Tensor_out gt.Tensor_out ge.Tensor_out maximum.out minimum.out")
@case("logical_and.out logical_or.out logical_xor.out bitwise_and.Tensor_out bitwise_or.Tensor_out")
@case("bitwise_xor.Tensor_out bitwise_left_shift.Tensor_out bitwise_right_shift.Tensor_out")
@case("copysign.out nextafter.out gcd.out")
@case("mul.out atan2.out hypot.out fmod.Tensor_out remainder.Tensor_out floor_divide.out", ROUNDED)
def binary(draw):
    return operands(draw, 2)


@case("div.out pow.Tensor_Tensor_out", ROUNDED)
def binary_with_poles(draw):
    return operands(draw, 2, REALS) if draw.flag() else operands(draw, 2, within=(1, 3))


@case("eq.Scalar_out ne.Scalar_out lt.Scalar_out le.Scalar_out gt.Scalar_out ge.Scalar_out")
@case("mul.Scalar_out fmod.Scalar_out remainder.Scalar_out pow.Tensor_Scalar_out", ROUNDED)
@case("leaky_relu.out", ROUNDED)
def with_number(draw):
    return draw.tensor(), draw.number()


@case("div.Scalar_out", ROUNDED)
def over_number(draw):
    x = draw.tensor()
    return x, draw.number() or (3 if x.is_complex() else 0)


@case("remainder.Scalar_Tensor_out pow.Scalar_out", ROUNDED)
def number_first(draw):
    return draw.number(), draw.tensor(dtype=draw.dtype(REALS))


@case("bitwise_and.Scalar_out bitwise_or.Scalar_out bitwise_xor.Scalar_out")
@case("bitwise_left_shift.Tensor_Scalar_out bitwise_right_shift.Tensor_Scalar_out")
def with_integer(draw):
    return draw.tensor(), draw.int(-2, 70)


@case("bitwise_left_shift.Scalar_Tensor_out bitwise_right_shift.Scalar_Tensor_out")
def integer_first(draw):
    return draw.int(-9, 99), draw.tensor()


@case("add.out sub.out", Closeness.SUMMED)
def with_alpha(draw):
    return *operands(draw, 2), {"alpha": draw.one_of(1, draw.number())}


@case("add.Scalar_out sub.Scalar_out rsub.Scalar_out", Closeness.SUMMED)
def number_with_alpha(draw):
    return draw.tensor(), draw.number(), draw.one_of(1, draw.number())


@case("div.out_mode", ROUNDED)
def rounded_division(draw):
    return *operands(draw, 2, REALS), {"rounding_mode": draw.one_of("floor", "trunc", None, "up")}


@case("div.Scalar_mode_out", ROUNDED)
def rounded_division_by_number(draw):
    return draw.tensor(dtype=draw.dtype(REALS)), draw.number(), {"rounding_mode": draw.one_of("floor", "trunc", None)}


@case("complex.out")
def parts(draw):
    shape, dtype = draw.shape(), draw.dtype(["float32", "float64"])
    return draw.tensor(shape, dtype), draw.tensor(draw.broadcastable(shape), dtype)


@case("clamp.out")
def number_bounds(draw):
    return draw.tensor(), draw.maybe(abs(draw.number())), draw.maybe(abs(draw.number()))


@case("hardtanh.out")
def ordered_bounds(draw):
    return draw.tensor(), *sorted([abs(draw.number()), abs(draw.number())])


def gradient_and_input(draw):
    # PyTorch's vector and scalar loops disagree on NaN.
    shape, dtype = draw.shape(), draw.dtype()
    return draw.tensor(shape, dtype), draw.tensor(shape, dtype, finite=True)


@case("threshold_backward.grad_input")
def gradient_with_threshold(draw):
    return *gradient_and_input(draw), draw.one_of(0, -1, 0.5)


@case("hardtanh_backward.grad_input")
def gradient_with_bounds(draw):
    return *gradient_and_input(draw), draw.one_of(0, -1), draw.one_of(0.5, 6)


@case("clamp.Tensor_out")
def tensor_bounds(draw):
    x, low, high = operands(draw, 3)
    return x, draw.maybe(low), draw.maybe(high)


@case("where.self_out")
def where(draw):
    a, b = operands(draw, 2)
    return draw.tensor(draw.broadcastable(a.shape), torch.bool), a, b


@case("masked_fill.Scalar_out")
def masked_fill(draw):
    x = draw.tensor()
    return x, draw.tensor(draw.broadcastable(x.shape), torch.bool), draw.number()


@case("logit.out", Closeness.SUMMED)
def logit(draw):
    return draw.tensor(), draw.one_of(None, 0.25, 0.125)


@case("gelu.out", ROUNDED)
def gelu(draw):
    # At infinity, PyTorch's answer depends on the tensor's layout.
    return draw.tensor().nan_to_num(torch.nan, 9, -9), {"approximate": draw.one_of("none", "tanh", "other")}


@case("elu.out", ROUNDED)
def elu(draw):
    return draw.tensor(), draw.number(), draw.number(), draw.number()


@case("glu.out", ROUNDED)
def glu(draw):
    x = draw.tensor([side * draw.one_of(2, 2, 1) for side in draw.shape(1, 3)])
    return x, draw.dim(x.ndim)


# test_special.py has their whole ranges.
@case("lgamma.out digamma.out i0.out special_i0e.out special_i1.out special_i1e.out", ROUNDED)
@case("special_erfcx.out special_ndtri.out", ROUNDED)
def special(draw):
    return (draw.tensor(dtype=draw.dtype(REALS[:6]), within=(0, 9)),)


@case("polygamma.out", ROUNDED)
def polygamma(draw):
    return draw.one_of(0, 2, 3, -1), draw.tensor(dtype=draw.dtype(["float32", "float64", "int64"]), finite=True).abs()


@case("igamma.out igammac.out special_zeta.out", ROUNDED)
def special_of_two(draw):
    return tuple(x.abs() + 1.5 for x in operands(draw, 2, ["float32"], finite=True))


case("special_zeta.other_scalar_out", ROUNDED)(lambda draw: (special_of_two(draw)[0], 2))
case("special_zeta.self_scalar_out", ROUNDED)(lambda draw: (2.5, special_of_two(draw)[0]))
