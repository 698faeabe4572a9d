#include "runtime/compute/vecmath/expression.h"

#include <algorithm>

#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// The steps share this many floats, which is half of a small L1 cache.
constexpr int64_t kStepFloats = 4096;
// Rows are put end to end in blocks of this many floats, unless they are long enough to pay for a call of each step.
constexpr int64_t kBlockFloats = 512;
constexpr int64_t kLineFloats = 16;

}  // namespace

void evaluate(const Expression& expression, const float* const* operands, float* out, int64_t n) {
  alignas(64) float blocks[kStepFloats];
  const int64_t block = kStepFloats / kLineFloats / expression.length * kLineFloats;
  const float* values[Expression::kMostValues];
  for (int64_t start = 0; start < n; start += block) {
    const int64_t count = std::min(block, n - start);
    for (int i = 0; i < expression.operands; ++i) values[i] = operands[i] + start;
    for (int i = 0; i < expression.length; ++i) {
      const Expression::Step& step = expression.steps[i];
      const bool is_last = i + 1 == expression.length;
      float* result = is_last ? out + start : blocks + i * block;
      if (step.function != nullptr) {
        const float* arguments[] = {values[step.arguments[0]], values[step.arguments[1]], values[step.arguments[2]]};
        step.function(arguments, result, count);
      } else if (start == 0 || is_last) {
        fill_row(step.number, result, count);
      }
      values[expression.operands + i] = result;
    }
  }
}

void evaluate_rows(const Activation& activation, const float* x, float* out, int64_t stride, int64_t rows, int64_t n) {
  if (n == 0) return;
  const Expression& expression = *activation.expression;
  // A lone step, such as a gated MLP's product, costs less to call for each row than the rows cost to copy.
  if (const Expression::Step& step = expression.steps[0]; expression.length == 1 && step.function != nullptr) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* values[] = {x + row * stride, activation.at(0, row * stride).operand};
      const float* arguments[] = {values[step.arguments[0]], values[step.arguments[1]], values[step.arguments[2]]};
      step.function(arguments, out + row * stride, n);
    }
    return;
  }
  alignas(64) float blocks[2][kBlockFloats];
  const int64_t height = std::max<int64_t>(kBlockFloats / n, 1);
  for (int64_t row = 0; row < rows; row += height) {
    const int64_t count = std::min(height, rows - row);
    const auto packed = [&](const float* from, int64_t from_stride, float* block) -> const float* {
      if (from == nullptr) return nullptr;
      if (count == 1 || from_stride == n) return from + row * from_stride;
      copy_rows(from + row * from_stride, from_stride, block, n, count, n);
      return block;
    };
    const float* operands[] = {packed(x, stride, blocks[0]),
                               packed(activation.operand, activation.is_by_channel ? 0 : stride, blocks[1])};
    const bool is_staged = operands[0] == blocks[0];
    evaluate(expression, operands, is_staged ? blocks[0] : out + row * stride, count * n);
    if (is_staged) copy_rows(blocks[0], n, out + row * stride, stride, count, n);
  }
}

}  // namespace rushlight::compute
