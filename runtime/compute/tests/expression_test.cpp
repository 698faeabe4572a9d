#include "runtime/compute/vecmath/expression.h"

#include <gtest/gtest.h>

#include <cmath>

#include "runtime/compute/tests/harness.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

template <Binary kOp>
void binary(const float* const* in, float* out, int64_t n) {
  binary_row(kOp, in[0], in[1], out, n);
}

// (a < b ? a : 3) + b + b + ..., in that many steps.
Expression example(int length) {
  Expression expression{2, length};
  expression.steps[0] = {binary<Binary::Less>, 0, {0, 1}};
  expression.steps[1] = {nullptr, 3};
  expression.steps[2] = {
      [](const float* const* in, float* out, int64_t n) { select_row(in[0], in[1], in[2], out, n); }, 0, {2, 0, 3}};
  for (int i = 3; i < length; ++i) expression.steps[i] = {binary<Binary::Add>, 0, {static_cast<uint8_t>(i + 1), 1}};
  return expression;
}

float expected(int length, float a, float b) {
  float result = a < b ? a : 3;
  for (int i = 3; i < length; ++i) result += b;
  return result;
}

TEST(Expression, RunsInPlaceOverAnyNumberOfBlocks) {
  on_every_target([] {
    for (const int length : {3, 4, Expression::kMostValues - 2}) {
      for (const int64_t n : {0, 1, 17, 160, 161, 1360, 3000}) {
        const Guarded a(n, 1), b(n, 2), before(n, 1);
        const float* operands[] = {a.data(), b.data()};
        evaluate(example(length), operands, a.data(), n);
        for (int64_t i = 0; i < n; ++i) ASSERT_EQ(a[i], expected(length, before[i], b[i])) << length << " " << n;
      }
    }
  });
}

TEST(Expression, EndsRowsWithGapsAndLeavesThoseAlone) {
  const Expression expression = example(5);
  constexpr int64_t kRows = 37;
  on_every_target([&] {
    for (const int64_t n : {1, 20, 64, 300, 700}) {
      for (const int64_t stride : {n, n + 5}) {
        for (const bool is_by_channel : {false, true}) {
          const int64_t size = (kRows - 1) * stride + n;
          const Guarded x(size, 1), before(size, 1), operand(is_by_channel ? n : size, 2);
          activate_rows({Activation::Kind::Expression, 0, 0, &expression, operand.data(), is_by_channel}, x.data(),
                        stride, kRows, n);
          for (int64_t i = 0; i < size; ++i) {
            const bool is_gap = i % stride >= n;
            ASSERT_EQ(x[i], is_gap ? before[i] : expected(5, before[i], operand[is_by_channel ? i % stride : i]));
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace rushlight::compute
