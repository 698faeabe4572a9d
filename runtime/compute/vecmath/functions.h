#pragma once

#include <cstdint>

// The rarer functions of <cmath> over rows of floats, on the terms of rows.h. They are apart from those so that a small
// build can leave them out. Each is within 5 ulp, which tests/functions_test.cpp checks.
namespace rushlight::compute {

enum class Function : uint8_t {
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Exp2,
  Expm1,
  Log2,
  Log10,
  Log1p,
  Erfc,
  Erfinv,
};

void function_row(Function function, const float* x, float* out, int64_t n);

enum class PairFunction : uint8_t { Atan2, Pow, Fmod };

void function_row(PairFunction function, const float* a, const float* b, float* out, int64_t n);

enum class DoubleFunction : uint8_t { Exp, Log, Tanh };

void function_row(DoubleFunction function, const double* x, double* out, int64_t n);

}  // namespace rushlight::compute
