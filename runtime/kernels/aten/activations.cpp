// Activation functions.

#include <cmath>

#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using Kind = compute::Activation::Kind;

// NaN fails the comparison and so passes through unchanged.
RL_FUNCTOR(Relu, (T x), x < 0 ? T(0) : x, WithRow<Kind::Relu, Takes<kRealNumbers>>);

struct LeakyRelu : Takes<kFloats> {
  static constexpr int kPromoted = 1;
  template <class T>
  T operator()(T x, T slope) const {
    return x > 0 ? x : x * slope;
  }
};

RL_FUNCTOR(Sigmoid, (T x), T(1) / (T(1) + std::exp(-x)), WithRow<Kind::Sigmoid, ToFloat<>>);
RL_FUNCTOR(Silu, (T x), x / (1 + std::exp(-x)), WithRow<Kind::Silu, Takes<kFloats>>);
RL_FUNCTOR(HardSigmoid, (T x), smaller(larger(x + 3, T(0)), T(6)) / 6, WithRow<Kind::Hardsigmoid, Takes<kFloats>>);
RL_FUNCTOR(HardSwish, (T x), (x * HardSigmoid()(x)), WithRow<Kind::Hardswish, Takes<kFloats>>);
RL_FUNCTOR(Gelu, (T x), x / 2 * (1 + std::erf(x * std::sqrt(T(0.5)))), WithRow<Kind::Gelu, Takes<kFloats>>);
RL_FUNCTOR(GeluTanh, (T x), x / 2 * (1 + std::tanh(std::sqrt(T(2 / kPi)) * (x + T(0.044715) * x * x * x))),
           WithRow<Kind::GeluTanh, Takes<kFloats>>);

Status gelu(Job& job) {
  if (job.string(1) == "none") return map<Gelu>(job, job.out(), {job[0]});
  RL_CHECK(job.string(1) == "tanh", "approximate must be 'none' or 'tanh', got '{}'", job.string(1));
  return map<GeluTanh>(job, job.out(), {job[0]});
}

struct Elu : Takes<kFloats> {
  static constexpr int kPromoted = 1;
  template <class T>
  T operator()(T x, T alpha, T scale, T input_scale) const {
    return x > 0 ? x * scale : std::expm1(x * input_scale) * alpha * scale;
  }
  static void float_row(float* out, const float* const* in, int64_t n) {
    FloatRow below;
    fill_row(below, n, [x = in[0], input_scale = in[3][0]](int64_t i) {
      const float scaled = x[i] * input_scale;
      return x[i] > 0 ? 0 : scaled;
    });
    compute::function_row(compute::Function::Expm1, below, below, n);
    fill_row(out, n, [x = in[0], alpha = in[1][0], scale = in[2][0], &below](int64_t i) {
      const float negative = below[i] * alpha;
      return (x[i] > 0 ? x[i] : negative) * scale;
    });
  }
};

// The gradients of relu and of relu6.
struct ThresholdGradient : Takes<kFloats> {
  static constexpr int kPromoted = 2;
  template <class T>
  T operator()(T gradient, T x, T threshold) const {
    return x <= threshold ? T(0) : gradient;
  }
};

struct HardTanhGradient : Takes<kFloats> {
  static constexpr int kPromoted = 2;
  template <class T>
  T operator()(T gradient, T x, T low, T high) const {
    return x <= low ? T(0) : (x >= high ? T(0) : gradient);
  }
};

struct Gate : Takes<kFloats> {
  static void float_row(float* out, const float* const* in, int64_t n) {
    FloatRow opened;
    compute::activate_row({Kind::Sigmoid}, in[1], opened, n);
    compute::binary_row(compute::Binary::Mul, in[0], opened, out, n);
  }
  template <class T>
  T operator()(T x, T gate) const {
    return x * Sigmoid()(gate);
  }
};

Status glu(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_ASSIGN(const int axis, axis_of(x, job.integer(1)));
  RL_CHECK(x.size(axis) % 2 == 0, "dimension {} of {} cannot be halved", axis, x);
  const int64_t half = x.size(axis) / 2;
  return map<Gate>(job, job.out(), {narrow(x, axis, 0, half), narrow(x, axis, half, half)});
}

constexpr Operator kRows[] = {
    map_op<Elu>("aten::elu.out", "TnnnO"),
    op<gelu>("aten::gelu.out", "TsO", kFloats),
    op<glu>("aten::glu.out", "TnO", kFloats),
    map_op<HardSigmoid>("aten::hardsigmoid.out", "TO"),
    map_op<HardSwish>("aten::hardswish.out", "TO"),
    map_op<HardTanhGradient>("aten::hardtanh_backward.grad_input", "TTnnO"),
    map_op<LeakyRelu>("aten::leaky_relu.out", "TnO"),
    map_op<Relu>("aten::relu.out", "TO"),
    map_op<Sigmoid>("aten::sigmoid.out", "TO"),
    map_op<Silu>("aten::silu.out", "TO"),
    map_op<ThresholdGradient>("aten::threshold_backward.grad_input", "TTnO"),
};

}  // namespace

extern constexpr Span<const Operator> kActivationOps = selected<kRows>();

}  // namespace rushlight::kernels
