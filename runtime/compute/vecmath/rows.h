#pragma once

#include <cstdint>

#include "runtime/compute/vecmath/activation.h"

// SIMD loops over `n` consecutive floats, on the calling thread. Pointers need no alignment, `n` may be 0, and an
// output may be exactly one of the inputs. NaN, infinities, denormals and signed zeros behave as in PyTorch. An
// element's result does not depend on its place in the row, so a caller may split a row anywhere.
namespace rushlight::compute {

// All are exact. Min and Max give NaN if either side is NaN. A comparison gives 1 or 0.
enum class Binary : uint8_t { Add, Sub, Mul, Div, Min, Max, Less, LessOrEqual, Equal };

void binary_row(Binary op, const float* a, const float* b, float* out, int64_t n);
void binary_row(Binary op, const float* a, float b, float* out, int64_t n);
// `a` where the condition is not 0, and otherwise `b`.
void select_row(const float* condition, const float* a, const float* b, float* out, int64_t n);
void fill_row(float number, float* out, int64_t n);

// vector_math.h gives the error bound of each.
enum class Unary : uint8_t { Exp, Log, Tanh, Erf, Sqrt, Rsqrt, Abs };

void unary_row(Unary op, const float* x, float* out, int64_t n);
void activate_row(const Activation& activation, const float* x, float* out, int64_t n);
// In place, on `rows` rows of channels that start `stride` floats apart. The activation must be `at` the first.
void activate_rows(const Activation& activation, float* x, int64_t stride, int64_t rows, int64_t n);

// out += x, on `rows` rows that start those strides apart.
void add_rows(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t n);

// x * scale + shift.
void scale_shift_row(const float* x, const float* scale, const float* shift, float* out, int64_t n);

// Sums short blocks in float32 and adds those in float64, so the error does not grow with `n`.
double sum_row(const float* x, int64_t n);
// NaN if any element is NaN. An empty row gives -inf and +inf.
float max_row(const float* x, int64_t n);
float min_row(const float* x, int64_t n);

struct Moments {
  double mean = 0;
  double variance = 0;  // Divided by n.
};
// Takes two passes, so a large mean does not cancel the variance. An empty row gives NaN.
Moments moments_row(const float* x, int64_t n);

// A row that holds NaN or +inf, or only -inf, gives NaN throughout.
void softmax_row(const float* x, float* out, int64_t n);
void log_softmax_row(const float* x, float* out, int64_t n);

// `weight` and `bias` have `n` elements, or are null.
void layer_norm_rows(const float* x, const float* weight, const float* bias, float eps, float* out, int64_t rows,
                     int64_t n);
void rms_norm_row(const float* x, const float* weight, float eps, float* out, int64_t n);

// A vector times `rows` rows that lie `stride` apart: out[row] = dot(x, matrix[row]), or out = the sum of
// weights[row] * matrix[row].
void dot_rows(const float* x, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out);
void mix_rows(const float* weights, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out);
// Adds those terms to `out` one by one, as the microkernel of a GEMM does.
void add_mixed_rows(const float* weights, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out);

// out[c * out_stride + r] = x[r * x_stride + c], in blocks that suit the cache. It only moves bits, so it serves any
// type of four bytes. The two may not overlap.
void transpose(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);
// The same without the transposition. Quicker than memcpy when the rows are short.
void copy_rows(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);

}  // namespace rushlight::compute
