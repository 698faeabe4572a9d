#include "runtime/compute/vecmath/functions.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

constexpr double kUlps = 5;
constexpr float kSpecial[] = {0.0F, -0.0F, 1,        -1,        2,   -2,      3,       -3,
                              0.5F, -0.5F, INFINITY, -INFINITY, NAN, FLT_MAX, FLT_MIN, 1e-40F};

// Floats of every exponent and sign, and many where the functions bend.
std::vector<float> arguments(uint64_t step) {
  std::vector<float> x(std::begin(kSpecial), std::end(kSpecial));
  for (uint64_t bits = 0; bits < 1ULL << 32; bits += step) std::memcpy(&x.emplace_back(), &bits, sizeof(float));
  const auto count = static_cast<int>((1ULL << 31) / step);
  for (int i = -count; i < count; ++i) {
    const float share = static_cast<float>(i) / static_cast<float>(count);
    x.insert(x.end(), {share, 1 - std::pow(share, 8.0F), 130 * share});
  }
  return x;
}

bool is_close(float y, double exact, double ulps) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(y)) return std::isnan(exact) && std::isnan(y);
  if (exact == 0 || std::isinf(rounded)) return y == rounded && std::signbit(y) == std::signbit(rounded);
  return std::abs(y - exact) <= ulps * std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

void expect_bound(Function function, double (*exact)(double)) {
  const Guarded x(arguments(400009));
  const Guarded y(x.size());
  on_every_target([&] {
    function_row(function, x.data(), y.data(), x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      ASSERT_TRUE(is_close(y[i], exact(x[i]), kUlps))
          << "function " << static_cast<int>(function) << " of " << x[i] << " gives " << y[i];
    }
  });
}

void expect_bound(PairFunction function, double (*exact)(double, double), double ulps) {
  const Guarded a(arguments(60000011));
  const Guarded y(a.size());
  on_every_target([&] {
    for (const float b : a.values()) {
      function_row(function, a.data(), std::vector<float>(a.size(), b).data(), y.data(), a.size());
      for (int64_t i = 0; i < a.size(); ++i) {
        ASSERT_TRUE(is_close(y[i], exact(a[i], b), ulps)) << a[i] << " and " << b << " give " << y[i];
      }
    }
  });
}

// By Newton's method, which climbs to the root from 0.
double erfinv(double y) {
  if (!(std::abs(y) < 1)) return std::abs(y) == 1 ? y * INFINITY : NAN;
  double x = 0;
  for (int step = 0; step < 24; ++step) x += (std::abs(y) - std::erf(x)) * std::exp(x * x) / M_2_SQRTPI;
  return std::copysign(x, y);
}

TEST(Functions, Circular) {
  expect_bound(Function::Sin, std::sin);
  expect_bound(Function::Cos, std::cos);
  expect_bound(Function::Tan, std::tan);
  expect_bound(Function::Asin, std::asin);
  expect_bound(Function::Acos, std::acos);
  expect_bound(Function::Atan, std::atan);
}

TEST(Functions, Hyperbolic) {
  expect_bound(Function::Sinh, std::sinh);
  expect_bound(Function::Cosh, std::cosh);
  expect_bound(Function::Asinh, std::asinh);
  expect_bound(Function::Acosh, [](double x) -> double { return x < 1 ? NAN : std::acosh(x); });
  expect_bound(Function::Atanh, std::atanh);
}

TEST(Functions, ExponentialsAndLogarithms) {
  expect_bound(Function::Exp2, std::exp2);
  expect_bound(Function::Expm1, std::expm1);
  expect_bound(Function::Log2, std::log2);
  expect_bound(Function::Log10, std::log10);
  expect_bound(Function::Log1p, std::log1p);
}

TEST(Functions, ErrorFunctions) {
  expect_bound(Function::Erfc, std::erfc);
  expect_bound(Function::Erfinv, erfinv);
}

TEST(Functions, OfTwoArguments) {
  expect_bound(PairFunction::Atan2, std::atan2, kUlps);
  expect_bound(PairFunction::Pow, std::pow, 0.501);
  expect_bound(PairFunction::Fmod, std::fmod, 0);
}

// Models take the floor of such logarithms.
TEST(Functions, LogarithmsOfPowersAreWhole) {
  on_every_target([] {
    for (int power = 0; power <= 10; ++power) {
      float x[] = {std::ldexp(1.0F, 11 * power), static_cast<float>(std::pow(10.0, power))};
      function_row(Function::Log2, x, x, 1);
      function_row(Function::Log10, x + 1, x + 1, 1);
      EXPECT_EQ(x[0], 11 * power);
      EXPECT_EQ(x[1], power);
    }
  });
}

}  // namespace
}  // namespace rushlight::compute
