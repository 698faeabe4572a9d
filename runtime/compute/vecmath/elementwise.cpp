#include "runtime/compute/vecmath/expression.h"
#include "runtime/compute/vecmath/rows.h"

#define RL_NEEDS_IEEE_754
#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/elementwise.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// An operand is a row, or one number for all of it.
template <class Place>
HWY_INLINE Vector read(Place place, const float* row) {
  return place.read(row);
}
template <class Place>
HWY_INLINE Vector read(Place /*place*/, float number) {
  return splat(number);
}

template <class B>
void binary(Binary op, const float* a, B b, float* out, int64_t n) {
  const auto map = [=](auto f) RL_SIMD {
    for_each_vector(n, [=](auto place) RL_SIMD { place.write(f(place.read(a), read(place, b)), out); });
  };
  switch (op) {
    case Binary::Add:
      return map([](Vector x, Vector y) RL_SIMD { return hn::Add(x, y); });
    case Binary::Sub:
      return map([](Vector x, Vector y) RL_SIMD { return hn::Sub(x, y); });
    case Binary::Mul:
      return map([](Vector x, Vector y) RL_SIMD { return hn::Mul(x, y); });
    case Binary::Div:
      return map([](Vector x, Vector y) RL_SIMD { return hn::Div(x, y); });
    case Binary::Min:
      return map([](Vector x, Vector y) RL_SIMD { return minimum(x, y); });
    case Binary::Max:
      return map([](Vector x, Vector y) RL_SIMD { return maximum(x, y); });
    case Binary::Less:
      return map([](Vector x, Vector y) RL_SIMD { return hn::IfThenElseZero(hn::Lt(x, y), splat(1)); });
    case Binary::LessOrEqual:
      return map([](Vector x, Vector y) RL_SIMD { return hn::IfThenElseZero(hn::Le(x, y), splat(1)); });
    case Binary::Equal:
      return map([](Vector x, Vector y) RL_SIMD { return hn::IfThenElseZero(hn::Eq(x, y), splat(1)); });
  }
}

void select(const float* condition, const float* a, const float* b, float* out, int64_t n) {
  for_each_vector(n, [=](auto place) RL_SIMD {
    place.write(hn::IfThenElse(hn::Eq(place.read(condition), splat(0)), place.read(b), place.read(a)), out);
  });
}

void fill(float number, float* out, int64_t n) {
  for_each_vector(n, [=](auto place) RL_SIMD { place.write(splat(number), out); });
}

void add_rows(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t n) {
  for (int64_t row = 0; row < rows; ++row, x += x_stride, out += out_stride) {
    for_each_vector(n, [=](auto place) RL_SIMD { place.write(hn::Add(place.read(out), place.read(x)), out); });
  }
}

void scale_shift(const float* x, const float* scale, const float* shift, float* out, int64_t n) {
  for_each_vector(n, [=](auto place) RL_SIMD {
    place.write(hn::MulAdd(place.read(x), place.read(scale), place.read(shift)), out);
  });
}

void unary(Unary op, const float* x, float* out, int64_t n) {
  const auto map = [=](auto f)
                       RL_SIMD { for_each_vector(n, [=](auto place) RL_SIMD { place.write(f(place.read(x)), out); }); };
  switch (op) {
    case Unary::Exp:
      return map([](Vector v) RL_SIMD { return exp(v); });
    case Unary::Log:
      return map([](Vector v) RL_SIMD { return log(v); });
    case Unary::Tanh:
      return map([](Vector v) RL_SIMD { return tanh(v); });
    case Unary::Erf:
      return map([](Vector v) RL_SIMD { return erf(v); });
    case Unary::Sqrt:
      return map([](Vector v) RL_SIMD { return hn::Sqrt(v); });
    case Unary::Rsqrt:
      return map([](Vector v) RL_SIMD { return hn::Div(splat(1), hn::Sqrt(v)); });
    case Unary::Abs:
      return map([](Vector v) RL_SIMD { return hn::Abs(v); });
  }
}

void activate(const Activation& activation, const float* x, float* out, int64_t stride, int64_t rows, int64_t n) {
  const auto map = [=](auto f) RL_SIMD {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(n, [=](auto place) RL_SIMD { place.write(f(place.read(x + row * stride)), out + row * stride); });
    }
  };
  const float alpha = activation.alpha;
  switch (activation.kind) {
    case Activation::Kind::None:
    case Activation::Kind::Relu:
    case Activation::Kind::Clamp:
      return map([bounds = activation.bounds()](Vector v) RL_SIMD { return clamp(v, bounds.low, bounds.high); });
    case Activation::Kind::LeakyRelu:
      return map([=](Vector v) RL_SIMD { return hn::IfThenElse(hn::Gt(v, splat(0)), v, hn::Mul(v, splat(alpha))); });
    case Activation::Kind::Gelu:
      return map([](Vector v) RL_SIMD { return gelu(v); });
    case Activation::Kind::GeluTanh:
      return map([](Vector v) RL_SIMD { return gelu_tanh(v); });
    case Activation::Kind::QuickGelu:
      return map([](Vector v) RL_SIMD { return times_sigmoid(v, hn::Mul(v, splat(1.702F))); });
    case Activation::Kind::Silu:
      return map([](Vector v) RL_SIMD { return times_sigmoid(v, v); });
    case Activation::Kind::Sigmoid:
      return map([](Vector v) RL_SIMD { return times_sigmoid(splat(1), v); });
    case Activation::Kind::Tanh:
      return map([](Vector v) RL_SIMD { return tanh(v); });
    case Activation::Kind::Hardswish:
      return map([](Vector v) RL_SIMD { return hn::Mul(v, hardsigmoid(v)); });
    case Activation::Kind::Hardsigmoid:
      return map([](Vector v) RL_SIMD { return hardsigmoid(v); });
    case Activation::Kind::Expression:
      return evaluate_rows(activation, x, out, stride, rows, n);
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

using Row = const float*;

void binary_row(Binary op, Row a, Row b, float* out, int64_t n) { RL_DISPATCH(binary<Row>)(op, a, b, out, n); }
void binary_row(Binary op, Row a, float b, float* out, int64_t n) { RL_DISPATCH(binary<float>)(op, a, b, out, n); }
void select_row(Row condition, Row a, Row b, float* out, int64_t n) { RL_DISPATCH(select)(condition, a, b, out, n); }
void fill_row(float number, float* out, int64_t n) { RL_DISPATCH(fill)(number, out, n); }

void scale_shift_row(Row x, Row scale, Row shift, float* out, int64_t n) {
  RL_DISPATCH(scale_shift)(x, scale, shift, out, n);
}

void add_rows(Row x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t n) {
  RL_DISPATCH(add_rows)(x, x_stride, out, out_stride, rows, n);
}

void unary_row(Unary op, Row x, float* out, int64_t n) { RL_DISPATCH(unary)(op, x, out, n); }

void activate_row(const Activation& activation, Row x, float* out, int64_t n) {
  RL_DISPATCH(activate)(activation, x, out, 0, 1, n);
}
void activate_rows(const Activation& activation, float* x, int64_t stride, int64_t rows, int64_t n) {
  RL_DISPATCH(activate)(activation, x, x, stride, rows, n);
}

}  // namespace rushlight::compute
#endif
