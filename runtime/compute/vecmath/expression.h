#pragma once

#include <cstdint>

#include "runtime/compute/vecmath/activation.h"

namespace rushlight::compute {

// A chain of element-wise functions. Each step runs over a whole block in the L1 cache, so choosing it costs little.
// Its values are numbered: first the operands, and then each step's result. The last one is the expression's.
struct Expression {
  static constexpr int kMostValues = 26;
  static constexpr int kMostArguments = 3;

  // `out` may be exactly one of the arguments.
  using Function = void (*)(const float* const* arguments, float* out, int64_t n);
  struct Step {
    Function function = nullptr;  // Null for a number.
    float number = 0;
    uint8_t arguments[kMostArguments] = {};  // Earlier values.
  };

  int operands = 0;
  int length = 0;  // At least 1.
  Step steps[kMostValues] = {};
};

// Over `n` consecutive floats of each operand, on the terms of rows.h.
void evaluate(const Expression& expression, const float* const* operands, float* out, int64_t n);

// An activation's expression, on `rows` rows that start `stride` floats apart both in `x` and in `out`.
void evaluate_rows(const Activation& activation, const float* x, float* out, int64_t stride, int64_t rows, int64_t n);

}  // namespace rushlight::compute
