#include "runtime/compute/vecmath/rows.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

using Kind = Activation::Kind;
constexpr float kInf = INFINITY;
constexpr float kSpecial[] = {0.0F,  -0.0F, 1,       -1,       3,       -3,           kInf,
                              -kInf, NAN,   FLT_MAX, -FLT_MAX, FLT_MIN, FLT_TRUE_MIN, 1e-40F};
constexpr int64_t kLengths[] = {0, 1, 3, 4, 7, 8, 15, 16, 17, 33, 64, 79, 1025, 5000};

// Floats of every exponent and sign, and many in the range where the functions bend.
std::vector<float> arguments() {
  std::vector<float> x(std::begin(kSpecial), std::end(kSpecial));
  for (uint64_t bits = 0; bits < 1ULL << 32; bits += 40009) std::memcpy(&x.emplace_back(), &bits, sizeof(float));
  for (int i = -50000; i < 50000; ++i)
    x.insert(x.end(), {static_cast<float>(i) * 1.3e-4F, static_cast<float>(i) * 2.2e-3F});
  return x;
}

double ulp(double y) { return std::ldexp(1.0, std::max(std::ilogb(y), -126) - 23); }

bool identical(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

// The error may be `ulps` of the result, plus `share_of_x` of the argument.
void expect_bound(const std::function<void(const float*, float*, int64_t)>& row, double (*exact)(double), double ulps,
                  double share_of_x = 0) {
  const Guarded x(arguments());
  const Guarded y(x.size());
  on_every_target([&] {
    row(x.data(), y.data(), x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const double expected = exact(x[i]);
      if (identical(static_cast<float>(expected), y[i])) continue;
      ASSERT_TRUE(std::isfinite(x[i]) && x[i] != 0) << x[i] << " gives " << y[i];
      ASSERT_LE(std::abs(y[i] - expected), ulps * ulp(expected) + share_of_x * std::abs(x[i])) << "at " << x[i];
    }
  });
}

auto row_of(Unary op) {
  return [op](const float* x, float* y, int64_t n) { unary_row(op, x, y, n); };
}
auto row_of(Activation activation) {
  return [activation](const float* x, float* y, int64_t n) { activate_row(activation, x, y, n); };
}
// PyTorch's formula, in which exp overflows as a float32 does.
double times_sigmoid(double x, double t) { return x / (1 + (std::exp(-t) > FLT_MAX ? kInf : std::exp(-t))); }
double hardsigmoid(double x) { return std::clamp(static_cast<float>(x + 3), 0.0F, 6.0F) / 6.0; }

TEST(Bounds, Exp) { expect_bound(row_of(Unary::Exp), std::exp, 1.5); }
TEST(Bounds, Log) { expect_bound(row_of(Unary::Log), std::log, 1.5); }
TEST(Bounds, Tanh) { expect_bound(row_of(Unary::Tanh), std::tanh, 2); }
TEST(Bounds, Erf) { expect_bound(row_of(Unary::Erf), std::erf, 2); }
TEST(Bounds, Roots) {
  expect_bound(row_of(Unary::Sqrt), std::sqrt, 0);
  expect_bound(row_of(Unary::Rsqrt), [](double x) { return 1 / std::sqrt(x); }, 1.5);
}
TEST(Bounds, Sigmoids) {
  expect_bound(row_of({Kind::Sigmoid}), [](double x) { return times_sigmoid(1, x); }, 4);
  expect_bound(row_of({Kind::Silu}), [](double x) { return times_sigmoid(x, x); }, 4);
  expect_bound(row_of({Kind::QuickGelu}), [](double x) { return times_sigmoid(x, static_cast<float>(x * 1.702F)); }, 4);
  expect_bound(row_of({Kind::Tanh}), std::tanh, 2);
}
TEST(Bounds, Gelus) {
  expect_bound(row_of({Kind::Gelu}), [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2)); }, 0.5, 2e-7);
  const auto with_tanh = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  };
  expect_bound(row_of({Kind::GeluTanh}), with_tanh, 0.5, 2e-7);
}
TEST(Bounds, PiecewiseActivations) {
  expect_bound(row_of({Kind::None}), [](double x) { return x; }, 0);
  expect_bound(row_of({Kind::Relu}), [](double x) { return x < 0 ? 0 : x; }, 0);
  expect_bound(row_of({Kind::Clamp, -1, 6}), [](double x) { return std::clamp(x, -1.0, 6.0); }, 0);
  expect_bound(row_of({Kind::Clamp, 2, 1}), [](double x) { return std::isnan(x) ? x : 1; }, 0);
  expect_bound(row_of({Kind::LeakyRelu, 0.25}), [](double x) { return x > 0 ? x : x / 4; }, 0);
  expect_bound(row_of({Kind::Hardsigmoid}), hardsigmoid, 2);
  expect_bound(row_of({Kind::Hardswish}), [](double x) { return x * hardsigmoid(x); }, 3);
}

TEST(Rows, BinaryOperatorsAreExactOnEveryPairOfSpecialValues) {
  const std::pair<Binary, float (*)(float, float)> cases[] = {
      {Binary::Add, [](float a, float b) { return a + b; }},
      {Binary::Sub, [](float a, float b) { return a - b; }},
      {Binary::Mul, [](float a, float b) { return a * b; }},
      {Binary::Div, [](float a, float b) { return a / b; }},
      {Binary::Min, [](float a, float b) { return std::isnan(b) ? b : std::min(a, b); }},
      {Binary::Max, [](float a, float b) { return std::isnan(b) ? b : std::max(a, b); }},
      {Binary::Less, [](float a, float b) { return a < b ? 1.0F : 0.0F; }},
      {Binary::LessOrEqual, [](float a, float b) { return a <= b ? 1.0F : 0.0F; }},
      {Binary::Equal, [](float a, float b) { return a == b ? 1.0F : 0.0F; }},
  };
  const Guarded row(std::vector<float>(std::begin(kSpecial), std::end(kSpecial)));
  const int64_t n = row.size();
  on_every_target([&] {
    for (const auto& [op, exact] : cases) {
      for (float number : kSpecial) {
        const Guarded in_place(std::vector<float>(n, number));
        const Guarded right(n);
        binary_row(op, row.data(), in_place.data(), in_place.data(), n);
        binary_row(op, row.data(), number, right.data(), n);
        for (int64_t i = 0; i < n; ++i) {
          ASSERT_PRED2(identical, in_place[i], exact(row[i], number));
          ASSERT_PRED2(identical, right[i], exact(row[i], number));
        }
      }
    }
  });
}

TEST(Rows, ReductionsAndNormsMatchFloat64) {
  on_every_target([] {
    for (int64_t n : kLengths) {
      SCOPED_TRACE(n);
      const Guarded x(n, 1), weight(n, 2), bias(n, 3), out(n);
      for (int64_t i = 0; i < n; ++i) x[i] += 1000;  // The mean dwarfs the spread.
      const double sum = std::accumulate(x.data(), x.data() + n, 0.0);
      double variance = 0, square = 0, exps = 0;
      float top = -kInf, bottom = kInf;
      for (float v : x.values()) {
        variance += std::pow(v - sum / n, 2) / n, square += 1.0 * v * v / n, exps += std::exp(v - 1000.0);
        top = std::max(top, v), bottom = std::min(bottom, v);
      }
      EXPECT_NEAR(sum_row(x.data(), n), sum, 3e-7 * sum);
      EXPECT_EQ(max_row(x.data(), n), top);
      EXPECT_EQ(min_row(x.data(), n), bottom);
      if (n > 0) {
        EXPECT_NEAR(moments_row(x.data(), n).mean, sum / n, 1e-6);
        EXPECT_NEAR(moments_row(x.data(), n).variance, variance, 1e-6 * variance);
      }
      const auto expect_out = [&](double tolerance, auto exact) {
        for (int64_t i = 0; i < n; ++i) ASSERT_NEAR(out[i], exact(i), tolerance);
      };
      softmax_row(x.data(), out.data(), n);
      expect_out(1e-6 / n, [&](int64_t i) { return std::exp(x[i] - 1000.0) / exps; });
      log_softmax_row(x.data(), out.data(), n);
      expect_out(2e-6, [&](int64_t i) { return x[i] - 1000.0 - std::log(exps); });
      layer_norm_rows(x.data(), weight.data(), bias.data(), 0.01F, out.data(), 1, n);
      expect_out(1e-6, [&](int64_t i) { return (x[i] - sum / n) / std::sqrt(variance + 0.01) * weight[i] + bias[i]; });
      rms_norm_row(x.data(), nullptr, 100, out.data(), n);
      expect_out(1e-6, [&](int64_t i) { return x[i] / std::sqrt(square + 100); });
      scale_shift_row(weight.data(), bias.data(), weight.data(), out.data(), n);
      expect_out(1e-6, [&](int64_t i) { return 1.0 * weight[i] * bias[i] + weight[i]; });
    }
  });
}

TEST(Rows, ANanAnywhereReachesEveryReduction) {
  constexpr int64_t n = 83;
  on_every_target([] {
    for (int64_t at = 0; at < n; ++at) {
      const Guarded x(n, 1), out(n, 2);
      x[at] = NAN;
      softmax_row(x.data(), out.data(), n);
      for (double result : {sum_row(x.data(), n), 1.0 * max_row(x.data(), n), 1.0 * min_row(x.data(), n),
                            moments_row(x.data(), n).variance, 1.0 * out[0], 1.0 * out[n - 1]}) {
        ASSERT_TRUE(std::isnan(result)) << at;
      }
    }
  });
}

TEST(Rows, ExtremeValues) {
  on_every_target([] {
    for (float size : {1e-30F, 3e38F}) {
      const float x[] = {size, -size, size, -size};
      EXPECT_DOUBLE_EQ(std::sqrt(moments_row(x, 4).variance), size);
    }
    const float masked[] = {-kInf, -kInf, 5};
    float out[3];
    softmax_row(masked, out, 3);
    EXPECT_EQ(std::vector<float>(out, out + 3), (std::vector<float>{0, 0, 1}));
    log_softmax_row(masked, out, 3);
    EXPECT_EQ(std::vector<float>(out, out + 3), (std::vector<float>{-kInf, -kInf, 0}));
    softmax_row(masked, out, 2);
    EXPECT_TRUE(std::isnan(out[0]));
  });
}

TEST(Rows, CopiesMoveEveryElementAndNoOther) {
  on_every_target([] {
    for (int64_t rows : {1, 3, 8, 16, 21, 70}) {
      for (int64_t columns : {1, 2, 3, 4, 9, 16, 37}) {
        const Guarded x(rows * (columns + 2) - 2, 1), turned(columns * (rows + 1)), copied(rows * (columns + 1));
        transpose(x.data(), columns + 2, turned.data(), rows + 1, rows, columns);
        copy_rows(x.data(), columns + 2, copied.data(), columns + 1, rows, columns);
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t c = 0; c < columns; ++c) {
            ASSERT_EQ(turned[c * (rows + 1) + r], x[r * (columns + 2) + c]);
            ASSERT_EQ(copied[r * (columns + 1) + c], x[r * (columns + 2) + c]);
            ASSERT_TRUE(std::isnan(turned[c * (rows + 1) + rows]) && std::isnan(copied[r * (columns + 1) + columns]));
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace rushlight::compute
